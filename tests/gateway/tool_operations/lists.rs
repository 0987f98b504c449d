//! What a caller is shown of a tool with operations.

use super::*;

const OF_SUPPORT: [&str; 4] = ["list", "get_one", "get_list", "reply"];
const HIDDEN: [&str; 2] = ["close", "delete"];

/// Each operation requires `id`, whose schema all but the first variant take from the first.
fn variant(operation: &str, id: Value) -> Value {
    let properties = json!({ "action": { "const": operation }, "id": id });
    json!({ "type": "object", "properties": properties, "required": ["action", "id"], "additionalProperties": false })
}

/// The ways in which schema generators list the same operations.
fn shapes() -> Vec<Value> {
    let defining = |mut schema: Value, definitions: Value| {
        schema["$defs"] = definitions;
        schema
    };
    let constants = OPERATIONS.map(|it| json!({ "const": it, "description": format!("Does {it}.") }));
    let integer = json!({ "type": "integer" });
    let mut conditional = schema_with(json!({ "enum": OPERATIONS, "default": "delete", "enumNames": OPERATIONS }));
    conditional["allOf"] =
        json!([{ "if": { "properties": { "action": { "const": "delete" } } }, "then": { "required": ["id"] } }]);
    let mut inline = vec![variant("delete", integer.clone())];
    inline.extend(OPERATIONS[..5].iter().map(|it| variant(it, json!({ "$ref": "#/anyOf/0/properties/id" }))));
    let by_reference = json!({
        "type": "object",
        "oneOf": OPERATIONS.map(|it| json!({ "$ref": format!("#/$defs/{it}") })),
        "discriminator": { "propertyName": "action", "mapping": Value::from_iter(OPERATIONS.map(|it| (it, format!("#/$defs/{it}")))) },
    });
    let named = json!({ "Action": { "type": "string", "enum": OPERATIONS } });
    vec![
        conditional,
        defining(schema_with(json!({ "$ref": "#/$defs/Action" })), named.clone()),
        defining(schema_with(json!({ "anyOf": [{ "$ref": "#/$defs/Action" }, { "type": "null" }] })), named),
        schema_with(json!({ "type": "string", "oneOf": constants })),
        json!({ "type": "object", "anyOf": inline }),
        defining(by_reference, Value::from_iter(OPERATIONS.map(|it| (it, variant(it, integer.clone()))))),
    ]
}

#[tokio::test]
async fn only_open_operations_are_shown_in_schemas_and_errors_of_every_shape() {
    for shape in shapes() {
        let mock = server_with(shape.clone()).await;
        let gateway = setup(&mock, RULES).start().await;
        let alice = gateway.alice();
        let shown = alice.tools().await[0]["inputSchema"].clone();
        assert_eq!(shown["properties"]["action"]["enum"], json!(OF_SUPPORT), "{shown}");
        assert_hides(&shown, &HIDDEN);
        let is_new = |keyword: &str| shown.get(keyword).is_some() && shape.get(keyword).is_none();
        assert!(!["allOf", "anyOf", "oneOf", "if"].into_iter().any(is_new), "{shown}");

        // The schema that is shown and the gateway agree.
        let validator = jsonschema::validator_for(&shown).unwrap();
        for operation in OPERATIONS {
            for id in [json!(1), json!("one")] {
                let arguments = json!({ "action": operation, "id": id, "idempotencyKey": operation });
                let answer = alice.call("tickets", arguments.clone()).await;
                assert_eq!(
                    validator.is_valid(&arguments),
                    answer.outcome() == "ok",
                    "{arguments}\n{shown}\n{}",
                    answer.text
                );
                assert_hides(&answer.text, &HIDDEN);
                if id.is_string() && OF_SUPPORT.contains(&operation) {
                    assert_eq!(answer.refusal()["hint"], "id must be an integer.");
                }
            }
        }
        assert_eq!(mock.calls(), OF_SUPPORT.len());
    }
}

#[tokio::test]
async fn the_key_and_the_hints_follow_the_callers_operations() {
    let mock = server().await;
    let rule = "  - { id: bob, deny: { tools: [tickets], except: [tickets#reply] }, to: { subjects: [bob] } }";
    let gateway = setup(&mock, &format!("{RULES}{rule}")).start().await;
    let shown_to = async |caller| gateway.client(caller).tools().await[0].clone();
    let (reads, both, writes) = (shown_to("rita").await, shown_to("alice").await, shown_to("bob").await);

    assert_eq!(reads["annotations"], json!({ "readOnlyHint": true }));
    assert_eq!(reads["inputSchema"]["properties"].get("idempotencyKey"), None);
    assert_eq!(both["annotations"], json!({ "destructiveHint": true }));
    assert_eq!(both["inputSchema"]["required"], json!(["action"]));
    assert_has(&both["inputSchema"]["properties"]["idempotencyKey"], "Required when action is one of: reply.");
    assert_eq!(writes["inputSchema"]["required"], json!(["idempotencyKey", "action"]));
}

#[tokio::test]
async fn an_operations_own_settings_are_shown_only_where_they_hold_for_all() {
    let mock = server().await;
    let settings = "  tickets#*: { schema: { properties: { id: { maximum: 9 } } } }
  tickets#reply: { schema: { required: [id] }, inject: { author: '${caller.subject}' } }";
    let gateway = Setup::new(&mock).policy(&format!("{RULES}{SETTINGS}{settings}")).start().await;
    let alice = gateway.alice();
    let shown = &alice.tools().await[0]["inputSchema"];
    assert_eq!((&shown["required"], &shown["properties"]["id"]["maximum"]), (&json!(["action"]), &json!(9)));
    assert_has(write(&alice, "reply", "k").await.is("VALIDATION_ERROR").refusal(), "id is required");
    alice.call("tickets", json!({ "action": "reply", "id": 1, "idempotencyKey": "k" })).await.is("ok");
    assert_eq!(mock.last_call().arguments()["author"], "alice");
    act(&alice, "list").await.is("ok");
    assert_eq!(*mock.last_call().arguments(), json!({ "action": "list" }));
}

#[tokio::test]
async fn without_an_enum_the_policys_names_are_shown() {
    let mock = server_with(schema_with(json!({ "type": "string" }))).await;
    let gateway = setup(&mock, RULES).start().await;
    let action_for =
        async |caller| gateway.client(caller).tools().await[0]["inputSchema"]["properties"]["action"].clone();
    assert_eq!(action_for("rita").await, json!({ "type": "string", "enum": ["list"] }));
    assert_eq!(action_for("alice").await, json!({ "type": "string" }));
    act(&gateway.alice(), "get_anything").await.is("ok");
}

#[tokio::test]
async fn the_official_clients_use_the_tool_as_it_is_shown() {
    let mock = server_with(shapes().pop().unwrap()).await;
    let gateway = setup(&mock, RULES).start().await;
    let typescript = |major: &str| [node("client.js"), vec![major.to_owned()]].concat();
    for (index, client) in [typescript("1"), typescript("2"), python("python", "client.py")].iter().enumerate() {
        let call =
            |action: &str| json!(["tickets", { "action": action, "id": 1, "idempotencyKey": index.to_string() }]);
        let calls = json!(["list", "reply", "reply", "delete"].map(call)).to_string();
        let seen: Value = serde_json::from_str(&run(client, &[&gateway.url(), "alice", &calls]).await).unwrap();
        assert_has(&seen["tools"], "tickets");
        assert_hides(&seen["tools"], &HIDDEN);
        assert_has(&seen["results"][2], "toolgate/replayed");
        assert_has(&seen["results"][3], "FORBIDDEN");
        assert_eq!(mock.calls(), 2 * (index + 1));
    }
}
