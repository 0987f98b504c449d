//! Filters on results.

mod clients;
mod generate;
mod offline;
mod planted;
mod policies;
mod withheld;

use crate::support::*;

const EMAIL: &str = "buyer@example.com";
const SSN: &str = "of-no-known-format";

/// Masks the field `ssn` and any address, removes `notes`, and leaves the role `reporting` and the tool `plain` alone.
const PRIVACY: &str = r#"
filters:
  - id: privacy
    tools: ["*"]
    prompts: ["*"]
    resources: ["crm://*"]
    except: [plain]
    when: '!("reporting" in caller.roles)'
    remove: [notes]
    mask: { fields: [ssn], kinds: [email] }
    reason: Customer data is private.
"#;

fn customer() -> Value {
    json!({ "id": 7, "contact": EMAIL, "ssn": SSN, "notes": "Owes money." })
}

fn filtered_customer() -> Value {
    json!({ "id": 7, "contact": "[MASKED:email]", "ssn": "[MASKED]" })
}

fn text_result(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

/// A result that has `data` as structured content and as text, as the specification advises.
fn data_result(data: Value) -> Value {
    json!({ "content": [{ "type": "text", "text": data.to_string() }], "structuredContent": data })
}
