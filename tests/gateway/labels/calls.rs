//! Labels in the running gateway.

use super::{POLICY, leak, read_both, setup};
use crate::support::shop::Shop;
use crate::support::tokens::Signer;
use crate::support::*;

#[tokio::test]
async fn what_a_caller_has_read_holds_on_every_upstream_and_replica_and_after_a_restart() {
    for store in STORES {
        let shop = Shop::start().await;
        let setup = setup(&shop).store(store);
        let mut gateway = setup.start().await;
        let alice = gateway.alice();
        alice.call("read_inbox", json!({})).await.is("ok");
        alice.call("read_file", json!({ "path": "public/logo" })).await.is("ok");
        assert_eq!(leak(&alice).await, "ok");
        assert!(shop.calls_of("list_contacts").is_empty());
        alice.call("read_file", json!({ "path": "salaries" })).await.is("ok");
        gateway.audited(json!({ "name": "read_file", "labels": ["private"] })).await;
        assert_eq!(gateway.metric(&["toolgate_labelled_calls_total", "\"private\""]).await, 1.0);

        if matches!(store, Store::Redis) {
            assert_eq!(leak(&setup.start().await.alice()).await, "FORBIDDEN");
        }
        gateway.kill();
        let gateway = setup.start().await;
        let elsewhere = gateway.alice().at(format!("{}/mcp/mail", gateway.base)).initialize().await;
        assert_has(elsewhere.tools().await, "send");
        assert_eq!(leak(&elsewhere).await, "FORBIDDEN");
        elsewhere.call("send", json!({ "to": "friend@example.com" })).await.is("ok");
        assert_eq!(leak(&gateway.client("bob")).await, "ok");
        assert_eq!(shop.calls_of("send").len(), 3);
        gateway.audited(json!({ "rule": "no-leak", "seen": ["untrusted", "outbound", "private"] })).await;
    }
}

#[tokio::test]
async fn a_label_is_stored_before_the_call_is_sent_and_before_a_replay() {
    let mock = Mock::start().await;
    let rest = "labels: [{ label: untrusted, tools: [write] }]";
    let rule = r#"  - { id: after, deny: { tools: [plain] }, when: '"untrusted" in seen' }"#;
    let policy = format!(
        "{rest}\ntools: {{ write: {{ effect: write }} }}\nrules:\n{rule}\n  - {{ id: all, allow: {{ tools: ['*'] }}, to: anyone }}"
    );
    let gateway = Setup::new(&mock).policy(&policy).start().await;
    let alice = gateway.alice();
    let meanwhile = async {
        mock.awaits("tools/call", 1).await;
        alice.call("plain", json!({})).await.is("FORBIDDEN");
        mock.release();
    };
    let (written, ()) = tokio::join!(alice.write("k", json!({ "hold": true })), meanwhile);
    written.is("ok");

    assert_eq!(gateway.setup.cli("callers clear alice").await.status, 0);
    alice.write("", json!({})).await.is("VALIDATION_ERROR");
    alice.call("plain", json!({})).await.is("ok");
    alice.write("k", json!({ "hold": true })).await.is("replayed");
    alice.call("plain", json!({})).await.is("FORBIDDEN");
}

#[tokio::test]
async fn a_calls_own_label_is_not_in_its_seen_in_any_of_its_rounds() {
    let mock = Mock::start().await;
    mock.speaks_only(STATELESS);
    questions::ask_once(&mock, "tools/call", json!({ "content": [] }));
    let rest = r#"labels: [{ label: untrusted, tools: [read] }]
tools: { read: { effect: read } }
rules:
  - { id: all, allow: { tools: [read] }, to: anyone }
  - { id: once, deny: { tools: [read] }, when: '"untrusted" in seen' }"#;
    let gateway = Setup::new(&mock).policy(rest).start().await;
    let clients = [gateway.alice().interactive(), gateway.client("bob").interactive().initialize().await];
    for client in clients {
        for outcome in ["ok", "FORBIDDEN"] {
            client
                .answering("accept", "tools/call", json!({ "name": "read", "arguments": {} }))
                .await
                .answer
                .is(outcome);
        }
    }
}

#[tokio::test]
async fn without_the_store_only_the_calls_that_need_the_list_are_refused() {
    let (shop, mut redis) = (Shop::start().await, Redis::start(""));
    let gateway = setup(&shop).redis(&redis).start().await;
    let alice = gateway.alice();
    alice.call("read_inbox", json!({})).await.is("ok");
    redis.kill();
    alice.call("read_inbox", json!({})).await.is("STORE_UNAVAILABLE");
    assert_eq!(leak(&alice).await, "STORE_UNAVAILABLE");
    alice.call("read_file", json!({ "path": "public/logo" })).await.is("ok");
    assert_eq!(shop.mock.calls(), 2);
}

#[tokio::test]
async fn a_repeated_label_takes_one_read_of_redis_and_no_change_of_the_embedded_file() {
    let (shop, redis) = (Shop::start().await, Redis::start(""));
    let repeat = async |client: &Client| {
        for _ in 0..20 {
            client.call("read_inbox", json!({})).await.is("ok");
            assert_eq!(leak(client).await, "ok");
        }
    };
    let shared = setup(&shop).redis(&redis).start().await;
    repeat(&shared.alice()).await;
    let mut monitor = redis.connection();
    monitor.send_packed_command(&redis::cmd("MONITOR").get_packed_command()).unwrap();
    monitor.recv_response().unwrap();
    repeat(&shared.alice()).await;
    redis.ask("ECHO the-end");
    let lines = std::iter::repeat_with(|| format!("{:?}", monitor.recv_response().unwrap()));
    let commands =
        Vec::from_iter(lines.take_while(|it| !it.contains("the-end")).filter(|it| it.contains("document:label")));
    assert!(commands.len() == 40 && commands.iter().all(|command| command.contains("HMGET")), "{commands:?}");

    let embedded = setup(&shop).start().await;
    repeat(&embedded.alice()).await;
    let before = embedded.setup.cli("callers labels alice --json").await.json();
    repeat(&embedded.alice()).await;
    assert_eq!(embedded.setup.cli("callers labels alice --json").await.json(), before);
}

#[tokio::test]
async fn a_label_lasts_for_its_ttl_after_its_last_use() {
    let shop = Shop::start().await;
    let gateway = setup(&shop).config(json!({ "labels": { "ttl": "3s" } })).start().await;
    let alice = gateway.alice();
    for _ in 0..5 {
        read_both(&alice).await;
        sleep(800).await;
        assert_eq!(leak(&alice).await, "FORBIDDEN");
    }
    eventually("the labels to expire", async || leak(&alice).await == "ok").await;
}

#[tokio::test]
async fn by_gives_each_run_its_own_list_and_refuses_a_caller_without_a_value() {
    let (shop, signer) = (Shop::start().await, Signer::new("ES256", "k"));
    let gateway =
        setup(&shop).trusting(&signer).config(json!({ "labels": { "by": "caller.claims.run" } })).start().await;
    let agent = |claims: Value| gateway.client(&signer.token(claims));
    let runs = ["1", "2"].map(|run| agent(json!({ "sub": "agent", "run": run })));
    read_both(&runs[0]).await;
    assert_eq!([leak(&runs[0]).await, leak(&runs[1]).await], ["FORBIDDEN", "ok"]);
    assert_eq!(leak(&agent(json!({ "sub": "other", "run": "1" }))).await, "ok");
    let calls = shop.mock.calls();
    for without in [agent(json!({ "sub": "agent" })), agent(json!({ "sub": "agent", "run": "" }))] {
        assert_has(&without.call("read_inbox", json!({})).await.is("FORBIDDEN").refusal()["message"], "`labels.by`");
    }
    assert_eq!(shop.mock.calls(), calls);

    read_both(&runs[1]).await;
    assert_has(gateway.setup.cli("callers clear agent").await.out, "private, untrusted");
    assert_eq!([leak(&runs[0]).await, leak(&runs[1]).await], ["ok", "ok"]);
}

#[tokio::test]
async fn resources_and_prompts_have_labels_and_stay_listed_and_no_subscription_carries_data_out() {
    let mock = Mock::start().await;
    mock.answers("resources/list", json!({ "resources": [{ "uri": "web://page", "name": "page" }] }));
    mock.answers("prompts/get", json!({ "messages": [] }));
    mock.on("resources/read", |seen| {
        seen.result(json!({ "contents": [{ "uri": seen.params()["uri"], "text": "x" }] }))
    });
    let policy = r#"
labels:
  - { label: private, prompts: [notes] }
  - { label: 'a "quoted" name', prompts: [notes] }
  - { label: outbound, resources: ["web://*"] }
rules:
  - { id: all, allow: { resources: ["*"], prompts: ["*"] }, to: anyone }
  - { id: ask, confirm: { resources: ["web://*"], with: user }, when: '"private" in seen' }
  - { id: stop, deny: { resources: ["web://page"] }, when: '"private" in seen' }"#;
    let gateway = Setup::new(&mock).policy(policy).start().await;
    let alice = gateway.alice().initialize().await;
    let outcome = async |method, uri: &str| alice.request(method, json!({ "uri": uri })).await.outcome();
    assert_eq!(
        [outcome("resources/read", "web://page").await, outcome("resources/subscribe", "web://a").await],
        ["ok"; 2]
    );

    alice.request("prompts/get", json!({ "name": "notes" })).await.is("ok");
    assert_eq!(outcome("resources/read", "web://page").await, "FORBIDDEN");
    assert_eq!(outcome("resources/read", "web://other").await, "CONFIRMATION_REQUIRED");
    assert_eq!(outcome("resources/subscribe", "web://secret").await, "FORBIDDEN");
    assert_has(alice.request("resources/list", json!({})).await.result(), "web://page");
    assert_eq!((mock.seen("resources/read").len(), mock.seen("resources/subscribe").len()), (1, 1));
    assert_has(gateway.admin("/metrics").await.text, r#"label="a \"quoted\" name""#);
}

#[tokio::test]
async fn a_label_whose_condition_cannot_be_evaluated_applies() {
    let shop = Shop::start().await;
    let policy = POLICY.replace("!args.path.startsWith(\"public\")", "caller.claims.absent");
    let gateway = setup(&shop).policy(&policy).start().await;
    read_both(&gateway.alice()).await;
    assert_eq!(leak(&gateway.alice()).await, "FORBIDDEN");
}
