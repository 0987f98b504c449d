//! The parser's grammar for a dialect, with a meter that stops the parser when it has done too much.
//!
//! The parser backtracks, which can take exponential time, and it builds a chain such as `1 + 1 + ...` to any depth.
//! Its only hooks are those of a grammar, so this wraps one.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{DataType, Expr};
use sqlparser::dialect::{Dialect as Grammar, MySqlDialect, PostgreSqlDialect, Precedence, SQLiteDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};

use super::dialect::Dialect;

const MAX_OPERANDS: usize = 30_000;
const MAX_OPERATORS: usize = 2000;
/// Each time that the parser goes back to read an operand again counts as reading all the tokens again.
const MAX_TOKENS_READ_AGAIN: usize = 300_000;

#[derive(Debug)]
pub(super) struct Metered {
    grammar: &'static dyn Grammar,
    operands: Cell<usize>,
    operators: Cell<usize>,
    retries: Cell<usize>,
    max_retries: usize,
    /// The index of the token at which the latest operand starts.
    position: Cell<usize>,
}

impl Metered {
    pub(super) fn new(dialect: Dialect, token_count: usize) -> Self {
        let grammar: &dyn Grammar = match dialect {
            Dialect::Postgres => &PostgreSqlDialect {},
            Dialect::MySql => &MySqlDialect {},
            Dialect::Sqlite => &SQLiteDialect {},
        };
        let max_retries = MAX_TOKENS_READ_AGAIN / token_count.max(1);
        Self { grammar, max_retries, operands: 0.into(), operators: 0.into(), retries: 0.into(), position: 0.into() }
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.operands.get() > MAX_OPERANDS
            || self.operators.get() > MAX_OPERATORS
            || self.retries.get() > self.max_retries
    }

    /// `None` lets the parser go on. The error is the one that it passes up instead of backtracking.
    fn count(&self, counter: &Cell<usize>) -> Option<Result<Expr, ParserError>> {
        counter.update(|count| count + 1);
        self.is_exhausted().then_some(Err(ParserError::RecursionLimitExceeded))
    }
}

macro_rules! forward {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($parameter: $type),*) -> $result {
            self.grammar.$name($($parameter),*)
        })*
    };
}

macro_rules! forward_flags {
    ($($name:ident)*) => {
        forward! { $(fn $name() -> bool;)* }
    };
}

/// Forwards what the three grammars define about queries. Their own `parse_infix` is only for operators that the lexer
/// replaces.
impl Grammar for Metered {
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if self.position.replace(parser.index()) >= parser.index() {
            self.retries.update(|count| count + 1);
        }
        self.count(&self.operands)
    }

    fn parse_infix(&self, _: &mut Parser, _: &Expr, _: u8) -> Option<Result<Expr, ParserError>> {
        self.count(&self.operators)
    }

    /// For MySQL's units, such as `YEAR_MONTH`.
    fn allow_extract_custom(&self) -> bool {
        true
    }

    /// SQLite has it too.
    fn supports_cte_materialization(&self) -> bool {
        true
    }

    forward! {
        fn dialect() -> TypeId;
        fn between_low_bound_precedence() -> u8;
        fn get_next_precedence(parser: &Parser) -> Option<Result<u8, ParserError>>;
        fn is_column_alias(word: &Keyword, parser: &mut Parser) -> bool;
        fn is_custom_type_typed_string(word: Keyword, is_qualified: bool) -> bool;
        fn is_identifier_part(character: char) -> bool;
        fn is_identifier_start(character: char) -> bool;
        fn is_interval_qualifier(word: Keyword) -> bool;
        fn is_reserved_for_identifier(word: Keyword) -> bool;
        fn is_table_alias(word: &Keyword, parser: &mut Parser) -> bool;
        fn is_table_factor(word: &Keyword, parser: &mut Parser) -> bool;
        fn is_table_factor_alias(is_explicit: bool, word: &Keyword, parser: &mut Parser) -> bool;
        fn parse_data_type(parser: &mut Parser) -> Option<Result<DataType, ParserError>>;
        fn prec_value(precedence: Precedence) -> u8;
        fn supports_string_literal_column_alias(is_explicit: bool) -> bool;
        fn supports_string_literal_table_alias(is_explicit: bool) -> bool;
    }

    forward_flags! {
        allow_extract_single_quotes require_interval_qualifier
        supports_aggregate_order_by_with_empty_args supports_aliased_function_args
        supports_array_typedef_with_brackets supports_binary_kw_as_cast supports_bitwise_shift_operators
        supports_cast_empty_data_type_to_unspecified supports_comma_join_constraint supports_comma_separated_trim
        supports_comparison_in_between_low_bound supports_cross_join_constraint
        supports_data_type_signed_suffix supports_double_ampersand_operator supports_double_eq_assignment
        supports_empty_projections supports_factorial_operator supports_filter_during_aggregation
        supports_geometric_types supports_group_by_expr supports_group_by_with_modifier supports_in_empty_list
        supports_in_table_expression supports_indexed_by supports_interval_options supports_is_operator
        supports_left_associative_joins_without_parens supports_limit_comma supports_match_against
        supports_named_fn_args_with_assignment_operator supports_named_fn_args_with_colon_operator
        supports_named_fn_args_with_expr_name supports_notnull_operator supports_order_by_using_operator
        supports_over_keyword_as_column_alias supports_parens_around_table_factor supports_select_modifiers
        supports_select_wildcard_with_alias supports_singular_value_keyword supports_string_literal_column_names
        supports_string_literal_concatenation supports_table_hints supports_table_inheritance_markers
        supports_table_partitions supports_tilde_like_match_operator supports_xml_expressions
    }
}
