//! Which calls share a request, what is stored of them, and how many there may be.

use futures_util::future::join_all;
use redis::Commands;

use super::*;
use crate::support::tokens::Signer;

#[tokio::test]
async fn an_approval_is_for_one_caller_tool_definition_and_set_of_arguments() {
    let mock = Mock::start().await;
    let setup = setup(&mock).store(Store::Redis);
    let gateway = setup.start().await;
    let arguments = json!({ "amount": 5, "to": { "a": 1, "b": 2 } });
    let id = pending(&gateway.alice().call("plain", arguments.clone()).await);
    approve(&gateway, &id).await;
    for other in [json!({ "amount": "5", "to": { "a": 1, "b": 2 } }), json!({ "amount": 5, "to": { "a": 1 } })] {
        assert_ne!(pending(&gateway.alice().call("plain", other).await), id);
    }
    assert_ne!(pending(&gateway.alice().write("k", arguments.clone()).await), id);
    assert_ne!(pending(&gateway.client("bob").call("plain", arguments.clone()).await), id);
    mock.lists(json!([{ "name": "plain", "description": "Changed.", "inputSchema": { "type": "object" } }]));
    assert_ne!(pending(&setup.start().await.alice().call("plain", arguments).await), id);
    assert_eq!(mock.calls(), 0);
    gateway.alice().call("plain", json!({ "to": { "b": 2, "a": 1 }, "amount": 5 })).await.is("ok");
}

#[tokio::test]
async fn the_claims_that_go_upstream_count_and_the_values_of_secrets_do_not() {
    let mock = Mock::start().await;
    let signer = Signer::new("ES256", "k");
    let headers = json!({ "X-Tenant": "${caller.claims.tenant}", "X-Token": "${secrets.token}" });
    let setup = setup(&mock).trusting(&signer).upstream(json!({ "headers": headers }));
    let setup = setup.config(json!({ "secrets": { "token": { "file": "token" } } }));
    setup.write("token", "the-first-token");
    let gateway = setup.start().await;
    let call = async |claims: Value| gateway.client(&signer.token(claims)).call("plain", amount(1)).await;
    let id = pending(&call(json!({ "tenant": "acme" })).await);
    assert_eq!(request(&gateway, &id).await["addedByGateway"], json!({ "caller.claims.tenant": "acme" }));
    approve(&gateway, &id).await;
    assert_ne!(pending(&call(json!({ "tenant": "globex" })).await), id);
    setup.write("token", "the-second-token");
    gateway.reload().await;
    call(json!({ "tenant": "acme", "unrelated": true })).await.is("ok");
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn a_servers_own_argument_is_part_of_the_call_even_if_it_is_the_key_or_the_flag() {
    let mock = Mock::start().await;
    let properties =
        json!({ "order": { "type": "string" }, "confirm": { "type": "boolean" }, "tenant": {}, "pin": {} });
    mock.lists(json!([{ "name": "write", "inputSchema": { "type": "object", "properties": properties } }]));
    let rules =
        format!("{RULE}\n  - {{ id: flag, confirm: {{ tools: [write], with: flag }}, to: {{ subjects: [bob] }} }}");
    let settings = r#"effect: write, idempotency: { argument: order },
        inject: { tenant: "${caller.claims.tenant}", pin: "${secrets.pin}" }"#;
    let setup = setup(&mock).env("PIN", "a-long-pin").config(json!({ "secrets": { "pin": { "env": "PIN" } } }));
    let gateway = setup.policy(&policy_with(&rules).replace("effect: write", settings)).start().await;
    let call = async |order: &str, confirm: bool| {
        gateway.alice().call("write", json!({ "order": order, "confirm": confirm })).await
    };
    let id = pending(&call("A", false).await);
    let shown = request(&gateway, &id).await;
    assert_eq!(shown["arguments"], json!({ "order": "A", "confirm": false }));
    assert_eq!(
        shown["addedByGateway"],
        json!({ "tenant": "acme", "pin": "[REDACTED]", "caller.claims.tenant": "acme" })
    );
    assert_has(gateway.signed_in("manager").await.get(&format!("/console/approvals/{id}")).await.text, "acme");
    approve(&gateway, &id).await;
    for (order, confirm) in [("B", false), ("A", true)] {
        assert_ne!(pending(&call(order, confirm).await), id);
    }
    assert_eq!(mock.calls(), 0);
    call("A", false).await.is("ok");
}

#[tokio::test]
async fn arguments_are_encrypted_shown_without_secrets_and_deleted_with_the_request() {
    let mock = Mock::start().await;
    let redis = Redis::start("");
    let rule = "\n  - { id: brief, approve: { tools: [plain], by: { roles: [manager] }, expires: 5s } }";
    let setup = setup(&mock).redis(&redis).policy(&policy_with(rule)).env("TOKEN", "a-secret-token");
    let gateway = setup.config(json!({ "secrets": { "token": { "env": "TOKEN" } } })).start().await;
    let arguments = json!({ "text": "confidential, with a-secret-token" });
    let id = pending(&gateway.alice().call("plain", arguments.clone()).await);
    assert_eq!(request(&gateway, &id).await["arguments"], json!({ "text": "confidential, with [REDACTED]" }));
    let keys = || redis.connection().keys::<_, Vec<String>>("*:document:approval*").unwrap();
    assert_eq!(keys().len(), 3);
    for key in keys() {
        assert!(!redis.connection().hget::<_, _, String>(key, "content").unwrap().contains("confidential"));
    }

    approve(&gateway, &id).await;
    eventually("the request has expired", async || keys().is_empty()).await;
    decide(&gateway, "manager", "revoke", &id).await.with_status(404);
    assert_ne!(pending(&gateway.alice().call("plain", arguments).await), id);
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_greedy_caller_gets_twenty_pending_requests_and_others_still_get_theirs() {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = setup(&mock).store(store).start().await;
        let alice = gateway.alice();
        let answers = join_all((0..40).map(|index| alice.call("plain", amount(index)))).await;
        let (waiting, refused): (Vec<_>, Vec<_>) =
            (0..).zip(&answers).partition(|(_, it)| it.outcome() == "APPROVAL_PENDING");
        assert_eq!(waiting.len(), 20);
        assert!(refused.iter().all(|(_, answer)| answer.outcome() == "QUOTA_EXCEEDED"));
        let (index, first) = waiting[0];
        assert_eq!(pending(&alice.call("plain", amount(index)).await), pending(first));
        pending(&gateway.client("bob").call("plain", amount(0)).await);
        assert_eq!(pending_ids(&gateway, "manager").await.len(), 21);

        decide(&gateway, "manager", "deny", &pending(first)).await.with_status(200);
        pending(&alice.call("plain", amount(refused[0].0)).await);
        alice.call("plain", amount(99)).await.is("QUOTA_EXCEEDED");
        assert_eq!(mock.calls(), 0);
    }
}

#[tokio::test]
async fn arguments_of_over_256_kib_cannot_be_put_up_for_approval() {
    let mock = Mock::start().await;
    let gateway = setup(&mock).start().await;
    let of_size = |bytes: usize| json!({ "a": "x".repeat(bytes - r#"{"a":""}"#.len()) });
    assert_has(gateway.alice().call("plain", of_size((256 << 10) + 1)).await.is("VALIDATION_ERROR").said(), "256 KiB");
    let id = pending(&gateway.alice().call("plain", of_size(256 << 10)).await);
    assert_eq!(request(&gateway, &id).await["arguments"], of_size(256 << 10));
    assert_eq!(mock.calls(), 0);
}
