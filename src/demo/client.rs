//! Sends a step of the demo to the gateway, and summarizes the response.

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::{Builder, Request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::BoxError;

use super::keys::DemoKeys;
use super::step::{Action, Sender, Step};
use crate::mcp::{Revision, headers, meta};
use crate::net::http_client::HttpClient;
use crate::text::causes;

pub(crate) struct DemoClient {
    /// The MCP endpoint.
    pub url: String,
    pub keys: DemoKeys,
    /// The id of the latest approval request.
    approval_id: String,
    http: HttpClient,
}

/// What the demo prints about one step.
pub(crate) struct StepResult {
    pub request: String,
    pub outcome: String,
    pub detail: String,
}

impl DemoClient {
    pub(super) fn new(url: String, keys: DemoKeys) -> Self {
        Self { url, keys, approval_id: String::new(), http: HttpClient::tcp(None) }
    }

    pub(crate) fn console_url(&self) -> String {
        format!("{}/console", self.gateway_url())
    }

    /// The page of the latest approval request.
    pub(crate) fn approval_url(&self) -> String {
        format!("{}/approvals/{}", self.console_url(), self.approval_id)
    }

    pub(crate) async fn send(&mut self, step: &Step) -> Result<StepResult, String> {
        self.try_send(step).await.map_err(|error| causes(&*error))
    }

    async fn try_send(&mut self, step: &Step) -> Result<StepResult, BoxError> {
        let name = match step.sender {
            Sender::Anonymous => "no token",
            Sender::Reporting | Sender::NightlyReport => "reporting",
            Sender::Support | Sender::Returns => "support",
            Sender::Manager => "manager",
            Sender::Operator => "operator",
        };
        match step.action {
            Action::ListTools => {
                let (status, response) = self.post_message(step.sender, "tools/list", json!({})).await?;
                Ok(summarize(format!("{name}: tools/list"), status, &response))
            }
            Action::Call { tool, arguments } => {
                let params = json!({ "name": tool, "arguments": serde_json::from_str::<Value>(arguments)? });
                let (status, response) = self.post_message(step.sender, "tools/call", params).await?;
                if let Some(id) = refusal_in(&response).and_then(|refusal| refusal["approvalId"].as_str()) {
                    self.approval_id = id.to_owned();
                }
                Ok(summarize(format!("{name}: {tool} {arguments}"), status, &response))
            }
            Action::Decide { decision, note } => {
                let url = format!("{}/api/approvals/{}/{decision}", self.gateway_url(), self.approval_id);
                let (status, response) = self.post(step.sender, Request::post(url), json!({ "note": note })).await?;
                Ok(summarize_decision(
                    format!("{name}: {decision} in the console, with the note \"{note}\""),
                    status,
                    &response,
                ))
            }
        }
    }

    async fn post_message(&self, sender: Sender, method: &str, mut params: Value) -> Result<(u16, Value), BoxError> {
        let revision = Revision::STATELESS.as_str();
        params["_meta"] = json!({ meta::PROTOCOL_VERSION: revision, meta::CLIENT_CAPABILITIES: {} });
        let mut request =
            Request::post(&self.url).header(headers::PROTOCOL_VERSION, revision).header(headers::METHOD, method);
        if let Some(tool) = params["name"].as_str() {
            request = request.header(headers::NAME, tool);
        }
        self.post(sender, request, json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })).await
    }

    async fn post(&self, sender: Sender, mut request: Builder, body: Value) -> Result<(u16, Value), BoxError> {
        if sender != Sender::Anonymous {
            request = request.header(AUTHORIZATION, format!("Bearer {}", self.keys.of(sender)));
        }
        let request = request.header(CONTENT_TYPE, "application/json").body(body.to_string().into())?;
        let response = self.http.send(request).await?;
        Ok((response.status().as_u16(), serde_json::from_slice(&response.collect().await?.to_bytes())?))
    }

    fn gateway_url(&self) -> &str {
        self.url.rsplit_once("/mcp/").map_or(&self.url, |(gateway_url, _)| gateway_url)
    }
}

fn refusal_in(response: &Value) -> Option<&Value> {
    [&response["error"]["data"], &response["result"]["_meta"]["toolgate/error"]].into_iter().find(|it| it.is_object())
}

fn summarize_decision(request: String, status: u16, response: &Value) -> StepResult {
    if let Some(code) = response.get("error") {
        return StepResult {
            request,
            outcome: text(code),
            detail: format!("(HTTP {status}) {}", text(&response["message"])),
        };
    }
    let people = text_of_each(&response["decisions"], "subject").join(", ");
    StepResult { request, outcome: text(&response["state"]), detail: format!("The audit log names {people}.") }
}

fn summarize(request: String, status: u16, response: &Value) -> StepResult {
    let result = &response["result"];
    if let Some(error) = refusal_in(response) {
        let wait = error.get("retryAfterMs").map(|ms| format!(" after {ms} ms")).unwrap_or_default();
        let advice = text(error.get("hint").unwrap_or(&error["message"]));
        let detail = format!("(HTTP {status}, {}{wait}) {advice}", text(&error["action"]));
        return StepResult { request, outcome: text(&error["error"]), detail };
    }
    if result.is_null() || result["isError"] == true {
        return StepResult { request, outcome: "an error".to_owned(), detail: response.to_string() };
    }
    let outcome = if result["_meta"]["toolgate/replayed"] == true { "replayed" } else { "ok" };
    let detail =
        text_of_each(&result["tools"], "name").join(", ") + &text_of_each(&result["content"], "text").join(" ");
    StepResult { request, outcome: outcome.to_owned(), detail }
}

fn text_of_each(list: &Value, key: &str) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|item| text(&item[key])).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
