//! Results that are cut or withheld.

use super::*;

#[tokio::test]
async fn a_withheld_write_says_that_it_ran_and_does_not_run_again() {
    for store in STORES {
        let mock = Mock::start().await;
        mock.answers("tools/call", text_result(&format!("[{{'ssn': '{SSN}'}}]")));
        let setup = Setup::new(&mock).store(store).open_policy(PRIVACY);
        let gateway = setup.start().await;
        for _ in 0..2 {
            let answer = gateway.alice().write("k", json!({})).await;
            let refusal = answer.is("RESULT_WITHHELD").refusal();
            assert_eq!(refusal["action"], "escalate");
            assert_has(&refusal["message"], "The action did run and succeeded");
            assert_eq!(refusal["hint"], "Do not repeat it to get the result. Customer data is private.");
            assert!(!answer.text.contains(SSN));
        }
        gateway.audited(json!({ "outcome": "RESULT_WITHHELD", "rule": "privacy" })).await;
        setup.open_policy("");
        gateway.reload().await;
        assert_has(gateway.alice().write("k", json!({})).await.is("replayed").said(), SSN);
        assert_eq!(mock.calls(), 1);
    }
}

#[tokio::test]
async fn text_is_cut_after_masking_and_large_structured_content_is_withheld() {
    let mock = Mock::start().await;
    let filters = "filters:
  - { id: addresses, tools: [read], mask: { kinds: [email] } }
  - { id: size, tools: [read], resources: ['*'], max_size: 1KiB }";
    let gateway = Setup::new(&mock).open_policy(filters).start().await;
    let start = "é".repeat(509) + " ";
    mock.answers("tools/call", text_result(&format!("{start}{EMAIL}")));
    let answer = gateway.alice().call("read", json!({})).await;
    assert_eq!(answer.said(), format!("{start}[MASK"));
    assert_has(&answer.result()["content"][1]["text"], "cut this result after 1.0 KiB");
    assert_eq!(answer.result()["_meta"]["toolgate/filtered"], json!(["addresses", "size"]));

    mock.answers("resources/read", json!({ "contents": [{ "uri": "x://a", "text": "a".repeat(2000) }] }));
    let answer = gateway.alice().request("resources/read", json!({ "uri": "x://a" })).await;
    assert_eq!(answer.result()["contents"][0]["text"], "a".repeat(1024));
    assert_has(&answer.result()["contents"][1]["text"], "Ask for less");

    mock.answers("tools/call", data_result(json!({ "a": "a".repeat(1024) })));
    assert_has(gateway.alice().call("read", json!({})).await.is("RESULT_WITHHELD").said(), "larger than 1.0 KiB");
}

#[tokio::test]
async fn validate_output_withholds_what_breaks_the_servers_own_schema() {
    let mock = Mock::start().await;
    let schema =
        json!({ "type": "object", "properties": { "id": { "type": "integer" } }, "additionalProperties": false });
    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" }, "outputSchema": schema });
    mock.lists(json!([tool("checked"), tool("plain")]));
    let gateway = Setup::new(&mock).tool("checked: { effect: read, validate_output: true }").start().await;
    let failure = json!({ "content": [], "isError": true });
    for (result, outcome) in [
        (data_result(json!({ "id": 7 })), "ok"),
        (data_result(customer()), "RESULT_WITHHELD"),
        (text_result(SSN), "RESULT_WITHHELD"),
        (failure, "tool_error"),
    ] {
        mock.answers("tools/call", result);
        assert!(!gateway.alice().call("checked", json!({})).await.is(outcome).text.contains("ssn"));
        assert!(gateway.alice().call("plain", json!({})).await.refusal().is_null());
    }
}

#[tokio::test]
async fn a_result_that_makes_a_pattern_slow_is_withheld() {
    let mock = Mock::start().await;
    mock.answers("tools/call", text_result(&"A".repeat(200_000)));
    let filter = "filters: [{ id: f, tools: [read], mask: { patterns: ['.*[^A-Z]|[A-Z]'] } }]";
    let gateway = Setup::new(&mock).open_policy(filter).start().await;
    assert_has(gateway.alice().call("read", json!({})).await.is("RESULT_WITHHELD").said(), "too much work");
}
