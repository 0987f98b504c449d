//! The console's Unknown writes, Servers and Access, through the API and as HTML.

use crate::support::console::console_key;
use crate::support::*;

const MARKUP: &str = "<img src=x>\u{202e}";
const MARKUP_AS_TEXT: &str = "&#60;img src=x&#62;";

#[tokio::test]
async fn an_operator_settles_a_write_under_their_own_name() {
    for store in STORES {
        let mock = Mock::start().await;
        let secrets = json!({ "secrets": { "s": { "env": "S" } } });
        let gateway = Setup::new(&mock).console().config(secrets).env("S", "canary-value").store(store).start().await;
        let write = async || gateway.alice().write("k", json!({ "hang_up": true })).await;
        let request_id = write().await.is("OUTCOME_UNKNOWN").refusal()["requestId"].as_str().unwrap().to_owned();
        gateway.alice().write("another", json!({})).await.is("ok");
        let api = gateway.api("operator");
        let listed = api.get("/writes").await.body["writes"].clone();
        assert_eq!(each(&listed, "subject"), ["alice"]);
        assert_eq!(api.get(&format!("/writes/{request_id}")).await.body["id"], listed[0]["id"]);

        let resolve = format!("/writes/{}/resolve", listed[0]["id"].as_str().unwrap());
        gateway.api("auditor").post(&resolve, json!({ "resolution": "done" })).await.with_status(403);
        for refused in [json!({ "resolution": "not_run" }), json!({ "resolution": "done", "owner": "another" })] {
            api.post(&resolve, refused).await.with_status(409);
        }
        write().await.is("OUTCOME_UNKNOWN");
        let settle = json!({ "resolution": "done", "owner": listed[0]["owner"], "note": "seen with canary-value" });
        api.post(&resolve, settle.clone()).await.with_status(200);
        api.post(&resolve, settle).await.with_status(409);
        write().await.is("ALREADY_DONE");
        let line =
            gateway.audited(json!({ "method": "writes/resolve", "issuer": "api-key", "subject": "operator" })).await;
        assert_eq!((&line["note"], mock.calls()), (&json!("seen with [REDACTED]"), 2));
    }
}

#[tokio::test]
async fn writes_come_in_pages_and_their_callers_names_stay_text() {
    let mock = Mock::start().await;
    let mut key = console_key("odd", "support");
    key["subject"] = json!(MARKUP);
    let gateway = Setup::new(&mock).console().config(json!({ "auth": { "api_keys": [key] } })).start().await;
    for number in 0..101 {
        gateway.client("odd").write(&format!("k{number}"), json!({})).await.is("ok");
    }
    let api = gateway.api("operator");
    let first = api.get("/writes?state=done").await.body;
    let second = api.get(&format!("/writes?state=done&after={}", first["next"].as_str().unwrap())).await.body;
    let ids =
        std::collections::BTreeSet::from_iter([&first, &second].into_iter().flat_map(|it| each(&it["writes"], "id")));
    assert_eq!((ids.len(), each(&second["writes"], "id").len(), &second["next"]), (101, 1, &Value::Null));

    gateway.client("odd").write("lost", json!({ "hang_up": true })).await.is("OUTCOME_UNKNOWN");
    let page = gateway.signed_in("operator").await.get("/console/writes").await.text;
    assert!(page.contains(MARKUP_AS_TEXT) && page.contains(">U+202E<") && !page.contains('\u{202e}'), "{page}");
}

#[tokio::test]
async fn servers_show_breakers_and_what_a_pin_withholds_but_no_address_with_a_secret() {
    let mock = Mock::start().await;
    let tool =
        |name: &str, text: &str| json!({ "name": name, "description": text, "inputSchema": { "type": "object" } });
    mock.lists(json!([tool("read", "Reads."), tool("write", "Writes.")]));
    let setup =
        Setup::of(json!({ "url": format!("{}?token=canary", mock.url), "breaker": { "failures": 1 } })).console();
    assert_eq!(setup.cli("pin").await.status, 0);
    let down = json!({ "url": format!("http://127.0.0.1:{}", free_port()), "breaker": { "failures": 1 } });
    let gateway = setup.config(json!({ "upstreams": { "down": down } })).start().await;
    mock.lists(json!([tool("read", "Reads."), tool("write", MARKUP), tool("zebra", &"long ".repeat(5000))]));
    gateway.alice().call("read", json!({ "status": 500 })).await;
    gateway.alice().at(format!("{}/mcp/down", gateway.base)).call("read", json!({})).await;

    gateway.api("manager").get("/upstreams").await.with_status(403);
    let answer = gateway.api("auditor").get("/upstreams").await;
    let [up, down] = [0, 1].map(|index| &answer.body["upstreams"][index]);
    assert_eq!(
        (&up["unreachable"], &down["unreachable"], &up["pinnedTools"]),
        (&json!(false), &json!(true), &json!(2))
    );
    assert_eq!(up["failingTools"], json!([{ "name": "read", "breakerOpen": true }]));
    let withheld = &up["withheldTools"];
    assert_eq!(each(withheld, "change"), ["changed", "new"]);
    assert_eq!((&withheld[0]["diffCut"], &withheld[1]["diffCut"]), (&json!(false), &json!(true)));
    assert_has(&withheld[0]["diff"], r#""-  Writes.","+  <img src=x>\\u202e""#);
    let page = gateway.signed_in("auditor").await.get("/console/servers").await.text;
    for part in [MARKUP_AS_TEXT, ">U+202E<", "The difference is longer than this.", "Unreachable"] {
        assert_has(&page, part);
    }
    assert!(!page.contains("canary") && !answer.text.contains("canary"));
}

#[tokio::test]
async fn access_is_that_of_the_policy_in_force_and_agrees_with_the_gateway() {
    let mock = Mock::start().await;
    mock.declares(&["amount"]);
    let policy = "
rules:
  - { id: support, allow: { tools: [read] }, to: { roles: [support] } }
  - { id: small, require: { tools: [read] }, when: args.amount < 10 }
";
    let gateway = Setup::new(&mock).console().policy(policy).start().await;
    gateway.setup.write("policies/up.yaml", "not: a policy");
    gateway.reload().await;
    let api = gateway.api("auditor");
    assert_eq!(api.get("/upstreams").await.body["replica"]["configStale"], true);
    let grant = &api.get("/access").await.body["upstreams"][0]["grants"][0];
    assert_eq!((&grant["who"], &grant["conditions"]), (&json!("role support"), &json!(["only if args.amount < 10"])));

    for (key, role, amount, outcome, rule) in [
        ("alice", "support", 5, "allow", json!("support")),
        ("alice", "support", 50, "FORBIDDEN", json!("small")),
        ("rita", "reporting", 5, "FORBIDDEN", Value::Null),
    ] {
        let arguments = json!({ "amount": amount });
        let call = json!({ "upstream": "up", "name": "read", "arguments": arguments, "caller": { "roles": [role] } });
        let verdict = api.post("/access/try", call).await.body;
        assert_eq!((&verdict["outcome"], &verdict["rule"]), (&json!(outcome), &rule));
        gateway.client(key).call("read", arguments).await.is(&outcome.replace("allow", "ok"));
    }
    assert_eq!(mock.calls(), 1);
    api.post("/access/try", json!({ "upstream": "other", "name": "read" })).await.with_status(404);
    api.post("/access/try", json!({ "upstream": "up", "name": "read", "arguments": [] })).await.with_status(400);
    gateway.api("manager").post("/access/try", json!({ "upstream": "up", "name": "read" })).await.with_status(403);

    let fields = [("upstream", "up"), ("name", "\"><img src=x>"), ("arguments", "</textarea><img src=x>")];
    let page = gateway.signed_in("auditor").await.submit("/console/access/try", &fields).await;
    assert!(!page.with_status(400).text.contains("<img src=x>") && page.text.contains(MARKUP_AS_TEXT));
}

#[tokio::test]
async fn a_server_is_free_of_known_problems_only_once_it_has_answered() {
    let mock = Mock::start().await;
    let down = json!({ "upstreams": { "down": { "url": format!("http://127.0.0.1:{}", free_port()) } } });
    let gateway = Setup::new(&mock).console().config(down).start().await;
    let browser = gateway.signed_in("auditor").await;
    let badges = async || {
        let page = browser.get("/console/servers").await.text;
        ["Not contacted yet", "No known problem"].map(|badge| page.matches(badge).count())
    };
    assert_eq!(badges().await, [2, 0]);
    gateway.alice().call("read", json!({})).await.is("ok");
    assert_eq!(badges().await, [1, 1]);
    gateway.alice().at(format!("{}/mcp/down", gateway.base)).call("read", json!({})).await;
    assert_eq!(badges().await, [0, 1]);
}
