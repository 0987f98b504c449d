//! The strict JSON reader: no panic, and what is forwarded parses to exactly what was checked.
#![no_main]

#[expect(dead_code, reason = "only the reader is fuzzed")]
#[rustfmt::skip]
#[path = "../../../src/json/strict/mod.rs"]
mod json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (whole, fields) = (json::parse(bytes), json::parse_fields(bytes, ["id"]));
    assert_eq!(whole.is_ok(), fields.is_ok());
    let Ok(checked) = whole else { return };
    if let Ok(Some(json::Fields { known: [id], mut others })) = fields {
        others.extend(id.map(|id| ("id".to_owned(), id)));
        assert_eq!(checked.as_object(), Some(&others));
    }
    let forwarded = checked.to_string();
    assert_eq!(json::parse(forwarded.as_bytes()).expect("the strict reader takes its own output"), checked);
    // serde_json gives one key a meaning of its own, and the strict reader rightly does not.
    if !forwarded.contains("$serde_json::private") {
        assert_eq!(serde_json::from_slice::<serde_json::Value>(bytes).expect("a lax reader takes it too"), checked);
    }
});
