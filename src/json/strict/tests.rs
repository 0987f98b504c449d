use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::seeded;

fn refusal(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn a_key_twice_is_refused_at_any_depth_however_it_is_written() {
    assert!(refusal(r#"{"a":1,"a":1}"#).contains("duplicate key \"a\""));
    assert!(refusal(r#"[{"x":{"a":1,"\u0061":2}}]"#).contains("duplicate key \"a\""));
}

#[test]
fn nesting_stops_at_the_limit() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(nested(64).as_bytes()).is_ok());
    assert!(refusal(&nested(65)).contains("deeper than 64"));
    assert!(refusal(&nested(1_000_000)).contains("deeper than 64"));
}

#[test]
fn integers_are_exact_or_refused() {
    for exact in ["9007199254740993", "18446744073709551615", "-9223372036854775808"] {
        assert_eq!(parse(exact.as_bytes()).unwrap().to_string(), exact);
    }
    assert!(refusal("[18446744073709551617]").contains("64 bits"));
    assert!(refusal("-9223372036854775809").contains("64 bits"));
    // How JavaScript writes 1e20, beside digits that are only text.
    assert_eq!(parse(br#"[100000000000000000000,"18446744073709551617"]"#).unwrap()[0], json!(1e20));
}

#[test]
fn serde_jsons_private_key_is_an_ordinary_key() {
    let text = r#"{"$serde_json::private::RawValue":"1"}"#;
    assert_eq!(parse(text.as_bytes()).unwrap().to_string(), text);
}

#[test]
fn a_number_is_inexact_if_a_float_loses_some_of_its_digits() {
    let inexact = |number: &str| {
        let text = format!(r#"{{"a":[1,"2.5",1.0],"b/c":[{number}]}}"#);
        find_inexact(&parse(text.as_bytes()).unwrap(), text.as_bytes())
    };
    for exact in ["0.1", "1.10", "1E+2", "-0", "0e999", "0.10000000000000001", "5e-324", "1e18", "1e23", "0.001000"] {
        assert_eq!(inexact(exact), None, "{exact}");
    }
    for number in
        ["1.000000000000000001", "12345678901234567.89", "9007199254740993.0", "1234567890123456800.0", "-1e-400"]
    {
        assert_eq!(inexact(number).as_deref(), Some("/b~1c/0"), "{number}");
    }
}

#[test]
fn an_edited_tree_is_written_with_the_digits_of_its_source() {
    let source = r#"{"gone":1,"a":{"x":[1.10, 1e2]},"coerced":"[2.50]","changed":1.50}"#;
    let edited = json!({ "a": { "x": [1.1, 100.0] }, "coerced": [2.5], "changed": 2.5, "new": 0.5 });
    let mut written = Vec::new();
    write_keeping_digits(&mut written, &edited, source.as_bytes());
    assert_eq!(written, br#"{"a":{"x":[1.10,1e2]},"coerced":[2.50],"changed":2.5,"new":0.5}"#);
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::Array),
            prop::collection::vec((any::<String>(), inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

/// Between 2^53 and 2^64 the shortest spelling of a float is not its exact value.
fn has_huge_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_huge_float),
        Value::Object(members) => members.values().any(has_huge_float),
        _ => {
            value.is_f64() && value.as_f64().is_some_and(|float| (2f64.powi(53)..2f64.powi(64)).contains(&float.abs()))
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_forwarded_parses_to_what_was_checked(value in any_value()) {
        let checked = parse(format!("{value:#}").as_bytes()).unwrap();
        prop_assert_eq!(&checked, &value);
        prop_assert_eq!(find_inexact(&value, value.to_string().as_bytes()).filter(|_| !has_huge_float(&value)), None);
        prop_assert_eq!(parse(checked.to_string().as_bytes()).unwrap(), checked);
    }

    #[test]
    fn a_damaged_text_is_refused_or_read_as_serde_json_reads_it(value in any_value(), at: usize, byte: u8) {
        let mut text = value.to_string().into_bytes();
        let at = at % text.len();
        text[at] = byte;
        if let Ok(strict) = parse(&text) {
            prop_assert_eq!(strict, serde_json::from_slice::<Value>(&text).unwrap());
        }
    }
}
