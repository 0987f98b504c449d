//! The calls that the demo makes, and the outcome that each should have.

pub(crate) struct TourSection {
    pub title: &'static str,
    pub steps: &'static [TourStep],
    /// How many refunds the server should have paid by the end of this section.
    pub refunds_paid: Option<usize>,
}

pub(crate) struct TourStep {
    pub(super) agent: DemoAgent,
    /// A tool's name, or `tools/list`.
    pub(super) tool: &'static str,
    /// A JSON object. It is empty for `tools/list`.
    pub(super) arguments: &'static str,
    pub expected_outcome: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum DemoAgent {
    Anonymous,
    Reporting,
    Support,
}

const fn step(
    agent: DemoAgent,
    tool: &'static str,
    arguments: &'static str,
    expected_outcome: &'static str,
) -> TourStep {
    TourStep { agent, tool, arguments, expected_outcome }
}

const REFUND: &str = r#"{"orderId":"ORD-4823","reason":"late","amountCents":4200,"idempotencyKey":"lamp-1"}"#;
const BAD_REFUND: &str = r#"{"orderId":"4823","reason":"angry","amountCents":420000,"idempotencyKey":"lamp-1"}"#;
const OTHER_REFUND: &str = r#"{"orderId":"ORD-4823","reason":"late","amountCents":900,"idempotencyKey":"lamp-1"}"#;
const LARGE_REFUND: &str =
    r#"{"orderId":"ORD-4824","reason":"defective","amountCents":38000,"idempotencyKey":"desk-1"}"#;
const CONFIRMED_REFUND: &str =
    r#"{"orderId":"ORD-4824","reason":"defective","amountCents":38000,"idempotencyKey":"desk-1","confirm":true}"#;
const SEARCH: &str = r#"{"query":"lamp"}"#;

pub(crate) const TOUR: [TourSection; 7] = {
    use DemoAgent::{Anonymous, Reporting, Support};
    [
        TourSection {
            title: "Without a token, nothing gets through",
            steps: &[step(Anonymous, "get_orders", "{}", "UNAUTHENTICATED")],
            refunds_paid: None,
        },
        TourSection {
            title: "A reporting agent sees and calls only the tools that its policy allows",
            steps: &[
                step(Reporting, "tools/list", "", "ok"),
                step(Reporting, "get_orders", "{}", "ok"),
                step(Reporting, "refund_order", REFUND, "FORBIDDEN"),
            ],
            refunds_paid: Some(0),
        },
        TourSection {
            title: "Bad arguments are refused with a hint, and the corrected call goes through",
            steps: &[
                step(Support, "refund_order", BAD_REFUND, "VALIDATION_ERROR"),
                step(Support, "refund_order", REFUND, "ok"),
            ],
            refunds_paid: Some(1),
        },
        TourSection {
            title: "The same refund, sent again, is not paid again",
            steps: &[
                step(Support, "refund_order", REFUND, "replayed"),
                step(Support, "refund_order", OTHER_REFUND, "IDEMPOTENCY_CONFLICT"),
            ],
            refunds_paid: Some(1),
        },
        TourSection {
            title: "A large refund needs a confirmation",
            steps: &[
                step(Support, "refund_order", LARGE_REFUND, "CONFIRMATION_REQUIRED"),
                step(Support, "refund_order", CONFIRMED_REFUND, "ok"),
            ],
            refunds_paid: Some(2),
        },
        TourSection {
            title: "Searches are limited to two a minute",
            steps: &[
                step(Reporting, "search_orders", SEARCH, "ok"),
                step(Reporting, "search_orders", SEARCH, "ok"),
                step(Reporting, "search_orders", SEARCH, "RATE_LIMITED"),
            ],
            refunds_paid: None,
        },
        TourSection {
            title: "A tool that hangs times out, then its breaker opens, and the other tools keep working",
            steps: &[
                step(Reporting, "export_orders", "{}", "UPSTREAM_TIMEOUT"),
                step(Reporting, "export_orders", "{}", "UPSTREAM_TIMEOUT"),
                step(Reporting, "export_orders", "{}", "CIRCUIT_OPEN"),
                step(Reporting, "get_orders", "{}", "ok"),
            ],
            refunds_paid: None,
        },
    ]
};
