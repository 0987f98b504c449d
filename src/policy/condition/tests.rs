//! What a condition needs fetched, and what it makes of a value that is missing.

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::caller::Caller;
use crate::json;
use crate::policy::TargetKind;
use crate::yaml::Document;

/// Every way to read a value, given its place.
const READS: [&str; 12] = [
    "X.a == 1",
    "X.a != 1",
    "has(X.a)",
    "!has(X.a)",
    "X.?a.orValue(1) == 1",
    "!X.?a.hasValue()",
    "X[?'a'].orValue(1) == 1",
    "!('a' in X)",
    "size(X) >= 0",
    "X.all(key, key != 'z')",
    "[X].size() == 1",
    "[1].exists(item, type(X) != int)",
];

fn compile(source: &str) -> Expression {
    let document = Document::parse("policy.yaml".as_ref(), "{}".to_owned()).unwrap();
    Expression::compile_in(Scope::Rule, source, &document.at("")).ok().unwrap_or_else(|| panic!("{source}"))
}

#[test]
fn no_condition_has_a_result_that_depends_on_a_lookup_without_a_value() {
    let caller = Caller::new("idp", "alice");
    let facts = Facts::new(&caller, TargetKind::Tool, "refund");
    let with = |value| Fetched { lookups: vec![("order".to_owned(), value)], ..Fetched::default() };
    for source in READS.map(|read| read.replace('X', "lookups.order")) {
        let condition = compile(&source);
        assert_eq!(condition.missing_fact(facts), Some(MissingFact::Lookup("order".to_owned())), "{source}");
        assert!(condition.holds(facts.knowing(&with(None))).is_err(), "{source}");
        assert_eq!(condition.missing_fact(facts.knowing(&with(None))), None, "{source}");
        assert!(condition.holds(facts.knowing(&with(Some(Arc::new(json!({ "a": 1 })))))).is_ok(), "{source}");
    }
}

#[test]
fn no_condition_has_a_result_that_depends_on_what_is_unknown() {
    let caller = Caller::new("idp", "alice");
    let facts = Facts::new(&caller, TargetKind::Tool, "refund");
    let places = ["args", "caller.claims", "caller.?claims.orValue({})"];
    for source in places.into_iter().flat_map(|place| READS.map(|read| read.replace('X', place))) {
        assert_eq!(compile(&source).holds_whatever(&["args", "claims"], facts), None, "{source}");
    }
    let settled = compile("args.a == 1 && 'admin' in caller.roles");
    assert_eq!(settled.holds_whatever(&["args", "claims"], facts), Some(false));
}

#[test]
fn a_condition_needs_only_what_its_result_depends_on() {
    let (caller, arguments) = (Caller::new("idp", "alice"), json::into_object(json!({ "small": true })));
    let fetched = Fetched { seen: Some(vec!["private".to_owned()]), ..Fetched::default() };
    let facts = Facts::new(&caller, TargetKind::Tool, "refund").with(&arguments).knowing(&fetched);
    for (source, needed) in [
        ("args.small || lookups.a.ok", None),
        ("lookups.a.ok || args.small", None),
        ("'untrusted' in seen && lookups.a.ok", None),
        ("'private' in seen && lookups.a.ok", Some("a")),
        ("args.small ? lookups.b.ok : lookups.a.ok", Some("b")),
        ("args.absent || lookups.a.ok", Some("a")),
        ("[].all(item, item in lookups.a)", None),
    ] {
        let needed = needed.map(|name| MissingFact::Lookup(name.to_owned()));
        assert_eq!(compile(source).missing_fact(facts), needed, "{source}");
    }
}
