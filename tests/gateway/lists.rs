//! Lists are read to their end, kept no longer than the server allows, and passed on with what it says of them.

use crate::support::*;

async fn start() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    (mock, gateway)
}

fn tool(name: &str, argument: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object", "required": [argument] } })
}

#[tokio::test]
async fn an_empty_cursor_is_followed_and_one_that_repeats_ends_the_list() {
    let (mock, gateway) = start().await;
    // Each entry is the cursor that asks for a page, its tool, and the next cursor.
    for (pages, expected) in [
        (json!([[null, "a", ""], ["", "b", null]]), vec!["a", "b"]),
        (json!([[null, "a", ""], ["", "a", ""]]), vec!["a"]),
        (json!([[null, "a", "2"], ["2", "b", ""], ["", "a", "2"]]), vec!["a", "b"]),
        (json!([[null, "a", "2"], ["2", "b", "2"]]), vec!["a", "b"]),
        (json!([[null, "a", ""]]), vec!["a"]),
    ] {
        mock.on("prompts/list", move |seen| {
            match pages.as_array().unwrap().iter().find(|page| page[0] == seen.params()["cursor"]) {
                Some(page) => seen.result(json!({ "prompts": [{ "name": page[1] }], "nextCursor": page[2] })),
                None => seen.error(-32602),
            }
        });
        assert_eq!(
            each(&gateway.alice().request("prompts/list", json!({})).await.result()["prompts"], "name"),
            expected
        );
    }
}

#[tokio::test]
async fn a_list_without_a_lifetime_is_fetched_again_soon_but_not_for_every_call() {
    let (mock, gateway) = start().await;
    mock.answers("tools/list", json!({ "tools": [tool("read", "old")], "ttlMs": 0 }));
    for _ in 0..20 {
        gateway.alice().call("read", json!({ "old": 1 })).await.is("ok");
    }
    assert!(mock.seen("tools/list").len() <= 2);
    mock.answers("tools/list", json!({ "tools": [tool("read", "new")], "ttlMs": 0 }));
    sleep(5100).await;
    gateway.alice().call("read", json!({ "new": 1 })).await.is("ok");
}

#[tokio::test]
async fn a_header_mismatch_has_the_tools_listed_again() {
    let (mock, gateway) = start().await;
    gateway.alice().tools().await;
    let region = json!({ "type": "string", "x-mcp-header": "Region" });
    mock.lists(json!([{ "name": "read", "inputSchema": { "type": "object", "properties": { "region": region } } }]));
    mock.on("tools/call", |seen| match seen.header("mcp-param-region") {
        Some(region) => seen.says(region),
        None => seen.error(-32020),
    });
    let alice = gateway.alice().header("mcp-param-region", "eu");
    alice.call("read", json!({ "region": "eu" })).await.is("UPSTREAM_ERROR");
    assert_eq!(alice.call("read", json!({ "region": "eu" })).await.said(), "eu");
}

#[tokio::test]
async fn a_list_keeps_its_meta_and_its_shortest_lifetime() {
    let (mock, gateway) = start().await;
    for (method, key) in [("tools/list", "tools"), ("resources/list", "resources")] {
        mock.on(method, move |seen| match seen.params().get("cursor") {
            None => seen.result(json!({ key: [], "nextCursor": "2", "ttlMs": 9000, "_meta": { "a/b": 1 } })),
            Some(_) => seen.result(json!({ key: [], "ttlMs": 7000, "cacheScope": "public" })),
        });
        let answer = gateway.alice().request(method, json!({})).await;
        let result = answer.result();
        assert_eq!((&result["ttlMs"], &result["_meta"]), (&json!(7000), &json!({ "a/b": 1 })));
        assert_eq!(result["cacheScope"], "private");
    }
}

#[tokio::test]
async fn a_list_is_cancelled_at_the_server_in_either_generation() {
    let (mock, gateway) = start().await;
    let _held = mock.delay("resources/list");
    let [stateless, session] = gateway.both().await;
    let seen = tokio::select! {
        _ = stateless.request("resources/list", json!({})) => panic!("it is held"),
        seen = mock.awaits("resources/list", 1) => seen,
    };
    gateway.audited(json!({ "method": "resources/list", "outcome": "cancelled" })).await;
    eventually("the hang-up", async || seen.abandoned.is_cancelled()).await;

    let list = session.message("resources/list", json!({}));
    let (answer, ()) = tokio::join!(session.post(&list), async {
        let seen = mock.awaits("resources/list", 2).await;
        session.notify("notifications/cancelled", json!({ "requestId": list["id"] })).await;
        assert_eq!(mock.awaits("notifications/cancelled", 1).await.params()["requestId"], seen.body["id"]);
    });
    answer.is("nothing");
}

#[tokio::test]
async fn a_read_whose_contents_are_all_withheld_is_refused_and_not_empty() {
    let mock = Mock::start().await;
    mock.answers("resources/read", json!({ "contents": [{ "uri": "x://secret", "text": "canary" }] }));
    let policy = r#"rules: [{ id: r, allow: { resources: ["x://open"] }, to: anyone }]"#;
    let gateway = Setup::new(&mock).policy(policy).start().await;
    for client in gateway.both().await {
        assert!(
            !client
                .request("resources/read", json!({ "uri": "x://open" }))
                .await
                .is("FORBIDDEN")
                .text
                .contains("canary")
        );
    }
}
