//! Finding a request's member, which then serves it as its own endpoint would.

use super::{both_at_all, client_of_all, tool_names, two_members, with_own_resources};
use crate::support::questions::{ask_once, next_round};
use crate::support::tokens::{ISSUER, Signer};
use crate::support::*;

#[tokio::test]
async fn tools_have_their_members_prefix_or_their_new_name_and_no_other() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let rename = json!({ "endpoints": { "all": { "rename": { "other__read": "look" } } } });
    let gateway = two_members(&up, &other).config(rename).start().await;
    for client in both_at_all(&gateway).await {
        let names = ["up__read", "up__write", "up__plain", "look", "other__write", "other__plain"];
        assert_eq!(tool_names(&client).await, names);
        client.call("look", json!({})).await.is("ok");
        assert_eq!(other.last_call().params()["name"], "read");
        for unknown in ["other__read", "read", "none__read", "up_read", "all__up__read"] {
            client.call(unknown, json!({})).await.is("FORBIDDEN").with_status(403);
        }
    }
    assert_eq!([up.calls(), other.calls()], [0, 2]);
    assert_eq!(other.seen("tools/call")[0].header("mcp-name"), Some("read"));
    gateway.audited(json!({ "endpoint": "all", "upstream": "other", "name": "read", "outcome": "ok" })).await;
    gateway.audited(json!({ "endpoint": "all", "upstream": "", "name": "none__read", "outcome": "FORBIDDEN" })).await;
    assert_eq!(gateway.metric(&["toolgate_requests_total", "upstream=\"other\"", "tool=\"read\""]).await, 2.0);
}

#[tokio::test]
async fn one_key_is_one_write_at_both_endpoints_and_another_at_each_member() {
    for store in STORES {
        let (up, other) = (Mock::start().await, Mock::start().await);
        let gateway = two_members(&up, &other).store(store).start().await;
        let all = client_of_all(&gateway, "alice");
        all.call("up__write", json!({ "idempotencyKey": "k" })).await.is("ok");
        gateway.alice().write("k", json!({})).await.is("replayed");
        all.call("other__write", json!({ "idempotencyKey": "k" })).await.is("ok");
        assert_eq!([up.calls(), other.calls()], [1, 1]);
    }
}

#[tokio::test]
async fn a_uri_goes_to_the_only_member_that_allows_it() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    for (mock, name) in [(&up, "up"), (&other, "other")] {
        mock.answers("resources/read", json!({ "contents": [] }));
        let listed = ["up://1", "other://1"].map(|uri| json!({ "uri": uri, "name": name }));
        mock.answers("resources/list", json!({ "resources": listed }));
    }
    let gateway = with_own_resources(two_members(&up, &other)).start().await;
    for client in both_at_all(&gateway).await {
        let listed = client.request("resources/list", json!({})).await;
        let expected = json!([{ "uri": "up://1", "name": "up" }, { "uri": "other://1", "name": "other" }]);
        assert_eq!(listed.result()["resources"], expected);
        client.request("resources/read", json!({ "uri": "other://1" })).await.is("ok");
        client.request("resources/read", json!({ "uri": "none://1" })).await.is("FORBIDDEN");
        let ambiguous = client.request("resources/read", json!({ "uri": "both://1" })).await;
        assert_has(&ambiguous.is("FORBIDDEN").refusal()["message"], "up, other");
    }
    assert_eq!([up.seen("resources/read").len(), other.seen("resources/read").len()], [0, 2]);
}

#[tokio::test]
async fn prompts_and_completions_reach_their_member_under_its_own_names() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    other.answers("prompts/list", json!({ "prompts": [{ "name": "greet" }] }));
    other.answers("prompts/get", json!({ "messages": [] }));
    other.answers("completion/complete", json!({ "completion": { "values": [] } }));
    let gateway = with_own_resources(two_members(&up, &other)).start().await;
    for client in both_at_all(&gateway).await {
        assert_eq!(
            each(&client.request("prompts/list", json!({})).await.result()["prompts"], "name"),
            ["other__greet"]
        );
        client.request("prompts/get", json!({ "name": "other__greet" })).await.is("ok");
        assert_eq!(other.seen("prompts/get").pop().unwrap().params()["name"], "greet");
        let template = json!({ "type": "ref/resource", "uri": "other://docs/{id}" });
        let prompt = |name| json!({ "type": "ref/prompt", "name": name });
        for (reference, sent) in [(prompt("other__greet"), prompt("greet")), (template.clone(), template)] {
            client
                .request("completion/complete", json!({ "ref": reference, "argument": { "name": "id", "value": "" } }))
                .await
                .is("ok");
            assert_eq!(other.seen("completion/complete").pop().unwrap().params()["ref"], sent);
        }
    }
}

#[tokio::test]
async fn a_question_says_which_member_asks_whatever_generation_each_side_speaks() {
    for revision in [HANDSHAKE, STATELESS] {
        let (up, other) = (Mock::start().await, Mock::start().await);
        ask_once(other.speaks_only(revision), "tools/call", json!({ "content": [] }));
        let gateway = two_members(&up, &other).start().await;
        for client in both_at_all(&gateway).await {
            let dialogue = client.answering("accept", "tools/call", json!({ "name": "other__plain" })).await;
            dialogue.answer.is("ok");
            assert_eq!(dialogue.questions[0]["params"]["_meta"]["toolgate/upstream"], "other");
        }
    }
}

#[tokio::test]
async fn a_confirmation_does_not_follow_a_name_to_another_member() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let rules = "rules: [{ id: all, allow: { tools: ['*'] }, to: anyone }, { id: sure, confirm: { tools: [plain], with: user } }]";
    let rename = |rename| json!({ "endpoints": { "all": { "rename": rename } } });
    let gateway = two_members(&up, &other).policy(rules).config(rename(json!({ "up__plain": "act" }))).start().await;
    let (client, call) = (client_of_all(&gateway, "alice").interactive(), json!({ "name": "act" }));
    let asked = client.request("tools/call", call.clone()).await;
    let _ = gateway.setup.clone().config(rename(json!({ "up__plain": null, "other__plain": "act" })));
    gateway.reload().await;
    client.request("tools/call", next_round(&call, &asked, "accept")).await.is("-32602");
    assert_eq!([up.calls(), other.calls()], [0, 0]);
    client.answering("accept", "tools/call", call).await.answer.is("ok");
    assert_eq!([up.calls(), other.calls()], [0, 1]);
}

#[tokio::test]
async fn each_member_is_offered_only_its_own_client_features() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let gateway = two_members(&up, &other).upstream(json!({ "client_features": ["sampling"] })).start().await;
    client_of_all(&gateway, "alice").capable(json!({ "sampling": {}, "elicitation": {} })).initialize().await;
    let offered = [&up, &other].map(|mock| mock.seen("initialize")[0].params()["capabilities"].clone());
    assert_eq!(offered, [json!({ "sampling": {} }), json!({ "elicitation": {} })]);
}

#[tokio::test]
async fn calls_that_hang_at_one_member_take_no_places_from_another() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let gateway = two_members(&up, &other).config(json!({ "limits": { "calls_per_upstream": 1 } })).start().await;
    let client = client_of_all(&gateway, "alice");
    let meanwhile = async {
        up.awaits("tools/call", 1).await;
        client.call("up__read", json!({})).await.is("OVERLOADED");
        gateway.alice().call("read", json!({})).await.is("OVERLOADED");
        client.call("other__read", json!({})).await.is("ok");
        up.release();
    };
    tokio::join!(client.call("up__read", json!({ "hold": true })), meanwhile).0.is("ok");
}

#[tokio::test]
async fn the_endpoint_is_an_oauth_resource_of_its_own() {
    let (up, other, signer) = (Mock::start().await, Mock::start().await, Signer::new("EdDSA", "k"));
    let [of_all, of_up] = ["all", "up"].map(|name| format!("https://mcp.example.com/mcp/{name}"));
    let issuer = json!({ "issuer": ISSUER, "audiences": [of_all, of_up], "jwks_file": "jwks.json" });
    let config = json!({ "public_url": "https://mcp.example.com", "auth": { "jwt": [issuer] } });
    let gateway = two_members(&up, &other).trusting(&signer).config(config).start().await;
    for (audience, at_all, at_up) in [(&of_all, "ok", "UNAUTHENTICATED"), (&of_up, "UNAUTHENTICATED", "ok")] {
        let token = signer.token(json!({ "aud": audience }));
        client_of_all(&gateway, &token).call("up__read", json!({})).await.is(at_all);
        gateway.client(&token).call("read", json!({})).await.is(at_up);
    }
    let metadata =
        Client::new(&format!("{}/.well-known/oauth-protected-resource/mcp/all", gateway.base), "").verb("GET").await;
    assert_eq!(metadata.body["resource"], of_all);
}
