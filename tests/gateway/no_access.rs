//! A caller whom no rule allows anything is answered by the gateway, and never reaches the upstream.

use crate::support::stdio::WatchedServer;
use crate::support::*;

// Each of these policies allows Alice everything and Rita nothing.
const NO_ALLOW: &str = r#"
rules:
  - { id: all, allow: { tools: ["*"], resources: ["*"], prompts: ["*"] }, to: { roles: [support] } }
"#;
const FALSE_CONDITION: &str = r#"
rules:
  - { id: all, allow: { tools: ["*"], resources: ["*"], prompts: ["*"] }, to: anyone, when: 'caller.subject != "rita"' }
"#;
const BLANKET_DENY: &str = r#"
rules:
  - { id: all, allow: { tools: ["*"], resources: ["*"], prompts: ["*"] }, to: anyone }
  - { id: none, deny: { tools: ["*"], resources: ["*"], prompts: ["*"] }, to: { roles: [reporting] } }
"#;

const INSTRUCTIONS: &str = "Orders are in the table prod.orders.";

async fn server_with_instructions() -> Mock {
    let mock = Mock::start().await;
    let mut hello = json!({
        "capabilities": { "tools": {}, "resources": {}, "prompts": {}, "logging": {} },
        "serverInfo": { "name": "mock", "version": "1" },
        "instructions": INSTRUCTIONS,
    });
    hello["protocolVersion"] = HANDSHAKE.into();
    hello["supportedVersions"] = json!([STATELESS]);
    mock.answers("initialize", hello.clone()).answers("server/discover", hello);
    mock
}

/// The results of `server/discover` and of `initialize`.
async fn handshakes(client: &Client) -> [Value; 2] {
    let discovered = client.request("server/discover", json!({})).await;
    let initialized = client.speaking(HANDSHAKE).offer().await;
    [discovered.result().clone(), initialized.result().clone()]
}

/// Uses every method that a client uses to connect and look around, and asserts that it finds nothing.
async fn assert_server_looks_empty(client: &Client) {
    let [discovered, initialized] = handshakes(client).await;
    assert_eq!(discovered["supportedVersions"], json!([STATELESS]));
    assert_eq!(initialized["protocolVersion"], HANDSHAKE);
    assert!(initialized["serverInfo"]["name"].is_string() && initialized["serverInfo"]["version"].is_string());
    for hello in [discovered, initialized] {
        assert_eq!(hello.get("instructions"), None);
        // A client has to know that a reload can give it tools.
        assert_eq!(hello["capabilities"]["tools"]["listChanged"], true);
    }

    let session = client.initialize().await;
    for client in [client, &session] {
        for (method, list) in [
            ("tools/list", "tools"),
            ("prompts/list", "prompts"),
            ("resources/list", "resources"),
            ("resources/templates/list", "resourceTemplates"),
        ] {
            assert_eq!(client.request(method, json!({})).await.result()[list], json!([]), "{method}");
        }
        client.call("read", json!({})).await.is("FORBIDDEN");
        client.request("prompts/get", json!({ "name": "greet" })).await.is("FORBIDDEN");
        client.request("resources/read", json!({ "uri": "x://a" })).await.is("FORBIDDEN");
    }

    let mut subscription = client.listen(&["x://a"]).await;
    assert_eq!(subscription.next().await.unwrap()["method"], "notifications/subscriptions/acknowledged");

    let stream = session.listen(&[]).await;
    assert_eq!(stream.status(), 200);
    session.request("ping", json!({})).await.is("ok");
    session.request("logging/setLevel", json!({ "level": "debug" })).await.is("ok");
    session.verb("DELETE").await.with_status(200);
    stream.end().await;
    session.request("ping", json!({})).await.with_status(404);
}

async fn assert_rita_does_not_reach_the_server(policy: &str) {
    let mock = server_with_instructions().await;
    let gateway = Setup::new(&mock).policy(policy).start().await;
    assert_server_looks_empty(&gateway.client("rita")).await;
    assert_eq!(Vec::from_iter(mock.seen("").into_iter().map(|seen| seen.method)), [""; 0]);

    // What the gateway has cached for another caller is not shown to her either.
    for hello in handshakes(&gateway.alice()).await {
        assert_eq!(hello["instructions"], INSTRUCTIONS);
    }
    gateway.alice().tools().await;
    let seen = mock.seen("").len();
    assert_server_looks_empty(&gateway.client("rita")).await;
    assert_eq!(mock.seen("").len(), seen);
}

#[tokio::test]
async fn a_caller_without_an_allow_does_not_reach_the_server() {
    assert_rita_does_not_reach_the_server(NO_ALLOW).await;
}

#[tokio::test]
async fn a_caller_for_whom_the_condition_of_each_allow_is_false_does_not_reach_the_server() {
    assert_rita_does_not_reach_the_server(FALSE_CONDITION).await;
}

#[tokio::test]
async fn a_caller_who_is_denied_everything_does_not_reach_the_server() {
    assert_rita_does_not_reach_the_server(BLANKET_DENY).await;
}

#[tokio::test]
async fn a_caller_without_access_starts_no_process() {
    for policy in [NO_ALLOW, FALSE_CONDITION, BLANKET_DENY] {
        let server = WatchedServer::new();
        let gateway = server.setup.clone().upstream(json!({ "max_processes": 1 })).policy(policy).start().await;
        let rita = gateway.client("rita");
        let _open_stream = rita.initialize().await.listen(&[]).await;
        assert_eq!(server.starts(), 0);
        assert_server_looks_empty(&rita).await;

        gateway.alice().call("read", json!({})).await.is("ok");
        assert_eq!(server.starts(), 1);
    }
}

#[tokio::test]
async fn a_tool_that_a_reload_grants_can_be_listed_and_called_in_the_same_session() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).policy(NO_ALLOW);
    let gateway = setup.start().await;
    let clients = [gateway.client("rita"), gateway.client("rita").initialize().await];
    let streams = [clients[0].listen(&[]).await, clients[1].listen(&[]).await];
    for client in &clients {
        assert_eq!(client.tools().await, json!([]));
    }
    assert_eq!(mock.seen("").len(), 0);

    setup.policy(&format!("{NO_ALLOW}  - {{ id: read, allow: {{ tools: [read] }}, to: {{ roles: [reporting] }} }}"));
    gateway.reload().await;
    for (client, mut stream) in clients.iter().zip(streams) {
        stream.next_of("notifications/tools/list_changed").await;
        assert_eq!(each(&client.tools().await, "name"), ["read"]);
        client.call("read", json!({})).await.is("ok");
    }
    assert_eq!(mock.calls(), 2);
    assert!(mock.last_call().header("mcp-session-id").is_some(), "the server was called without a handshake");
}

#[tokio::test]
async fn a_caller_who_may_be_allowed_anything_at_all_reaches_the_server() {
    let mock = server_with_instructions().await;
    for rules in [
        "{ id: a, allow: { prompts: [greet] }, to: anyone }",
        "{ id: a, allow: { resources: ['x://help/*'] }, to: anyone }",
        "{ id: a, allow: { tools: [read] }, to: anyone, when: args.n < 5 }",
        "{ id: a, allow: { tools: ['*'] }, to: anyone, when: 'tool.startsWith(\"re\")' }",
        "{ id: a, allow: { tools: ['*'] }, to: anyone }, { id: d, deny: { tools: ['*'], except: [read] } }",
        "{ id: a, allow: { tools: ['*'] }, to: anyone }, { id: d, deny: { tools: ['*'] }, when: args.n > 5 }",
        "{ id: a, allow: { tools: ['*'] }, to: anyone }, { id: d, deny: { tools: ['*'] }, mode: monitor }",
        "{ id: a, allow: { tools: ['*'], prompts: ['*'] }, to: anyone }, { id: d, deny: { tools: ['*'] } }",
    ] {
        let gateway = Setup::new(&mock).policy(&format!("rules: [{rules}]")).start().await;
        for hello in handshakes(&gateway.client("rita")).await {
            assert_eq!(hello["instructions"], INSTRUCTIONS, "{rules}");
        }
    }
}
