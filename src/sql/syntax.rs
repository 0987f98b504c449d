//! The syntax that a query may have. A node that is not named here is refused.
//!
//! The parser accepts the syntax of many databases in every dialect. What is special to another database is refused,
//! because this one may read the same words as a table or a call. The structs are taken apart without `..`, so that a
//! field that a new version of the parser adds must be decided here.

use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArguments, Ident, InTarget, JoinOperator, ObjectName,
    Query, Select, SelectFlavor, TableSampleKind, TableSampleMethod, TableWithJoins, TimezoneInfo,
};

use super::dialect::Dialect::{self, MySql, Postgres, Sqlite};
use super::fault::Fault;

/// The words with which the databases start to read a table or do more than read. The parser takes any word for a name
/// where nothing else fits, so one of these as a name shows that it has misread the query.
const RESERVED: [&str; 13] = [
    "except",
    "for",
    "from",
    "in",
    "intersect",
    "into",
    "join",
    "lateral",
    "select",
    "straight_join",
    "table",
    "union",
    "with",
];

/// In PostgreSQL's `FROM`, these words are functions, although they have no brackets.
const VALUE_WORDS: [&str; 12] = [
    "current_catalog",
    "current_date",
    "current_role",
    "current_schema",
    "current_time",
    "current_timestamp",
    "current_user",
    "localtime",
    "localtimestamp",
    "session_user",
    "system_user",
    "user",
];

pub(super) fn is_value_word(name: &ObjectName) -> bool {
    let written = name.to_string();
    VALUE_WORDS.iter().any(|word| word.eq_ignore_ascii_case(&written))
}

pub(super) fn check_name(ident: &Ident) -> Result<(), Fault> {
    if ident.quote_style.is_none() && RESERVED.iter().any(|word| word.eq_ignore_ascii_case(&ident.value)) {
        return Err(Fault::unreadable(format!("`{ident}` stands in place of a name{}", ident.span.start)));
    }
    Ok(())
}

pub(super) fn check_query(query: &Query) -> Result<(), Fault> {
    let Query {
        with,
        body: _,
        order_by: _,
        limit_clause: _,
        fetch: _,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    if !locks.is_empty() {
        return Err(Fault::Clause("FOR UPDATE` or `FOR SHARE"));
    }
    refuse_any([
        ("FROM after WITH", with.iter().flat_map(|with| &with.cte_tables).any(|table| table.from.is_some())),
        ("FOR", for_clause.is_some()),
        ("SETTINGS", settings.is_some()),
        ("FORMAT", format_clause.is_some()),
        ("|>", !pipe_operators.is_empty()),
    ])
}

pub(super) fn check_select(select: &Select) -> Result<(), Fault> {
    let Select {
        select_token: _,
        distinct: _,
        select_modifiers: _,
        projection: _,
        selection: _,
        group_by: _,
        having: _,
        named_window: _,
        top_before_distinct: _,
        window_before_qualify: _,
        from,
        into,
        optimizer_hints,
        top,
        exclude,
        lateral_views,
        prewhere,
        connect_by,
        cluster_by,
        distribute_by,
        sort_by,
        qualify,
        value_table_mode,
        flavor,
    } = select;
    if into.is_some() {
        return Err(Fault::Clause("INTO"));
    }
    refuse_any([
        ("/*+", !optimizer_hints.is_empty()),
        ("TOP", top.is_some()),
        ("EXCLUDE", exclude.is_some()),
        ("LATERAL VIEW", !lateral_views.is_empty()),
        ("PREWHERE", prewhere.is_some()),
        ("CONNECT BY", !connect_by.is_empty()),
        ("CLUSTER BY", !cluster_by.is_empty()),
        ("DISTRIBUTE BY", !distribute_by.is_empty()),
        ("SORT BY", !sort_by.is_empty()),
        ("QUALIFY", qualify.is_some()),
        ("SELECT AS", value_table_mode.is_some()),
        ("FROM before SELECT", *flavor != SelectFlavor::Standard),
    ])?;
    from.iter().try_for_each(check_joins)
}

/// Each entry is a piece of syntax, and whether the query has it.
fn refuse_any<const N: usize>(entries: [(&str, bool); N]) -> Result<(), Fault> {
    entries.into_iter().find(|(_, is_present)| *is_present).map_or(Ok(()), |(it, _)| Err(Fault::unsupported(it)))
}

pub(super) fn check_joins(tables: &TableWithJoins) -> Result<(), Fault> {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter, StraightJoin};
    for join in &tables.joins {
        match join.join_operator {
            Join(_) | Inner(_) | Left(_) | LeftOuter(_) | Right(_) | RightOuter(_) | FullOuter(_) | CrossJoin(_)
            | StraightJoin(_)
                if !join.global => {}
            _ => return Err(Fault::unsupported(join)),
        }
    }
    Ok(())
}

/// Any other method of `TABLESAMPLE` is a function.
pub(super) fn is_known_sample(sample: &TableSampleKind) -> bool {
    let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample;
    matches!(sample.name, Some(TableSampleMethod::Bernoulli | TableSampleMethod::System))
}

/// Whether this node is known. The names and types in it, and the nodes below it, are checked separately.
pub(super) fn is_known_expression(expression: &Expr, dialect: Dialect) -> bool {
    match expression {
        Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Value(_)
        | Expr::Nested(_)
        | Expr::Tuple(_)
        | Expr::UnaryOp { .. }
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsUnknown(_)
        | Expr::IsNotUnknown(_)
        | Expr::IsDistinctFrom(..)
        | Expr::IsNotDistinctFrom(..)
        | Expr::Between { .. }
        | Expr::Like { any: false, .. }
        | Expr::Case { .. }
        | Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, format: None, .. }
        | Expr::Collate { .. }
        | Expr::Ceil { .. }
        | Expr::Floor { .. }
        | Expr::Substring { .. }
        | Expr::Trim { .. }
        | Expr::Exists { .. }
        | Expr::Subquery(_)
        | Expr::In { target: InTarget::List(_) | InTarget::Subquery(_), global: false, .. } => true,

        Expr::BinaryOp { op, .. } => is_known_operator(op),
        Expr::AnyOp { compare_op, .. } | Expr::AllOp { compare_op, .. } => {
            dialect != Sqlite && is_known_operator(compare_op)
        }
        Expr::Function(Function { uses_odbc_syntax, parameters, .. }) => {
            !uses_odbc_syntax && matches!(parameters, FunctionArguments::None)
        }
        // Outside PostgreSQL, `name(1) 'text'` is a call with an alias.
        Expr::TypedString(literal) => {
            use DataType::{Date, Time, Timestamp};
            dialect == Postgres
                || matches!(
                    literal.data_type,
                    Date | Time(None, TimezoneInfo::None) | Timestamp(None, TimezoneInfo::None)
                )
        }
        Expr::Extract { .. } | Expr::Position { .. } | Expr::Interval(_) => dialect != Sqlite,

        Expr::CompoundFieldAccess { .. }
        | Expr::QualifiedWildcard(..)
        | Expr::Like { any: true, .. }
        | Expr::ILike { .. }
        | Expr::SimilarTo { .. }
        | Expr::IsJson { .. }
        | Expr::IsNormalized { .. }
        | Expr::AtTimeZone { .. }
        | Expr::Overlay { .. }
        | Expr::Array(_)
        | Expr::GroupingSets(_)
        | Expr::Cube(_)
        | Expr::Rollup(_) => dialect == Postgres,

        Expr::RLike { .. }
        | Expr::Convert { is_try: false, .. }
        | Expr::Prefixed { .. }
        | Expr::MatchAgainst { .. }
        | Expr::MemberOf(_) => dialect == MySql,

        Expr::In { target: InTarget::Table { .. }, global: false, .. } => dialect == Sqlite,
        _ => false,
    }
}

/// The lexer lets only known signs through. These are the operators that can be written with a name.
fn is_known_operator(operator: &BinaryOperator) -> bool {
    !matches!(
        operator,
        BinaryOperator::Custom(_) | BinaryOperator::PGCustomBinaryOperator(_) | BinaryOperator::Assignment
    )
}

/// Whether this is a built-in type whose values are plain data. `regclass` and its kin look into the catalog.
pub(super) fn is_plain_type(data_type: &DataType) -> bool {
    use DataType::*;
    let is_text = matches!(
        data_type,
        Character(_) | Char(_) | CharacterVarying(_) | CharVarying(_) | Varchar(_) | Text | TsVector | TsQuery
    );
    let is_whole = matches!(data_type, SmallInt(_) | Int(_) | Integer(_) | BigInt(_) | Int2(_) | Int4(_) | Int8(_));
    let is_signed = matches!(data_type, Signed | SignedInteger | Unsigned | UnsignedInteger);
    let is_fraction = matches!(
        data_type,
        Numeric(_) | Decimal(_) | Dec(_) | Float(_) | Float4 | Float8 | Real | Double(_) | DoublePrecision
    );
    let is_time = matches!(data_type, Date | Time(..) | Datetime(_) | Timestamp(..) | Interval { .. });
    let is_binary = matches!(data_type, Bool | Boolean | Binary(_) | Bytea | Bit(_) | BitVarying(_) | VarBit(_));
    is_text || is_whole || is_signed || is_fraction || is_time || is_binary || matches!(data_type, Uuid | JSON | JSONB)
}
