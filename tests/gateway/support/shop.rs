//! A server with orders, refunds and mail, for the rules that ask a server what it knows.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::mock::{Response, status};
use super::{Mock, Seen, Value, json};

/// Only in the results of lookups.
pub(crate) const HIDDEN: &str = "known-only-to-the-server";

pub(crate) struct Shop {
    pub mock: Mock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    refunds: Vec<Value>,
    cut: Option<Cut>,
    is_down: bool,
}

/// Where the connection of the next refund breaks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cut {
    BeforePaying,
    AfterPaying,
}

impl Shop {
    /// Each order's total is 100, less its refunds. The order `none` is a tool error, and `bare` has no total.
    pub(crate) async fn start() -> Self {
        let (mock, state) = (Mock::start().await, Arc::<Mutex<State>>::default());
        let tool = |name: &str, properties: Value, required: &[&str]| json!({ "name": name, "inputSchema": { "type": "object", "properties": properties, "required": required } });
        let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
        let mut get_order = tool("get_order", json!({ "orderId": text, "tenant": text }), &["orderId"]);
        get_order["outputSchema"] = json!({ "type": "object", "properties": { "left": number, "note": text } });
        mock.lists(json!([
            get_order,
            tool("list_refunds", json!({ "orderId": text }), &["orderId"]),
            tool("refund", json!({ "orderId": text, "amount": number }), &["orderId", "amount"]),
            tool("list_contacts", json!({}), &[]),
            tool("read_inbox", json!({}), &[]),
            tool("read_file", json!({ "path": text }), &["path"]),
            tool("send", json!({ "to": text }), &["to"]),
        ]));
        let shared = state.clone();
        mock.on_async("tools/call", move |seen| std::future::ready(shared.lock().answer(&seen)));
        Self { mock, state }
    }

    pub(crate) fn cut_next_refund(&self, cut: Cut) {
        self.state.lock().cut = Some(cut);
    }

    /// While it is down, every tool but `refund` answers 503.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    /// Pays a refund that no call has asked for just now, as a write that was delayed would.
    pub(crate) fn pay(&self, order: &str, amount: u64) {
        self.state.lock().pay(&json!({ "orderId": order, "amount": amount }));
    }

    pub(crate) fn refunds_paid(&self) -> usize {
        self.state.lock().refunds.len()
    }

    pub(crate) fn calls_of(&self, tool: &str) -> Vec<Seen> {
        self.mock.seen("tools/call").into_iter().filter(|seen| seen.params()["name"] == tool).collect()
    }
}

impl State {
    fn answer(&mut self, seen: &Seen) -> Option<Response> {
        let order = &seen.arguments()["orderId"];
        let refunds = Vec::from_iter(self.refunds.iter().filter(|refund| refund["orderId"] == *order).cloned());
        let structured = |value: Value| seen.result(json!({ "content": [], "structuredContent": value }));
        Some(match seen.params()["name"].as_str().unwrap() {
            "refund" => {
                let cut = self.cut.take();
                if cut != Some(Cut::BeforePaying) {
                    self.pay(seen.arguments());
                }
                return cut.is_none().then(|| seen.says("paid"));
            }
            _ if self.is_down => status(503),
            "get_order" if order == "none" => {
                seen.result(json!({ "content": [{ "type": "text", "text": r#"{"left":100}"# }], "isError": true }))
            }
            "get_order" if order == "bare" => structured(json!({ "note": HIDDEN })),
            "get_order" => {
                let paid: i64 = refunds.iter().map(|refund| refund["amount"].as_i64().unwrap()).sum();
                structured(json!({ "left": 100 - paid, "note": HIDDEN }))
            }
            "list_refunds" => seen.says(&json!({ "items": refunds }).to_string()),
            "list_contacts" => seen.says(&format!("friend@example.com {HIDDEN}")),
            _ => seen.says("done"),
        })
    }

    fn pay(&mut self, arguments: &Value) {
        let mut refund = arguments.clone();
        refund["at"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        self.refunds.push(refund);
    }
}
