//! Tools with several operations.

mod calls;
mod lists;
mod offline;
mod writes;

use crate::support::*;

const OPERATIONS: [&str; 6] = ["list", "get_one", "get_list", "reply", "close", "delete"];

const SETTINGS: &str = "
tools:
  tickets: { operation: action, effect: write }
  tickets#list: { effect: read }
  tickets#get_*: { effect: read }
";

/// Alice and Bob have the role `support`, and Rita has `reporting`.
const RULES: &str = "rules:
  - { id: support, allow: { tools: [tickets#list, tickets#get_*, tickets#reply] }, to: { roles: [support] } }
  - { id: reporting, allow: { tools: [tickets#list] }, to: { roles: [reporting] } }
";
const ALLOW_ALL: &str = "rules:\n  - { id: all, allow: { tools: ['*'] }, to: anyone }\n";

fn schema_with(action: Value) -> Value {
    json!({ "type": "object", "properties": { "action": action, "id": { "type": "integer" } } })
}

/// A server whose tool `tickets` has this input schema.
async fn server_with(schema: Value) -> Mock {
    let mock = Mock::start().await;
    let hints = json!({ "destructiveHint": true });
    mock.lists(json!([{ "name": "tickets", "inputSchema": schema, "annotations": hints }]));
    mock
}

async fn server() -> Mock {
    server_with(schema_with(json!({ "type": "string", "enum": OPERATIONS }))).await
}

/// `rules` may go on with other sections than `tools`.
fn setup(mock: &Mock, rules: &str) -> Setup {
    Setup::new(mock).policy(&format!("{rules}{SETTINGS}"))
}

async fn act(client: &Client, action: impl Into<Value>) -> Answer {
    client.call("tickets", json!({ "action": action.into() })).await
}

async fn write(client: &Client, action: &str, key: &str) -> Answer {
    client.call("tickets", json!({ "action": action, "idempotencyKey": key })).await
}

#[track_caller]
fn assert_hides(text: impl ToString, operations: &[&str]) {
    let text = text.to_string();
    assert!(!operations.iter().any(|operation| text.contains(operation)), "one of {operations:?} is in:\n{text}");
}
