//! Lookups: calls that the gateway makes itself, so that a condition can use the answer.

mod calls;
mod offline;

use crate::support::shop::Shop;
use crate::support::*;

/// Indented lines at the end of this go under `rules`.
const POLICY: &str = r#"
lookups:
  order: { tool: get_order, arguments: { orderId: args.orderId } }
tools:
  "get_*": { effect: read }
  "list_*": { effect: read }
  refund: { effect: write, idempotency: { key: optional } }
rules:
  - { id: support, allow: { tools: [refund, send] }, to: { roles: [support] } }
"#;

const WITHIN_TOTAL: &str =
    "  - { id: within-total, require: { tools: [refund] }, when: args.amount <= lookups.order.left }\n";

fn setup(shop: &Shop, rest: &str) -> Setup {
    Setup::new(&shop.mock).policy(&format!("{POLICY}{rest}"))
}

fn refund(order: &str, amount: u64) -> Value {
    json!({ "orderId": order, "amount": amount })
}
