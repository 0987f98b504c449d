//! What `demo --serve` sends at its start, so that the console has something to show. The last call is left waiting.

use super::step::{Sender, Step};

/// The arguments of the call that is left waiting.
pub(crate) const WAITING_REFUND: &str =
    r#"{"orderId":"ORD-4825","reason":"defective","amountCents":48000,"idempotencyKey":"sample-sofa","confirm":true}"#;

const SMALL_REFUND: &str = r#"{"orderId":"ORD-4810","reason":"late","amountCents":1500,"idempotencyKey":"rug-1"}"#;
const BAD_REFUND: &str = r#"{"orderId":"4810","reason":"late","amountCents":1500,"idempotencyKey":"rug-1"}"#;
const APPROVED_REFUND: &str =
    r#"{"orderId":"ORD-4811","reason":"defective","amountCents":42500,"idempotencyKey":"bed-1","confirm":true}"#;
const DENIED_REFUND: &str =
    r#"{"orderId":"ORD-4812","reason":"duplicate","amountCents":49900,"idempotencyKey":"table-1","confirm":true}"#;
const SEARCH: &str = r#"{"query":"late"}"#;

pub(crate) const SAMPLE_ACTIVITY: &[Step] = {
    use Sender::{Manager, NightlyReport, Returns, Support};
    &[
        Step::call(NightlyReport, "get_orders", "{}", "ok"),
        Step::call(NightlyReport, "search_orders", SEARCH, "ok"),
        Step::call(NightlyReport, "get_orders", "{}", "ok"),
        Step::call(NightlyReport, "refund_order", SMALL_REFUND, "FORBIDDEN"),
        Step::call(Returns, "get_orders", "{}", "ok"),
        Step::call(Returns, "refund_order", BAD_REFUND, "VALIDATION_ERROR"),
        Step::call(Returns, "refund_order", SMALL_REFUND, "ok"),
        Step::call(Returns, "refund_order", SMALL_REFUND, "replayed"),
        Step::call(Returns, "refund_order", APPROVED_REFUND, "APPROVAL_PENDING"),
        Step::decide(Manager, "approve", "The photos show the broken frame.", "approved"),
        Step::call(Returns, "refund_order", APPROVED_REFUND, "ok"),
        Step::call(Returns, "refund_order", DENIED_REFUND, "APPROVAL_PENDING"),
        Step::decide(Manager, "deny", "The card was charged only once.", "denied"),
        Step::call(Returns, "refund_order", DENIED_REFUND, "APPROVAL_DENIED"),
        Step::call(Returns, "read_ticket", r#"{"orderId":"ORD-4823"}"#, "ok"),
        Step::call(Support, "get_orders", "{}", "ok"),
        Step::call(Support, "refund_order", WAITING_REFUND, "APPROVAL_PENDING"),
    ]
};
