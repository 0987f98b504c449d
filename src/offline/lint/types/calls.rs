//! The types of operators and functions.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators};

use super::checker::{Access, Checker};
use super::value_type::{Shape, Type};
use crate::offline::lint::patterns;
use crate::policy::syntax::{Kinds, SQL_READS_ONLY, Syntax, any_node, patterns_of, written_name};
use crate::sql::Dialect;

impl<'a> Checker<'a> {
    pub(super) fn infer_call(&mut self, call: &CallExpr) -> Type<'a> {
        if Syntax::ALL.iter().any(|syntax| syntax.join_function() == call.func_name) {
            return self.infer_joined_pattern(call);
        }
        let nodes: Vec<_> = call.target.as_deref().into_iter().chain(&call.args).collect();
        let operands: Vec<_> = nodes.iter().map(|node| self.infer(node)).collect();
        let name = written_name(call);
        if let Some((syntax, [node])) = patterns_of(call)
            && let [value, patterns] = &operands[..]
        {
            self.expect(value, Kinds::STRING, &format!("`{name}`"));
            self.check_patterns(syntax, patterns, node);
            return Kinds::BOOL.into();
        }
        match (name, &operands[..]) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR | operators::LOGICAL_NOT, _) => {
                for operand in &operands {
                    self.expect(operand, Kinds::BOOL, "a condition");
                }
                Kinds::BOOL.into()
            }
            (SQL_READS_ONLY, [query, dialect, tables, functions]) => {
                self.expect(query, Kinds::STRING, "a query");
                self.check_dialect(dialect);
                self.check_patterns(Syntax::Sql, tables, nodes[2]);
                if !matches!(&nodes[3].expr, Expr::List(list) if list.elements.is_empty()) {
                    self.check_patterns(Syntax::Sql, functions, nodes[3]);
                }
                Kinds::BOOL.into()
            }
            (operators::CONDITIONAL, [condition, if_true, if_false]) => {
                self.expect(condition, Kinds::BOOL, "a condition");
                if_true.clone().or(if_false.clone())
            }
            (operators::EQUALS | operators::NOT_EQUALS, [left, right]) => {
                self.check_equality(left, right);
                self.check_letter_case(nodes[0], right);
                self.check_letter_case(nodes[1], left);
                Kinds::BOOL.into()
            }
            (operators::IN, [value, collection]) => {
                self.check_membership(value, collection);
                self.check_letter_case(nodes[0], &collection.item(None));
                Kinds::BOOL.into()
            }
            (operators::INDEX, [collection, key]) => self.index(collection, key, Access::Read),
            (operators::OPT_INDEX | operators::OPT_SELECT, [collection, key]) => {
                self.index(collection, key, Access::ReadIfPresent)
            }
            ("value", [optional]) if let Some(inner) = optional.inside_optional() => inner.clone(),
            ("orValue", [optional, default]) if let Some(inner) = optional.inside_optional() => {
                if !default.kinds().overlaps(Kinds::NULL) {
                    self.expect(default, inner.kinds(), &format!("the default for {}", inner.name()));
                }
                inner.clone().or(default.clone())
            }
            (operators::ADD, [left, right]) if left.kinds() == Kinds::LIST && right.kinds() == Kinds::LIST => {
                Shape::List(left.item(None).or(right.item(None))).into()
            }
            ("startsWith" | "endsWith" | "contains", [text, part]) => {
                self.check_text_test(name, text, part);
                self.check_letter_case(nodes[0], part);
                self.result_of(call, &operands)
            }
            (operators::DIVIDE, [dividend, divisor]) => {
                self.check_division(nodes[0], dividend, divisor);
                self.result_of(call, &operands)
            }
            _ => self.result_of(call, &operands),
        }
    }

    /// Asks the evaluator what the call gives for operands of these kinds.
    fn result_of(&mut self, call: &CallExpr, operands: &[Type]) -> Type<'a> {
        let kinds: Vec<_> = operands.iter().map(Type::kinds).collect();
        if let Some(result) = Kinds::of_call(call, &kinds) {
            return result.into();
        }
        let described: Vec<_> =
            operands.iter().map(|operand| format!("{} ({})", operand.name(), operand.kinds())).collect();
        let name = written_name(call).trim_matches('_');
        let has_optional = operands.iter().any(|operand| operand.inside_optional().is_some());
        let help = if has_optional { "add `.orValue(DEFAULT)`" } else { "this can never be evaluated" };
        self.warn(format!("`{name}` does not work on {}", described.join(" and ")), Some(help.to_owned()));
        Kinds::ANY.into()
    }

    fn index(&mut self, collection: &Type<'a>, key: &Type, access: Access) -> Type<'a> {
        if let Some(name) = key.constant().and_then(|key| key.as_str()) {
            return self.access(collection, name, access);
        }
        let inner = collection.inside_optional();
        let is_optional = inner.is_some() || access == Access::ReadIfPresent;
        let collection = inner.unwrap_or(collection);
        self.expect(collection, Kinds::LIST | Kinds::MAP, "an index");
        let index = key.constant().and_then(|key| key.as_u64()?.try_into().ok());
        let item = if collection.kinds().overlaps(Kinds::MAP) { Kinds::ANY.into() } else { collection.item(index) };
        if is_optional { Shape::Optional(item).into() } else { item }
    }

    /// `int(a) / b` says that the remainder is meant to be dropped, and `(a + 99) / 100` rounds up.
    fn check_division(&mut self, dividend_node: &IdedExpr, dividend: &Type, divisor: &Type) {
        let is_deliberate =
            matches!(&dividend_node.expr, Expr::Call(call) if ["int", operators::ADD].contains(&written_name(call)));
        let are_whole = dividend.kinds().overlaps(Kinds::INT) && divisor.kinds().overlaps(Kinds::INT);
        let are_constant = dividend.constant().is_some() && divisor.constant().is_some();
        if are_whole && !is_deliberate && !are_constant {
            let help = match divisor.constant() {
                Some(divisor) => format!("divide by {divisor}.0"),
                None => "put the divisor in `double(...)`".to_owned(),
            };
            let help = format!("{help}; if the remainder is meant to be dropped, put the dividend in `int(...)`");
            self.warn("a division of whole numbers drops the remainder, so that 99 / 100 is 0".to_owned(), Some(help));
        }
    }

    fn check_dialect(&mut self, dialect: &Type<'a>) {
        self.expect(dialect, Kinds::STRING, "a dialect");
        for cause in dialect.constants().filter_map(|name| Dialect::named(name.as_str()?).err()) {
            self.warn(cause, None);
        }
    }

    fn check_patterns(&mut self, syntax: Syntax, patterns: &Type<'a>, node: &IdedExpr) {
        let is_list = syntax != Syntax::Regex && patterns.kinds() == Kinds::LIST;
        let each = if is_list { patterns.item(None) } else { patterns.clone() };
        if each.shapes.is_empty() {
            self.warn("an empty list of patterns matches nothing".to_owned(), None);
        }
        for shape in &each.shapes {
            self.expect(&shape.clone().into(), Kinds::STRING, "a pattern");
        }
        for pattern in each.constants().filter_map(|pattern| pattern.as_str()) {
            if let Some(mistake) = patterns::find_mistake(syntax, pattern) {
                self.warn(mistake.message, Some(mistake.help));
            }
        }
        let builds_text = |node: &IdedExpr| matches!(&node.expr, Expr::Call(call) if ["format", "join", "replace"].contains(&call.func_name.as_str()));
        if any_node(node, &mut |node| builds_text(node)) {
            let message = "a value that is put into a pattern with `format`, `join` or `replace` can widen it";
            self.warn(message.to_owned(), Some("build the pattern with `+`, which checks each value".to_owned()));
        }
    }

    /// A pattern that is built with `+`. A placeholder stands for each part that is not known yet.
    fn infer_joined_pattern(&mut self, call: &CallExpr) -> Type<'a> {
        let Some(Expr::List(parts)) = call.args.first().map(|parts| &parts.expr) else { return Kinds::ANY.into() };
        let parts: Vec<_> = parts.elements.iter().map(|part| self.infer(part)).collect();
        if !parts.iter().any(|part| part.kinds() == Kinds::STRING) {
            return Kinds::ANY.into();
        }
        let mut pattern = String::new();
        for part in &parts {
            self.expect(part, Kinds::STRING, "a pattern");
            pattern += part.constant().and_then(|part| part.as_str()).unwrap_or("VALUE");
        }
        Shape::Constant(pattern.into()).into()
    }
}
