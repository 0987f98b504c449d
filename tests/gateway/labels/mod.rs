//! Labels, and rules on what a caller has read before.

mod calls;
mod offline;
mod operators;
mod real_servers;

use crate::support::shop::Shop;
use crate::support::*;

const POLICY: &str = r#"
labels:
  - { label: untrusted, tools: [read_inbox] }
  - { label: private, tools: [read_file], when: '!args.path.startsWith("public")' }
  - { label: outbound, tools: [send] }
lookups:
  contacts: { tool: list_contacts }
tools:
  "read_*": { effect: read }
  list_contacts: { effect: read }
rules:
  - { id: all, allow: { tools: ["read_*", send, refund] }, to: anyone }
  - id: no-leak
    deny: { tools: [send] }
    when: '"untrusted" in seen && "private" in seen && !lookups.contacts.contains(args.to)'
"#;

/// Both upstreams, `up` and `mail`, are the shop.
fn setup(shop: &Shop) -> Setup {
    Setup::new(&shop.mock).config(json!({ "upstreams": { "mail": { "url": shop.mock.url } } })).policy(POLICY)
}

async fn read_both(client: &Client) {
    client.call("read_inbox", json!({})).await.is("ok");
    client.call("read_file", json!({ "path": "salaries" })).await.is("ok");
}

/// The outcome of a mail to someone who is no contact.
async fn leak(client: &Client) -> String {
    client.call("send", json!({ "to": "stranger@example.com" })).await.outcome()
}
