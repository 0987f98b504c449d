//! The strict JSON reader: no panic, and what is forwarded parses to exactly what was checked.
#![no_main]

#[expect(dead_code, reason = "only the reader is fuzzed")]
#[rustfmt::skip]
#[path = "../../../src/mcp/json/mod.rs"]
mod json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(checked) = json::parse(bytes) else { return };
    let forwarded = checked.to_string();
    assert_eq!(json::parse(forwarded.as_bytes()).expect("the strict reader takes its own output"), checked);
    // serde_json gives one key a meaning of its own, and the strict reader rightly does not.
    if !forwarded.contains("$serde_json::private") {
        assert_eq!(serde_json::from_slice::<serde_json::Value>(bytes).expect("a lax reader takes it too"), checked);
    }
});
