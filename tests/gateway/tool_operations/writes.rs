//! Idempotency keys on a tool that both reads and writes.

use super::*;

const DERIVED: &str = "effect: write, idempotency: { key: { from: [id] } }";

async fn on_ticket(gateway: &Gateway, action: &str, id: u32) -> Answer {
    gateway.alice().call("tickets", json!({ "action": action, "id": id })).await
}

#[tokio::test]
async fn only_the_writes_need_a_key() {
    for store in STORES {
        let mock = server().await;
        let policy = format!("{ALLOW_ALL}{SETTINGS}  '*': {{ closed: true }}");
        let gateway = Setup::new(&mock).policy(&policy).store(store).start().await;
        let alice = gateway.alice();
        assert_has(act(&alice, "reply").await.is("VALIDATION_ERROR").refusal(), "idempotencyKey is required");
        for _ in 0..2 {
            write(&alice, "list", "k").await.is("ok");
            assert_eq!(*mock.last_call().arguments(), json!({ "action": "list" }));
        }
        write(&alice, "reply", "k").await.is("ok");
        write(&alice, "reply", "k").await.is("replayed");
        write(&alice, "close", "k").await.is("IDEMPOTENCY_CONFLICT");
        assert_eq!(mock.calls(), 3);
    }
}

#[tokio::test]
async fn a_derived_key_keeps_operations_apart() {
    for store in STORES {
        let mock = server().await;
        let setup = Setup::new(&mock).tool(&format!("tickets: {{ operation: action, {DERIVED} }}"));
        let gateway = setup.store(store).start().await;
        for outcome in ["ok", "replayed"] {
            on_ticket(&gateway, "reply", 1).await.is(outcome);
            on_ticket(&gateway, "close", 1).await.is(outcome);
        }
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn an_operations_own_ttl_keeps_the_key_that_its_tool_derives() {
    let mock = server().await;
    let tools =
        format!("tickets: {{ operation: action, {DERIVED} }}\n  tickets#reply: {{ idempotency: {{ ttl: 7d }} }}");
    let gateway = Setup::new(&mock).policy(&format!("{ALLOW_ALL}tools:\n  {tools}")).start().await;
    on_ticket(&gateway, "reply", 1).await.is("ok");
    on_ticket(&gateway, "reply", 1).await.is("replayed");
}

#[tokio::test]
async fn records_from_before_the_setting_are_found() {
    for store in STORES {
        let mock = server().await;
        let setup = Setup::new(&mock).tool("tickets: { effect: write }").store(store);
        let gateway = setup.start().await;
        let change_to = async |settings: &str| {
            setup.clone().tool(&format!("tickets: {{ {settings} }}"));
            gateway.reload().await;
        };
        write(&gateway.alice(), "reply", "k").await.is("ok");
        change_to("operation: action, effect: write").await;
        write(&gateway.alice(), "reply", "k").await.is("replayed");

        change_to(DERIVED).await;
        on_ticket(&gateway, "reply", 1).await.is("ok");
        let lost = json!({ "action": "reply", "id": 2, "hang_up": true });
        gateway.alice().call("tickets", lost.clone()).await.is("OUTCOME_UNKNOWN");
        change_to(&format!("operation: action, {DERIVED}")).await;
        on_ticket(&gateway, "reply", 1).await.is("replayed");
        on_ticket(&gateway, "close", 1).await.is("DUPLICATE_REQUEST");
        gateway.alice().call("tickets", lost).await.is("OUTCOME_UNKNOWN");
        assert_eq!(mock.calls(), 3);
        gateway.audited(json!({ "operation": "close", "outcome": "DUPLICATE_REQUEST" })).await;
    }
}
