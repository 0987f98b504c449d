//! Arguments that a caller leaves out.

use crate::support::*;

async fn server() -> Mock {
    let mock = Mock::start().await;
    let options = json!({ "type": "object", "properties": { "depth": { "type": "integer", "default": 99 } } });
    let properties = json!({
        "dryRun": { "type": "boolean", "default": false },
        "env": { "enum": ["dev", "production"], "default": "production" },
        "limit": { "type": "integer", "default": 1000 },
        "options": options,
        "steps": { "type": "array", "items": options },
    });
    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } });
    mock.lists(json!([tool("read"), tool("write"), { "name": "plain", "inputSchema": { "type": "object" } }]));
    mock
}

fn constraining(properties: &str) -> String {
    format!("read: {{ effect: read, schema: {{ properties: {{ {properties} }} }} }}")
}

#[tokio::test]
async fn a_default_of_the_policy_is_checked_and_forwarded() {
    let mock = server().await;
    let policy = r#"
rules:
  - { id: all, allow: { tools: ["*"] }, to: anyone }
  - { id: dry, require: { tools: [read] }, when: args.dryRun }
tools:
  "*":
    effect: read
    schema:
      properties:
        dryRun: { const: true, default: true }
        steps: { items: { properties: { depth: { default: 1 } } } }
"#;
    let gateway = Setup::new(&mock).policy(policy).start().await;
    for client in gateway.both().await {
        client.call("read", json!({ "steps": [{}, { "depth": 2 }] })).await.is("ok");
        assert_eq!(mock.last_call().arguments(), &json!({ "steps": [{ "depth": 1 }, { "depth": 2 }], "dryRun": true }));
        client.call("read", json!({ "dryRun": false })).await.is("VALIDATION_ERROR");
        client.call("plain", json!({})).await.is("ok");
        assert_eq!(mock.last_call().arguments(), &json!({}), "this tool has no such argument");
    }
}

#[tokio::test]
async fn an_argument_cannot_be_left_out_if_the_servers_default_breaks_the_policy() {
    let mock = server().await;
    let shallow = "{ properties: { depth: { maximum: 3 } } }";
    for (properties, omitted, path, given) in [
        ("dryRun: { const: true }", json!({}), "/dryRun", json!({ "dryRun": true })),
        ("env: { enum: [dev] }", json!({}), "/env", json!({ "env": "dev" })),
        ("env: { not: { const: production } }", json!({}), "/env", json!({ "env": "dev" })),
        ("limit: { maximum: 10 }", json!({}), "/limit", json!({ "limit": 10 })),
        (&format!("options: {shallow}"), json!({}), "/options/depth", json!({ "options": { "depth": 3 } })),
        (&format!("steps: {{ items: {shallow} }}"), json!({ "steps": [{}] }), "/steps/0/depth", json!({ "steps": [] })),
    ] {
        let gateway = Setup::new(&mock).tool(&constraining(properties)).start().await;
        let before = mock.calls();
        let answer = gateway.alice().call("read", omitted).await;
        assert_eq!(each(&answer.is("VALIDATION_ERROR").refusal()["violations"], "path"), [path]);
        assert_eq!(mock.calls(), before);
        gateway.alice().call("read", given).await.is("ok");
    }
}

#[tokio::test]
async fn a_servers_default_is_held_to_constraints_on_several_arguments() {
    let mock = server().await;
    let production = "{ properties: { env: { const: production } }, required: [env] }";
    let deep = "{ properties: { options: { properties: { depth: { minimum: 50 } } } }, required: [options] }";
    for (schema, outcome) in [
        (
            "anyOf: [{ properties: { env: { const: dev } } }, { properties: { dryRun: { const: true } } }]",
            "VALIDATION_ERROR",
        ),
        (&format!("not: {production}"), "VALIDATION_ERROR"),
        (&format!("not: {deep}"), "VALIDATION_ERROR"),
        (&format!("if: {production}, then: false"), "VALIDATION_ERROR"),
        (&format!("if: {production}, then: {{ required: [steps] }}"), "VALIDATION_ERROR"),
        // These say what may be sent, and a default is not sent.
        ("not: { required: [env] }", "ok"),
        ("properties: { env: false, limit: { minimum: 1 } }, maxProperties: 0", "ok"),
    ] {
        let gateway =
            Setup::new(&mock).tool(&format!("read: {{ effect: read, schema: {{ {schema} }} }}")).start().await;
        assert_eq!(gateway.alice().call("read", json!({})).await.outcome(), outcome, "{schema}");
    }
}

#[tokio::test]
async fn the_model_is_shown_which_arguments_it_cannot_leave_out() {
    let mock = server().await;
    let properties = "env: { enum: [dev] }, limit: { maximum: 5000 }, dryRun: { const: true, default: true }";
    let gateway = Setup::new(&mock).tool(&constraining(properties)).start().await;
    let schema = gateway.alice().tools().await[0]["inputSchema"].clone();
    assert_eq!(schema["required"], json!(["env"]));
    assert_eq!(schema["properties"]["dryRun"]["default"], true);
    gateway.alice().call("read", json!({ "env": "dev" })).await.is("ok");
}

#[tokio::test]
async fn a_stored_write_is_replayed_after_the_policy_gains_a_default_or_a_bound() {
    for store in STORES {
        for idempotency in ["{}", "{ key: { from: [env, limit] } }"] {
            let mock = server().await;
            let settings = |schema| format!("write: {{ effect: write, idempotency: {idempotency}, schema: {schema} }}");
            let setup = Setup::new(&mock).store(store).tool(&settings("{}"));
            let gateway = setup.start().await;
            gateway.alice().write("k", json!({ "env": "dev" })).await.is("ok");
            for schema in ["{ properties: { limit: { default: 5 } } }", "{ properties: { limit: { maximum: 5 } } }"] {
                setup.clone().tool(&settings(schema));
                gateway.reload().await;
                gateway.alice().write("k", json!({ "env": "dev" })).await.is("replayed");
            }
            assert_eq!(mock.calls(), 1);
        }
    }
}
