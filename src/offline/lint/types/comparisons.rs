//! Finds comparisons that have the same result for every request.

use cel::IdedExpr;
use cel::common::ast::Expr;
use serde_json::Value;

use super::checker::{Access, Checker};
use super::value_type::Type;
use crate::offline::lint::declared::{help_with_choices, is_among};
use crate::policy::syntax::Kinds;

impl<'a> Checker<'a> {
    pub(super) fn check_equality(&mut self, left: &Type, right: &Type) {
        // A test for null is a precaution, also where the schema rules null out.
        if left.kinds() == Kinds::NULL || right.kinds() == Kinds::NULL {
            return;
        }
        let (left, right) = if left.constant().is_some() { (right, left) } else { (left, right) };
        if !left.kinds().may_equal(right.kinds()) {
            let message = format!(
                "{} is {} and {} is {}, so they are never equal",
                left.name(),
                left.kinds(),
                right.name(),
                right.kinds()
            );
            return self.warn(message, help_with_kinds(left, right));
        }
        for (value, other) in [(left, right), (right, left)] {
            for constant in other.constants() {
                self.check_possible(value, constant);
            }
        }
    }

    /// `value in collection`.
    pub(super) fn check_membership(&mut self, value: &Type, collection: &Type<'a>) {
        let kinds = collection.kinds();
        if !kinds.overlaps(Kinds::LIST | Kinds::MAP) {
            let message = format!("`in` needs a list or an object, but {} is {kinds}", collection.name());
            let help = kinds.overlaps(Kinds::STRING).then(|| "to search a text, use `.contains(...)`".to_owned());
            self.warn(message, help);
        } else if !kinds.overlaps(Kinds::MAP) {
            // Each item is compared by itself, so that one of the wrong type is found among those of the right one.
            let items = collection.item(None);
            let is_written_out = items.constants().count() == items.shapes.len();
            if is_written_out {
                for item in items.shapes {
                    self.check_equality(value, &item.into());
                }
            } else {
                self.check_equality(value, &items);
            }
        } else if let Some(name) = value.constant().and_then(Value::as_str).filter(|_| !kinds.overlaps(Kinds::LIST)) {
            self.access(collection, name, Access::TestPresence);
        }
    }

    /// `text.startsWith(part)` and its like, where the schema lists the values of `text`.
    pub(super) fn check_text_test(&mut self, function: &str, text: &Type, part: &Type) {
        let (Some(choices), Some(wanted @ Value::String(part))) = (text.choices(), part.constant()) else { return };
        let passes = |choice: &str| match function {
            "startsWith" => choice.starts_with(part),
            "endsWith" => choice.ends_with(part),
            _ => choice.contains(part),
        };
        if !choices.iter().filter_map(|choice| choice.as_str()).any(passes) {
            let message = format!("`{function}({wanted})` is false for every value of {}", text.name());
            self.warn(message, Some(help_with_choices(wanted, &choices)));
        }
    }

    /// `node` is compared with `other`. If it has been converted to one letter case, `other` must be in that case too.
    pub(super) fn check_letter_case(&mut self, node: &IdedExpr, other: &Type) {
        let Expr::Call(call) = &node.expr else { return };
        let convert = match call.func_name.as_str() {
            "lowerAscii" => str::to_ascii_lowercase,
            "upperAscii" => str::to_ascii_uppercase,
            _ => return,
        };
        for text in other.constants().filter_map(Value::as_str).filter(|text| convert(text) != *text) {
            let message = format!("the result of `{}` never has `{text}` in it", call.func_name);
            self.warn(message, Some(format!("did you mean `{}`?", convert(text))));
        }
    }

    fn check_possible(&mut self, value: &Type, constant: &Value) {
        if let Some(choices) = value.choices().filter(|choices| !is_among(constant, choices)) {
            self.warn(format!("{} is never {constant}", value.name()), Some(help_with_choices(constant, &choices)));
        }
        let (Some(path), Some(name)) = (&value.path, constant.as_str()) else { return };
        if name.contains("${caller.") {
            let help = "write the caller's field without quotes, such as `caller.subject`".to_owned();
            self.warn(format!("in a condition, {constant} is plain text"), Some(help));
        }
        if let Some(doubt) = self.callers.check_comparison(&path.to_string(), name) {
            self.warn(doubt.message, Some(doubt.help));
        }
    }
}

fn help_with_kinds(left: &Type, right: &Type) -> Option<String> {
    if left.inside_optional().or(right.inside_optional()).is_some() {
        return Some("add `.orValue(DEFAULT)`".to_owned());
    }
    if let Some(list) = left.path.as_ref().filter(|_| left.kinds().overlaps(Kinds::LIST)) {
        return Some(format!("write `{} in {list}`", right.constant().map_or("VALUE".to_owned(), Value::to_string)));
    }
    if right.kinds() == Kinds::LIST {
        return Some("to test for one of several values, use `in`".to_owned());
    }
    match right.constant()? {
        Value::String(text) => {
            let unquoted = serde_json::from_str::<Value>(&text.to_lowercase()).ok()?;
            Some(format!("write {unquoted}, without quotes"))
        }
        other => left.kinds().overlaps(Kinds::STRING).then(|| format!("write \"{other}\", in quotes")),
    }
}
