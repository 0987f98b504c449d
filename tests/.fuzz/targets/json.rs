//! The strict JSON reader: no panic, and what is forwarded parses to exactly what was checked.
#![no_main]

#[expect(dead_code, unused_imports, reason = "only the reader and the writer are fuzzed")]
#[rustfmt::skip]
#[path = "../../../src/json/strict/mod.rs"]
mod json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(checked) = json::parse(bytes) else { return };
    let mut forwarded = Vec::new();
    json::write_keeping_digits(&mut forwarded, &checked, bytes);
    assert_eq!(json::parse(&forwarded).expect("the strict reader takes the writer's output"), checked);
    assert_eq!(json::find_inexact(&checked, &forwarded), json::find_inexact(&checked, bytes));
    // serde_json gives one key a meaning of its own, and the strict reader rightly does not.
    if !checked.to_string().contains("$serde_json::private") {
        assert_eq!(serde_json::from_slice::<serde_json::Value>(bytes).expect("a lax reader takes it too"), checked);
    }
});
