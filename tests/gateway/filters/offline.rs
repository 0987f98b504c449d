//! Filters in `check`, `test`, `explain` and `access`.

use super::*;

async fn pinned(policy: &str) -> Setup {
    let mock = Mock::start().await;
    let text = json!({ "type": "string" });
    let properties = json!({ "id": { "type": "integer" }, "contact": text, "ssn": text, "notes": text });
    let input = json!({ "type": "object" });
    mock.lists(json!([
        { "name": "read", "inputSchema": input, "outputSchema": { "type": "object", "properties": properties } },
        { "name": "write", "inputSchema": input },
        { "name": "plain", "inputSchema": input },
    ]));
    let setup = Setup::new(&mock).open_policy(policy);
    assert_eq!(setup.cli("pin").await.status, 0);
    setup
}

#[tokio::test]
async fn check_finds_a_filter_that_cannot_work_or_that_matches_nothing() {
    let effect = "  plain: { effect: read }\n";
    let setup = pinned(&format!("{effect}{PRIVACY}")).await;
    let ran = setup.cli("check --strict").await;
    assert_eq!(ran.status, 0, "{}", ran.out);
    for (keys, is_error, message) in [
        ("tools: [read]", true, "the filter does nothing"),
        ("remove: [ssn]", true, "names no tool"),
        ("tools: [reed], remove: [ssn]", true, "no tool in the lock file"),
        ("tools: [read], remove: ['$.a[']", true, "not a JSONPath"),
        ("tools: [read], mask: { kinds: [emails] }", true, "email"),
        ("tools: [read], mask: { patterns: ['(a'] }", true, "unclosed group"),
        ("tools: [read], mask: { patterns: ['a*'] }", true, "matches empty text"),
        ("tools: [read], max_size: lots", true, "must be a size"),
        ("tools: [read], remove: [ssn], when: args.x == 1", true, "`x`"),
        ("tools: [read], remove: [salary]", false, "has a field `salary`"),
        ("tools: [read, plain], remove: [contcat]", false, "did you mean `contact`"),
        ("tools: [read], mask: { fields: [$.SSN] }", false, "did you mean `ssn`"),
        ("tools: [plain], remove: [card.number]", false, "a path starts with `$`"),
    ] {
        let setup = setup.clone().open_policy(&format!("{effect}filters: [{{ id: f, {keys} }}]"));
        let ran = setup.cli("check").await;
        assert_has(ran.out + &ran.err, message);
        assert_eq!((ran.status, setup.cli("check --strict").await.status), (i32::from(is_error), 1), "{keys}");
    }
    let ran = setup.open_policy("  plain: { validate_output: true }").cli("check").await;
    assert_has(ran.out + &ran.err, "checks nothing");
}

#[tokio::test]
async fn a_policy_test_gives_a_result_and_says_what_it_shows_and_hides() {
    let setup = pinned(PRIVACY).await;
    let run = async |keys: &str| {
        let test = format!("{{ name: t, caller: {{}}, tool: read, {keys} }}");
        setup.write("policies/up.test.yaml", &format!("version: 1\nupstream: up\ntests: [{test}]"));
        let ran = setup.cli("test").await;
        (ran.status, ran.out + &ran.err)
    };
    let result = format!("result: {}", customer());
    for (keys, status, message) in [
        (format!("{result}, shows: ['[MASKED:email]'], hides: ['{EMAIL}', Owes], expect: allow"), 0, "1 passed"),
        (format!("result: {}, hides: [{SSN}]", data_result(customer())), 0, "1 passed"),
        ("result: 'ssn: 1', expect: RESULT_WITHHELD, rule: privacy".to_owned(), 0, "1 passed"),
        ("expect: allow".to_owned(), 0, "no test exercises `privacy`"),
        (format!("{result}, shows: [Owes]"), 1, "does not show"),
        (format!("{result}, hides: [contact]"), 1, "does not hide"),
        (format!("{result}, hides: [Owls]"), 1, "nothing hides it"),
        ("hides: [a], expect: allow".to_owned(), 1, "needs a `result`"),
        ("arguments: {}".to_owned(), 1, "needs `expect`"),
    ] {
        let (found, output) = run(&keys).await;
        assert_has(&output, message);
        assert_eq!(found, status, "{output}");
    }
}

#[tokio::test]
async fn explain_prints_the_result_that_the_gateway_gives() {
    let setup = pinned(PRIVACY).await;
    let mut expected = data_result(filtered_customer());
    expected["_meta"] = json!({ "toolgate/filtered": ["privacy"] });
    let response = json!({ "jsonrpc": "2.0", "id": 1, "result": data_result(customer()) });
    for file in [
        customer().to_string(),
        format!("\u{feff}{:#}", data_result(customer())).replace('\n', "\r\n"),
        response.to_string(),
    ] {
        setup.write("result.json", &file);
        assert_eq!(
            setup.cli("explain up read --result result.json --json").await.json()["decision"]["result"],
            expected
        );
    }
    let printed = setup.cli("explain up read --result result.json").await.out;
    assert_has(&printed, "it removes notes; masks ssn, any email");
    assert!(printed.contains("[MASKED:email]") && !printed.contains(EMAIL), "{printed}");
    assert_has(setup.cli("explain up read --role reporting --result result.json").await.out, EMAIL);
    setup.write("result.json", "{ // a comment\n}");
    assert_has(setup.cli("explain up read --result result.json").await.err, "result.json is not JSON");
}

#[tokio::test]
async fn access_says_whose_results_are_filtered() {
    let setup = pinned(&format!("  '*': {{ validate_output: true }}{PRIVACY}")).await;
    let conditions = async |flags: &str, tool: &str| {
        let rows = setup.cli(&format!("access --json{flags}")).await.json();
        rows.as_array().unwrap().iter().find(|row| row["name"] == tool).unwrap()["conditions"].to_string()
    };
    assert_has(conditions("", "read").await, "filtered by privacy (removes notes; masks ssn, any email) if !(");
    assert_has(conditions("", "read").await, "held to its output schema");
    assert!(!conditions("", "plain").await.contains("privacy"));
    assert!(!conditions(" --role reporting", "read").await.contains("privacy"));
}
