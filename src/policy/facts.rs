//! What an expression can know about a request, and how CEL gets to see it.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelNull, CelString, CelTimestamp, CelUInt};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use chrono::{DateTime, FixedOffset};
use serde_json::Value;

use crate::caller::Caller;
use crate::json;
use crate::json::{Lookup, Object};

#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub caller: &'a Caller,
    /// The name of the tool or the prompt, or the URI of the resource.
    pub name: &'a str,
    /// `None` before they have been validated, and for a resource.
    pub arguments: Option<&'a Object>,
    pub now: DateTime<FixedOffset>,
}

/// The variables that an expression reads, each with the fields that it reads of it. `None` is all of them.
pub(super) type Reads = foldhash::HashMap<String, Option<BTreeSet<String>>>;

/// Converts only what an expression comes to read, and copies no text: arguments can be megabytes.
pub(super) struct Variables<'a> {
    facts: Facts<'a>,
    reads: &'a Reads,
    arguments: OnceLock<Box<dyn Val + 'a>>,
    caller: OnceLock<Box<dyn Val + 'a>>,
}

impl<'a> Facts<'a> {
    pub(crate) fn new(caller: &'a Caller, name: &'a str) -> Self {
        Self { caller, name, arguments: None, now: chrono::Utc::now().fixed_offset() }
    }

    pub(crate) fn with(self, arguments: &'a Object) -> Self {
        Self { arguments: Some(arguments), ..self }
    }
}

impl<'a> Variables<'a> {
    pub(super) fn new(facts: Facts<'a>, reads: &'a Reads) -> Self {
        Self { facts, reads, arguments: OnceLock::new(), caller: OnceLock::new() }
    }

    fn is_read(&self, variable: &str, field: &str) -> bool {
        self.reads.get(variable).is_some_and(|fields| fields.as_ref().is_none_or(|fields| fields.contains(field)))
    }

    fn arguments(&self) -> Box<dyn Val + 'a> {
        let read = self.facts.arguments.into_iter().flatten().filter(|(name, _)| self.is_read("args", name));
        map(read.map(|(name, value)| (name.as_str(), convert(value))))
    }

    fn caller(&self) -> Box<dyn Val + 'a> {
        let caller = self.facts.caller;
        let texts = |texts: &'a [String]| list(texts.iter().map(|it| text(it)));
        let field = |name| match name {
            "issuer" => text(&caller.issuer),
            "subject" => text(&caller.subject),
            "roles" => texts(&caller.roles),
            "scopes" => texts(&caller.scopes),
            _ => object(&caller.claims),
        };
        map(Caller::FIELDS.into_iter().filter(|name| self.is_read("caller", name)).map(|name| (name, field(name))))
    }
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        Some(match variable {
            "tool" => CowVal::Owned(text(self.facts.name)),
            "now" => CowVal::owned(CelTimestamp::from(self.facts.now)),
            "args" => CowVal::Borrowed(&**self.arguments.get_or_init(|| self.arguments())),
            "caller" => CowVal::Borrowed(&**self.caller.get_or_init(|| self.caller())),
            // CEL asks for `args.x` before it asks for `args`, so a plain argument needs no map. One that is
            // named `a.b` must not pass for the member `b` of `a`.
            _ => {
                let name = variable.strip_prefix("args.").filter(|name| !name.contains('.'))?;
                let value = self.facts.arguments?.member(name).filter(|it| !it.is_array() && !it.is_object())?;
                CowVal::Owned(convert(value))
            }
        })
    }
}

/// A whole number becomes an `int` however it was written, so that `args.n + 1` works and `5.0`
/// cannot be decided differently from `5`.
fn convert(value: &Value) -> Box<dyn Val + '_> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::String(string) => text(string),
        Value::Number(number) => {
            match json::integer(number).map(|whole| (i64::try_from(whole), u64::try_from(whole))) {
                Some((Ok(whole), _)) => Box::new(CelInt::from(whole)),
                Some((_, Ok(whole))) => Box::new(CelUInt::from(whole)),
                _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
            }
        }
        Value::Array(items) => list(items.iter().map(convert)),
        Value::Object(members) => object(members),
    }
}

fn text(text: &str) -> Box<dyn Val + '_> {
    Box::new(CelString::from(text))
}

fn list<'a>(items: impl Iterator<Item = Box<dyn Val + 'a>>) -> Box<dyn Val + 'a> {
    Box::new(CelList::from(Vec::from_iter(items)))
}

fn object(members: &Object) -> Box<dyn Val + '_> {
    map(members.iter().map(|(name, value)| (name.as_str(), convert(value))))
}

fn map<'a>(members: impl Iterator<Item = (&'a str, Box<dyn Val + 'a>)>) -> Box<dyn Val + 'a> {
    Box::new(CelMap::from(HashMap::from_iter(members.map(|(name, value)| (name.into(), value)))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::Expression;
    use crate::yaml::Document;

    fn holds(source: &str, arguments: Value) -> Result<bool, String> {
        let document = Document::parse("policy.yaml".as_ref(), "a: 1".to_owned()).ok().unwrap();
        let expression = Expression::compile(source, &document.at("")).ok().unwrap();
        expression.holds(Facts::new(&Caller::new("idp", "alice"), "tool").with(&json::into_object(arguments)))
    }

    #[test]
    fn an_argument_with_a_dot_in_its_name_is_not_a_nested_one() {
        let arguments = json!({ "a.b": 1, "a": { "b": 2 } });
        assert_eq!(holds("args.a.b == 2 && args['a.b'] == 1", arguments), Ok(true));
        assert!(holds("args.a.b == 1", json!({ "a.b": 1 })).is_err());
    }

    #[test]
    fn every_way_to_an_argument_gives_the_same_value() {
        let source = "args.n + 1 == 6 && args['n'] == 5 && has(args.n) && !has(args.m) && args.all(key, key == 'n')";
        assert_eq!(holds(source, json!({ "n": 5.0 })), Ok(true));
        assert_eq!(holds("[{'n': 1}].all(args, args.n == 1)", json!({ "n": 5 })), Ok(true));
        assert!(holds("args.m == 1", json!({ "n": 1 })).unwrap_err().contains("No such key"));
    }
}
