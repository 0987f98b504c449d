use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::*;
use crate::json::RawObject;
use crate::mcp::Reply;
use crate::sensitive::Kind;

fn fields(action: Action, names: &[&str]) -> MaskRules {
    MaskRules::new(names.iter().map(|name| Field::parse(name, action).unwrap()).collect(), Vec::new(), Vec::new())
}

fn kinds(kinds: &[Kind]) -> MaskRules {
    MaskRules::new(Vec::new(), kinds.to_vec(), Vec::new())
}

fn pattern(source: &str) -> MaskRules {
    MaskRules::new(Vec::new(), Vec::new(), vec![MaskPattern::parse(source).unwrap()])
}

fn masked(rules: &MaskRules, message: &Value) -> Result<Value, Obstacle> {
    let text = message.to_string();
    let result = mask_message(&text, &[rules], &|_| false).map_err(|error| error.obstacle)?;
    assert_eq!(result.changed, [result.text.is_some()]);
    Ok(serde_json::from_str(&result.text.unwrap_or(text)).unwrap())
}

/// What becomes of a result that has only this text, and perhaps a structured copy.
fn text_beside(rules: &MaskRules, text: &str, structured: Value) -> Result<String, Obstacle> {
    let result =
        masked(rules, &json!({ "content": [{ "type": "text", "text": text }], "structuredContent": structured }))?;
    Ok(result["content"][0]["text"].as_str().unwrap().to_owned())
}

fn text(rules: &MaskRules, text: &str) -> Result<String, Obstacle> {
    text_beside(rules, text, json!({}))
}

#[test]
fn a_removed_member_takes_its_comma_along_and_the_rest_keeps_its_bytes() {
    let rules = fields(Action::Remove, &["x"]);
    for (before, after) in [
        (r#"{"x":1}"#, "{}"),
        (r#"{"x":1, "a":1.10}"#, r#"{"a":1.10}"#),
        (r#"{"a":1, "X":[{"x":2}], "b":"\u00e9"}"#, r#"{"a":1, "b":"\u00e9"}"#),
        (r#"{"x":1,"\u0078":2,"a":{"x":3},"x":4}"#, r#"{"a":{}}"#),
        ("{\n  \"x\": 1,\n  \"a\": 12345678901234567890123\n}", "{\n  \"a\": 12345678901234567890123\n}"),
        ("\u{feff}{\"x\":1}\r\n{\"x\":2,\"a\":3}\r\n", "\u{feff}{}\r\n{\"a\":3}\r\n"),
        (r#"{"a":"{\"x\":1,\"b\":\"\ud800\"}"}"#, "{\"a\":\"{\\\"b\\\":\\\"\u{fffd}\\\"}\"}"),
        (r#""{\"x\":1}""#, r#""{}""#),
        ("Found [1]:\n```json\n{\"x\": 1, \"a\": 2}\n```", "Found [1]:\n```json\n{\"a\": 2}\n```"),
    ] {
        assert_eq!(text(&rules, before).as_deref(), Ok(after));
    }
}

#[test]
fn a_path_starts_at_each_document_and_can_select_items() {
    let cards = r#"{"card":{"number":"A"},"order":{"number":"B"}}"#;
    let rules = fields(Action::Mask, &["$.card.number"]);
    assert_eq!(text(&rules, cards).unwrap(), cards.replace("\"A\"", "\"[MASKED]\""));
    let rules = fields(Action::Remove, &["$.rows[?@.secret == true]", "$.pair[0]"]);
    let rows = r#"{"rows":[{"secret":true},{"secret":false},{"secret":true}],"pair":[1,2]}"#;
    assert_eq!(text(&rules, rows).unwrap(), r#"{"rows":[{"secret":false}],"pair":[2]}"#);
}

#[test]
fn a_path_does_not_guess_at_a_document_that_is_ambiguous_or_part_of_something_else() {
    let rules = fields(Action::Mask, &["$.card.number"]);
    assert_eq!(text(&rules, r#"{"card":{"number":1},"card":{}}"#), Err(Obstacle::UnreadableJson));
    for unreadable in [r#"{"card":{"number":1},"cut"#, r#"card: {"number":1}"#, "{'card': {'number': 1}}"] {
        assert_eq!(text(&rules, unreadable), Err(Obstacle::FieldInPlainText("$.card.number".to_owned())));
    }
    assert!(text(&rules, "The card was charged.").is_ok());
}

#[test]
fn a_copy_that_a_server_has_wrapped_is_masked_though_the_path_misses_it() {
    let row = json!({ "pay": 91000, "limit": 91000, "cvv": "737", "age": 42, "vip": true });
    let result =
        json!({ "content": [{ "type": "text", "text": row.to_string() }], "structuredContent": { "result": [row] } });
    let result = masked(&fields(Action::Mask, &["$.pay", "$.cvv", "$.age", "$.vip"]), &result).unwrap();
    let row = json!({ "pay": MASKED, "limit": 91000, "cvv": MASKED, "age": MASKED, "vip": MASKED });
    assert_eq!(result["structuredContent"], json!({ "result": [row] }));
}

#[test]
fn a_value_is_masked_in_plain_text_however_it_is_spelled() {
    let rules = fields(Action::Remove, &["notes", "age", "vip"]);
    let structured = json!({ "notes": { "last": "O'Neil é\nowes" }, "age": 42, "vip": true });
    for (before, after) in [
        (
            r"{'notes': 'O\'Neil \xe9\nowes', 'age': 42, 'vip': True}",
            "{'notes': '[MASKED]', 'age': [MASKED], 'vip': [MASKED]}",
        ),
        ("see /find?q=O%27Neil%20%C3%A9%0Aowes&n=42", "see /find?q=[MASKED]&n=42"),
        ("a &amp; <b>o&#39;neil &#xe9;\nowes</b>", "a &amp; <b>[MASKED]</b>"),
        ("next=O%2527Neil%2520%25C3%25A9%250Aowes.", "next=[MASKED]."),
        ("Their age is 420.", "Their age is 420."),
    ] {
        assert_eq!(text_beside(&rules, before, structured.clone()).as_deref(), Ok(after));
    }
}

#[test]
fn a_long_value_is_masked_as_far_as_the_text_goes_on_like_it() {
    let long = String::from_iter((0..200).map(|number| format!("{number} ")));
    let preview = format!("Preview: {}…", &long[..300]);
    assert_eq!(
        text_beside(&fields(Action::Mask, &["body"]), &preview, json!({ "body": long })).unwrap(),
        "Preview: [MASKED]…"
    );
}

#[test]
fn a_field_that_only_plain_text_names_cannot_be_filtered() {
    let rules = fields(Action::Mask, &["ssn"]);
    let table = r#"{"columns":["name","SSN"],"rows":[["a","1"]]}"#;
    for named in ["[{'ssn': '1'}]", "| name | SSN |\n| a | 1 |", r#"{"ssn": NaN}"#, r"name\nssn", table] {
        assert_eq!(
            text_beside(&rules, named, json!({ "result": named })),
            Err(Obstacle::FieldInPlainText("ssn".to_owned()))
        );
    }
    assert!(text(&rules, "classname, ssn_count and lessn").is_ok());
    assert_eq!(text_beside(&rules, "{'ssn': None}", json!({ "ssn": null })).unwrap(), "{'ssn': None}");
}

#[test]
fn a_value_beside_its_fields_name_must_be_one_that_the_json_has() {
    let rules = fields(Action::Mask, &["pay"]);
    let beside = |text| text_beside(&rules, text, json!({ "pay": 91000 }));
    for unknown in ["{\"pay\":91000}\n{\"pay\":8700", "**Pay:** $91,000", "{'pay': Decimal('9.1E+4')}", "pay=7"] {
        assert_eq!(beside(unknown), Err(Obstacle::FieldInPlainText("pay".to_owned())), "{unknown}");
    }
    assert_eq!(beside("Pay: $91000, pay=, {'pay': None}").unwrap(), "Pay: $[MASKED], pay=, {'pay': None}");
}

#[test]
fn each_cell_under_a_fields_name_is_masked_or_the_result_is_withheld() {
    let rules = fields(Action::Mask, &["pay"]);
    let structured = json!({ "rows": [{ "pay": 91000 }, { "pay": 7 }, { "pay": null }] });
    for table in [
        "| name | Pay (USD) |\n|---|--:|\n| ann | 91000 |\n| bob | VALUE |\n| cy | |\n\n3 rows",
        " name | pay\n------+-----\n bob  | VALUE\n(1 row)",
        "┃ pay ┃\n┡━━━━━┩\n│ VALUE │",
        "name,\"e.pay\",id\r\n\"Lee, Ann\",91000,1\r\nbob,\"VALUE\",2\r\ncy,NULL,3\r\n",
        "name\tpay\nbob\tVALUE",
        "name;pay;pay\nbob;91000;VALUE",
        "  name    pay\n0  ann  91000\n1  bob  VALUE",
        "pay\n91000\nVALUE",
        "| name | bob |\n| pay | VALUE |",
        "<row><pay>VALUE</pay><pay></pay></row>",
        "_pay_: VALUE",
        "\u{1b}[1mpay\u{1b}[0m: VALUE",
    ] {
        let with = |value| text_beside(&rules, &table.replace("VALUE", value), structured.clone());
        for known in ["7", "91000"] {
            assert_eq!(with(known), Ok(table.replace("VALUE", "91000").replace("91000", MASKED)));
        }
        assert_eq!(with("88000"), Err(Obstacle::FieldInPlainText("pay".to_owned())), "{table}");
    }
    for prose in ["We pay well, as you know.\nAsk us, or not.", "It has name, pay, and id.", "## Pay\nIt is hidden."] {
        assert_eq!(text_beside(&rules, prose, structured.clone()).as_deref(), Ok(prose));
    }
}

#[test]
fn colour_codes_and_the_zeros_of_utf16_hide_no_value() {
    let rules = kinds(&[Kind::Card, Kind::Email]);
    let coloured = text(&rules, "is \u{1b}[01;31m\u{1b}[K4111\u{1b}[m 1111 1111 1111\u{1b}[0m.");
    assert_eq!(coloured.unwrap(), "is [MASKED:card]\u{1b}[0m.");
    assert_eq!(text(&rules, "a\0@\0e\0x\0.\0c\0o\0m\0").unwrap(), "[MASKED:email]\0");
}

#[test]
fn the_protocols_own_members_are_no_fields() {
    let rules = fields(Action::Remove, &["type", "text", "name", "content", "uri"]);
    let link = json!({ "type": "resource_link", "uri": "x://name/1", "name": "name.txt" });
    let blocks = json!([{ "type": "text", "text": "hello" }, link]);
    let result = json!({ "content": blocks, "structuredContent": { "type": 1 }, "name": "A", "_meta": { "text": 1 } });
    assert_eq!(masked(&rules, &result).unwrap(), json!({ "content": blocks, "structuredContent": {}, "_meta": {} }));
    let keywords = json!({ "content": [{ "type": "text", "text": "[MASKED]" }], "resultType": "complete" });
    let result = json!({ "content": [{ "type": "text", "text": "abc" }], "resultType": "complete" });
    assert_eq!(masked(&pattern("[a-z]+"), &result).unwrap(), keywords);
}

#[test]
fn kinds_are_masked_in_numbers_keys_uris_and_blobs() {
    let rules = kinds(&[Kind::Card, Kind::Email]);
    let blob = |text: &str| json!({ "uri": "x://a", "blob": BASE64_STANDARD.encode(text) });
    let result = json!({
        "contents": [blob("to a@example.com"), { "uri": "crm://a%40example.com/1", "text": "[4111111111111111]" }],
        "structuredContent": { "a@example.com": 1, "b@example.com": 4111111111111111_u64, "blob": "4111111111111111" },
    });
    let expected = json!({
        "contents": [blob("to [MASKED:email]"), { "uri": "crm://MASKED-email/1", "text": "[\"[MASKED:card]\"]" }],
        "structuredContent": { "[MASKED:email]": 1, "[MASKED:email] (2)": "[MASKED:card]", "blob": "[MASKED:card]" },
    });
    assert_eq!(masked(&rules, &result).unwrap(), expected);
}

#[test]
fn a_blob_that_is_text_in_another_encoding_is_not_let_through() {
    let rules = kinds(&[Kind::Email]);
    let with = |bytes: &[u8]| json!({ "contents": [{ "uri": "x://a", "blob": BASE64_STANDARD.encode(bytes) }] });
    assert_eq!(masked(&rules, &with(b"Ren\xe9 a@example.com")), Err(Obstacle::NotUtf8));
    assert_eq!(masked(&rules, &with(b"\xff\xfea\0")), Err(Obstacle::NotUtf8));
    let utf16 = Vec::from_iter("René a@example.com".encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(masked(&rules, &with(&utf16)), Err(Obstacle::NotUtf8));
    for untouched in [with(b"Ren\xe9"), with(b"\x89PNG\0\0 a@example.com")] {
        assert_eq!(masked(&rules, &untouched).unwrap(), untouched);
    }
}

#[test]
fn matches_of_several_rules_get_one_mask_and_hide_nothing_from_each_other() {
    let (digits, cards) = (pattern("^4111"), kinds(&[Kind::Card]));
    let result = mask_message(r#"{"message":"4111 1111 1111 1111"}"#, &[&digits, &cards], &|_| false).unwrap();
    assert_eq!((result.text.as_deref(), result.changed), (Some(r#"{"message":"[MASKED:card]"}"#), vec![true, true]));
}

#[test]
fn a_pattern_can_span_json_that_stands_among_text() {
    let mut rules = fields(Action::Remove, &["x"]);
    rules.patterns = pattern(r"(?s)BEGIN.*?END|\bEMP-\d{6}\b").patterns;
    let masked = text(&rules, r#"BEGIN {"x":1,"a":2} END {"x":1,"a":"EMP-123456"} 员工EMP-123456"#);
    assert_eq!(masked.unwrap(), r#"[MASKED] {"a":"[MASKED]"} 员工[MASKED]"#);
}

#[test]
fn what_is_built_to_be_slow_meets_a_bound() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = String::from_iter((0..400_000).map(|_| if random.bool() { 'a' } else { 'b' }));
    assert_eq!(text(&pattern("[ab]*a[ab]{40}c"), &noise), Err(Obstacle::TooMuchWork));
    assert_eq!(text(&pattern(".*[^A-Z]|[A-Z]"), &"A".repeat(100_000)), Err(Obstacle::TooMuchWork));

    let rules = fields(Action::Mask, &["x"]);
    let runs = Vec::from_iter((4..100).map(|length| "a".repeat(length)));
    assert_eq!(text_beside(&rules, &"a".repeat(10_000), json!({ "x": runs })), Err(Obstacle::TooMuchWork));
    let wide_table = "x,".repeat(1000) + &format!("\n{}", ",".repeat(1000) + "a").repeat(501);
    assert_eq!(text_beside(&rules, &wide_table, json!({ "x": 1 })), Err(Obstacle::TooMuchWork));
    assert_eq!(text(&rules, &("[".repeat(10_000) + &"]".repeat(10_000))), Err(Obstacle::UnreadableJson));
    let nested = (0..10).fold("{}".to_owned(), |inner, _| json!([inner]).to_string());
    assert_eq!(text(&rules, &nested), Err(Obstacle::UnreadableJson));
    // Each bracket starts a document that is broken only at the end of the text.
    assert!(text(&rules, &"[".repeat(1_000_000)).is_ok());
}

#[test]
fn fields_and_patterns_that_cannot_work_are_refused() {
    for field in ["", "$", "$.", "$ref", "$..a..b", "$.a[?@.b == $.c]"] {
        assert!(Field::parse(field, Action::Mask).is_err(), "{field}");
    }
    assert!(Field::parse("$..['$ref']", Action::Mask).is_ok());
    for source in ["", "a*", r"\b", "(", "(?<=a)b", r"\bémile", r"\w{5000}"] {
        assert!(MaskPattern::parse(source).is_err(), "{source}");
    }
}

#[test]
fn text_is_cut_at_a_character_and_a_last_block_says_so() {
    let cut = |result: Value| {
        let mut reply = Reply::Result(RawObject::parse(&result.to_string().into()).unwrap());
        let has_cut = cut_to_size(&mut reply, 9, "cut")?;
        let Reply::Result(result) = reply else { unreachable!() };
        Ok((has_cut, serde_json::from_slice::<Value>(&result.to_bytes()).unwrap()))
    };
    let block = |text: &str| json!({ "type": "text", "text": text });
    let image = json!({ "type": "image", "data": "AAAAAAAAAAAAAAAA" });
    let embedded = |text: &str| json!({ "type": "resource", "resource": { "uri": "x://a", "text": text } });
    let fits = json!({ "content": [block("123456789"), image] });
    assert_eq!(cut(fits.clone()), Ok((false, fits)));
    assert_eq!(
        cut(json!({ "content": [block("1234"), embedded("éééé"), block("5"), image] })),
        Ok((true, json!({ "content": [block("1234"), embedded("éé"), image, block("cut")] })))
    );
    let message = |text| json!({ "role": "user", "content": block(text) });
    assert_eq!(
        cut(json!({ "messages": [message("1234567890")] })),
        Ok((true, json!({ "messages": [message("123456789"), message("cut")] })))
    );
    assert_eq!(cut(json!({ "content": [], "structuredContent": { "a": "12345" } })), Err(Obstacle::TooLarge(9)));
}
