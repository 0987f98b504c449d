//! The official clients accept filtered results under the output schema that they were shown.

use super::generate::{FILTER, Generator, readings};
use super::*;
use crate::real_clients::{clients, play, setup_of};

#[tokio::test]
async fn the_official_clients_accept_generated_results_under_the_schema_that_they_were_shown() {
    let mock = Mock::start().await;
    let mut generator = Generator::new(1);
    let data = Vec::from_iter((0..40).map(|_| generator.data()));
    let tool = |(index, data): (usize, &generate::Data)| json!({ "name": index.to_string(), "inputSchema": { "type": "object" }, "outputSchema": data.schema });
    mock.lists(data.iter().enumerate().map(tool).collect());
    let calls = Value::from_iter((0..data.len()).map(|index| json!([index.to_string(), {}, "toolgate/filtered"])));
    mock.on("tools/call", move |seen| {
        let index: usize = seen.params()["name"].as_str().unwrap().parse().unwrap();
        seen.result(data_result(data[index].value.clone()))
    });
    // This also shows that the generated data fits the server's own schemas.
    let policy = format!("  '*': {{ validate_output: true }}{FILTER}");
    let gateway = setup_of(json!({ "url": mock.url })).open_policy(&policy).start().await;
    for client in clients() {
        let received = readings(&play(&client, &gateway, calls.clone()).await["results"].to_string());
        assert_eq!(generator.planted.iter().find(|value| received.contains(*value)), None, "{client:?}");
    }
}

#[tokio::test]
async fn server_everythings_structured_result_is_filtered_in_both_copies() {
    let filter =
        "filters: [{ id: f, tools: [get-structured-content], remove: [humidity], mask: { fields: [temperature] } }]";
    let gateway = setup_of(json!({ "command": node("mcp-server-everything") })).open_policy(filter).start().await;
    let calls = json!([["get-structured-content", { "location": "Chicago" }, "conditions"]]);
    for client in clients() {
        let result = &play(&client, &gateway, calls.clone()).await["results"][0];
        let text: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!((&text["temperature"], text.get("humidity")), (&json!("[MASKED]"), None));
        assert_eq!(result["structuredContent"], text);
    }
}

#[tokio::test]
async fn each_caller_is_shown_the_schema_of_their_own_results() {
    let mock = Mock::start().await;
    let properties = json!({
        "id": { "type": "integer" }, "contact": { "type": "string", "format": "email" },
        "ssn": { "type": "integer" }, "notes": { "type": "string" },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["id", "ssn", "notes"] });
    let inner = json!({ "type": "object", "properties": { "ssn": { "type": "integer" }, "b": { "$ref": "#/properties/ssn" } } });
    let tool =
        |name, output: &Value| json!({ "name": name, "inputSchema": { "type": "object" }, "outputSchema": output });
    mock.lists(json!([tool("read", &schema), tool("plain", &schema), tool("write", &inner)]));
    let gateway = Setup::new(&mock).open_policy(PRIVACY).start().await;

    let mut loosened = schema.clone();
    loosened["required"] = json!(["id", "ssn"]);
    loosened["properties"]["contact"] = json!({ "type": "string" });
    loosened["properties"]["ssn"] = json!({ "anyOf": [{ "type": "integer" }, { "const": "[MASKED]" }] });
    let shown = async |caller| {
        let tools = gateway.client(caller).tools().await;
        Vec::from_iter(tools.as_array().unwrap().iter().map(|tool| tool["outputSchema"].clone()))
    };
    assert_eq!(shown("alice").await, [loosened, schema.clone(), json!({ "type": "object" })]);
    assert_eq!(shown("rita").await, [schema.clone(), schema, inner]);
}
