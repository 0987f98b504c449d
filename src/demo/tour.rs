//! The calls that the demo makes, and what each should come to.

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::Stage;
use crate::mcp::{Revision, headers, meta};
use crate::text::causes;

pub(crate) struct Scene {
    pub title: &'static str,
    pub steps: &'static [Step],
    /// How many refunds the server should have paid by the end of it.
    pub refunds_paid: Option<usize>,
}

pub(crate) struct Step {
    agent: Agent,
    /// A tool, or `tools/list`.
    tool: &'static str,
    arguments: &'static str,
    pub expect: &'static str,
}

#[derive(Clone, Copy)]
enum Agent {
    Stranger,
    Reporting,
    Support,
}

pub(crate) struct Seen {
    pub request: String,
    pub outcome: String,
    pub detail: String,
}

const fn step(agent: Agent, tool: &'static str, arguments: &'static str, expect: &'static str) -> Step {
    Step { agent, tool, arguments, expect }
}

const REFUND: &str = r#"{"orderId":"ORD-4823","reason":"late","amountCents":4200,"idempotencyKey":"lamp-1"}"#;
const BAD_REFUND: &str = r#"{"orderId":"4823","reason":"angry","amountCents":420000,"idempotencyKey":"lamp-1"}"#;
const OTHER_REFUND: &str = r#"{"orderId":"ORD-4823","reason":"late","amountCents":900,"idempotencyKey":"lamp-1"}"#;
const LARGE_REFUND: &str =
    r#"{"orderId":"ORD-4824","reason":"defective","amountCents":38000,"idempotencyKey":"desk-1"}"#;
const CONFIRMED_REFUND: &str =
    r#"{"orderId":"ORD-4824","reason":"defective","amountCents":38000,"idempotencyKey":"desk-1","confirm":true}"#;
const SEARCH: &str = r#"{"query":"lamp"}"#;

pub(crate) const TOUR: [Scene; 7] = {
    use Agent::{Reporting, Stranger, Support};
    [
        Scene {
            title: "Without a token, nothing gets through",
            steps: &[step(Stranger, "get_orders", "{}", "UNAUTHENTICATED")],
            refunds_paid: None,
        },
        Scene {
            title: "A reporting agent sees and calls only the tools that it may",
            steps: &[
                step(Reporting, "tools/list", "", "ok"),
                step(Reporting, "get_orders", "{}", "ok"),
                step(Reporting, "refund_order", REFUND, "FORBIDDEN"),
            ],
            refunds_paid: Some(0),
        },
        Scene {
            title: "Bad arguments are refused with a hint, and the corrected call goes through",
            steps: &[
                step(Support, "refund_order", BAD_REFUND, "VALIDATION_ERROR"),
                step(Support, "refund_order", REFUND, "ok"),
            ],
            refunds_paid: Some(1),
        },
        Scene {
            title: "The same refund, sent again, is not paid again",
            steps: &[
                step(Support, "refund_order", REFUND, "replayed"),
                step(Support, "refund_order", OTHER_REFUND, "IDEMPOTENCY_CONFLICT"),
            ],
            refunds_paid: Some(1),
        },
        Scene {
            title: "A large refund needs a confirmation",
            steps: &[
                step(Support, "refund_order", LARGE_REFUND, "CONFIRMATION_REQUIRED"),
                step(Support, "refund_order", CONFIRMED_REFUND, "ok"),
            ],
            refunds_paid: Some(2),
        },
        Scene {
            title: "Searches are limited to two a minute",
            steps: &[
                step(Reporting, "search_orders", SEARCH, "ok"),
                step(Reporting, "search_orders", SEARCH, "ok"),
                step(Reporting, "search_orders", SEARCH, "RATE_LIMITED"),
            ],
            refunds_paid: None,
        },
        Scene {
            title: "A tool that hangs times out, then its breaker opens, and the other tools go on",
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

impl Stage {
    pub(crate) async fn play(&self, step: &Step) -> Result<Seen, String> {
        let (who, key) = match step.agent {
            Agent::Stranger => ("a stranger", None),
            Agent::Reporting => ("reporting", Some(&self.keys[0])),
            Agent::Support => ("support", Some(&self.keys[1])),
        };
        let (status, answer) = self.post(step, key).await.map_err(|error| causes(&*error))?;
        let result = &answer["result"];
        let texts =
            |list: &Value, key| list.as_array().into_iter().flatten().map(|it| text(&it[key])).collect::<Vec<_>>();
        let (outcome, detail) = match [&answer["error"]["data"], &result["_meta"]["toolgate/error"]]
            .into_iter()
            .find(|it| it.is_object())
        {
            Some(error) => {
                let wait = error.get("retryAfterMs").map(|ms| format!(" after {ms} ms")).unwrap_or_default();
                let advice = text(error.get("hint").unwrap_or(&error["message"]));
                (text(&error["error"]), format!("(HTTP {status}, {}{wait}) {advice}", text(&error["action"])))
            }
            None if result.is_null() || result["isError"] == true => ("an error".to_owned(), answer.to_string()),
            None => {
                let outcome = if result["_meta"]["toolgate/replayed"] == true { "replayed" } else { "ok" };
                (
                    outcome.to_owned(),
                    texts(&result["tools"], "name").join(", ") + &texts(&result["content"], "text").join(" "),
                )
            }
        };
        Ok(Seen { request: format!("{who}: {} {}", step.tool, step.arguments), outcome, detail })
    }

    async fn post(&self, step: &Step, key: Option<&String>) -> Result<(u16, Value), Box<dyn std::error::Error>> {
        let revision = Revision::STATELESS.as_str();
        let mut params = json!({ "_meta": { meta::PROTOCOL_VERSION: revision, meta::CLIENT_CAPABILITIES: {} } });
        let method = if step.arguments.is_empty() { step.tool } else { "tools/call" };
        let mut request = http::Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .header(headers::PROTOCOL_VERSION, revision)
            .header(headers::METHOD, method);
        if method == "tools/call" {
            (params["name"], params["arguments"]) = (step.tool.into(), serde_json::from_str(step.arguments)?);
            request = request.header(headers::NAME, step.tool);
        }
        if let Some(key) = key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let response = self.client.send(request.body(body.to_string().into())?).await?;
        Ok((response.status().as_u16(), serde_json::from_slice(&response.collect().await?.to_bytes())?))
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
