//! Converts a request's [`Facts`] to CEL variables.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelNull, CelString, CelTimestamp, CelUInt};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use serde_json::{Number, Value};

use super::facts::{Facts, MissingFact};
use super::scope::LOOKUP_PREFIX;
use crate::caller::Caller;
use crate::json;
use crate::json::{Lookup, Object};

/// The variables that an expression reads, each with the fields that it reads of it. `None` means all fields.
pub(super) type VariablesRead = foldhash::HashMap<String, Option<BTreeSet<String>>>;

/// Converts a variable only when the expression reads it, and borrows all text, because arguments can be megabytes.
pub(super) struct Variables<'a> {
    facts: Facts<'a>,
    reads: &'a VariablesRead,
    arguments: OnceLock<Box<dyn Val + 'a>>,
    caller: OnceLock<Box<dyn Val + 'a>>,
    /// One for each lookup that has been made. A macro reads a lookup again for each item.
    lookups: Vec<OnceLock<Box<dyn Val + 'a>>>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(facts: Facts<'a>, reads: &'a VariablesRead) -> Self {
        let lookups = facts.fetched.lookups.iter().map(|_| OnceLock::new()).collect();
        Self { facts, reads, arguments: OnceLock::new(), caller: OnceLock::new(), lookups }
    }

    fn is_hidden(&self, name: &str) -> bool {
        let Some(probe) = self.facts.probe else { return false };
        // `caller.?claims` would take a hidden field for one that the caller lacks.
        let is_whole_caller = name == "caller" && self.reads.get(name).is_some_and(Option::is_none);
        probe.hidden.contains(&name.split('.').next().unwrap_or(name)) || is_whole_caller && !probe.hidden.is_empty()
    }

    fn note_missing(&self, fact: MissingFact) {
        if let Some(probe) = self.facts.probe {
            probe.first_missing.get_or_init(|| fact);
        }
    }

    fn seen(&self) -> Option<Box<dyn Val + 'a>> {
        let Some(labels) = &self.facts.fetched.seen else {
            self.note_missing(MissingFact::Seen);
            return None;
        };
        Some(list(labels.iter().map(|label| text(label))))
    }

    fn lookup(&self, name: &str) -> Option<&(dyn Val + 'a)> {
        let made = &self.facts.fetched.lookups;
        let Some(index) = made.iter().position(|(made, _)| made == name) else {
            self.note_missing(MissingFact::Lookup(name.to_owned()));
            return None;
        };
        let value = made[index].1.as_deref()?;
        Some(&**self.lookups[index].get_or_init(|| convert(value)))
    }

    fn write(&self) -> Option<Box<dyn Val + 'a>> {
        let started: Box<dyn Val> = Box::new(CelTimestamp::from(self.facts.fetched.write_started?));
        Some(map(std::iter::once(("started", started))))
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
        let texts = |texts: &'a [String]| list(texts.iter().map(|item| text(item)));
        let field = |name| match name {
            "issuer" => text(&caller.issuer),
            "subject" => text(&caller.subject),
            "roles" => texts(&caller.roles),
            "scopes" => texts(&caller.scopes),
            _ => object(&caller.claims),
        };
        // Roles that are in doubt are left out, so that a condition on them cannot be evaluated.
        let is_known = |name: &str| (name != "roles" || !caller.roles_in_doubt) && !self.is_hidden(name);
        let fields = Caller::FIELDS.into_iter().filter(|name| self.is_read("caller", name) && is_known(name));
        map(fields.map(|name| (name, field(name))))
    }
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        if self.is_hidden(variable) {
            return None;
        }
        // CEL asks for `lookups.a.b` before it asks for `lookups.a`.
        if let Some(name) = variable.strip_prefix(LOOKUP_PREFIX).filter(|name| !name.contains('.')) {
            return Some(CowVal::Borrowed(self.lookup(name)?));
        }
        Some(match variable {
            "seen" => CowVal::Owned(self.seen()?),
            "write" => CowVal::Owned(self.write()?),
            "tool" => CowVal::Owned(text(self.facts.name)),
            "now" => CowVal::owned(CelTimestamp::from(self.facts.now)),
            "args" => CowVal::Borrowed(&**self.arguments.get_or_init(|| self.arguments())),
            "caller" => CowVal::Borrowed(&**self.caller.get_or_init(|| self.caller())),
            // CEL asks for `args.x` before it asks for `args`, so a scalar argument needs no map. An argument
            // named `a.b` must not be mistaken for the member `b` of `a`.
            _ => {
                let name = variable.strip_prefix("args.").filter(|name| !name.contains('.'))?;
                let value =
                    self.facts.arguments?.member(name).filter(|value| !value.is_array() && !value.is_object())?;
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
        Value::Number(number) => convert_number(number),
        Value::Array(items) => list(items.iter().map(convert)),
        Value::Object(members) => object(members),
    }
}

fn convert_number<'a>(number: &Number) -> Box<dyn Val + 'a> {
    if let Some(whole) = json::integer(number) {
        if let Ok(signed) = i64::try_from(whole) {
            return Box::new(CelInt::from(signed));
        }
        if let Ok(unsigned) = u64::try_from(whole) {
            return Box::new(CelUInt::from(unsigned));
        }
    }
    Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN)))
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
