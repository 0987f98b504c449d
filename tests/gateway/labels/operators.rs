//! Showing and clearing a caller's labels, with the command line and in the console.

use super::{POLICY, leak, read_both, setup};
use crate::support::console::console_key;
use crate::support::shop::Shop;
use crate::support::*;

#[tokio::test]
async fn a_person_clears_a_list_with_effect_at_once() {
    for store in STORES {
        let shop = Shop::start().await;
        let gateway = setup(&shop).store(store).start().await;
        let (alice, bob) = (gateway.alice(), gateway.client("bob"));
        tokio::join!(read_both(&alice), read_both(&bob));
        let inbox = gateway.audited(json!({ "subject": "alice", "name": "read_inbox" })).await;
        let labels = gateway.setup.cli("callers labels alice --json").await.json();
        assert_eq!(
            [each(&labels, "label"), each(&labels, "name")],
            [["untrusted", "private"], ["read_inbox", "read_file"]]
        );
        assert_eq!(labels[0]["request_id"], inbox["request_id"]);

        assert_has(gateway.setup.cli("callers clear alice --issuer corp").await.err, "no issuer");
        assert_has(gateway.setup.cli("callers clear Alice").await.out, "Nothing to clear");
        assert_eq!(leak(&alice).await, "FORBIDDEN");
        assert_eq!(gateway.setup.cli("callers clear alice --issuer api-key --note reset").await.status, 0);
        assert_eq!([leak(&alice).await, leak(&bob).await], ["ok", "FORBIDDEN"]);
        gateway.audited(json!({ "method": "callers/clear", "name": "alice", "note": "reset" })).await;

        read_both(&alice).await;
        assert_eq!(leak(&alice).await, "FORBIDDEN");
    }
}

#[tokio::test]
async fn the_console_shows_which_call_set_each_label_and_only_another_operator_clears_it() {
    let shop = Shop::start().await;
    let policy = POLICY.replace("deny: { tools: [send] }", "approve: { tools: [send], by: { roles: [manager] } }");
    let mut setup = setup(&shop).console().policy(&policy);
    setup.config["auth"]["api_keys"][0]["owner"] = "owner".into();
    setup.config["console"]["api_keys"].as_array_mut().unwrap().push(console_key("owner", "platform"));
    let gateway = setup.config(json!({ "approvals": { "hold": "0s" } })).start().await;
    read_both(&gateway.alice()).await;
    let pending = gateway.alice().call("send", json!({ "to": "stranger@example.com" })).await;
    let path = format!("/approvals/{}", pending.is("APPROVAL_PENDING").refusal()["approvalId"].as_str().unwrap());
    assert_eq!(each(&gateway.api("manager").get(&path).await.body["labels"], "name"), ["read_inbox", "read_file"]);
    let listed = gateway.api("operator").get("/callers/labels?subject=alice").await;
    assert_eq!(each(&listed.body["lists"][0]["labels"], "label"), ["untrusted", "private"]);

    for person in ["auditor", "owner"] {
        gateway.api(person).post("/callers/clear", json!({ "subject": "alice" })).await.with_status(403);
    }
    assert_eq!(leak(&gateway.alice()).await, "APPROVAL_PENDING");
    let cleared = gateway.api("operator").post("/callers/clear", json!({ "subject": "alice" })).await;
    assert_eq!(cleared.body["cleared"], json!(["private", "untrusted"]));
    assert_eq!(leak(&gateway.alice()).await, "ok");
    gateway.audited(json!({ "method": "callers/clear", "subject": "operator", "name": "alice" })).await;
}
