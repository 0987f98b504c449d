//! Sends a step of the tour to the gateway, and summarizes the response.

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::tour::{DemoAgent, TourStep};
use crate::mcp::{Revision, headers, meta};
use crate::net::http_client::HttpClient;
use crate::text::causes;

pub(crate) struct DemoClient {
    pub url: String,
    pub reporting_key: String,
    pub support_key: String,
    http: HttpClient,
}

/// What the demo prints about one step.
pub(crate) struct StepResult {
    pub request: String,
    pub outcome: String,
    pub detail: String,
}

impl DemoClient {
    pub(super) fn new(url: String, reporting_key: String, support_key: String) -> Self {
        Self { url, reporting_key, support_key, http: HttpClient::tcp(None) }
    }

    pub(crate) async fn send(&self, step: &TourStep) -> Result<StepResult, String> {
        let (agent, key) = match step.agent {
            DemoAgent::Anonymous => ("no token", None),
            DemoAgent::Reporting => ("reporting", Some(&self.reporting_key)),
            DemoAgent::Support => ("support", Some(&self.support_key)),
        };
        let (status, response) = self.post(step, key).await.map_err(|error| causes(&*error))?;
        Ok(summarize(format!("{agent}: {} {}", step.tool, step.arguments), status, &response))
    }

    async fn post(&self, step: &TourStep, key: Option<&String>) -> Result<(u16, Value), Box<dyn std::error::Error>> {
        let revision = Revision::STATELESS.as_str();
        let mut params = json!({ "_meta": { meta::PROTOCOL_VERSION: revision, meta::CLIENT_CAPABILITIES: {} } });
        let method = if step.arguments.is_empty() { step.tool } else { "tools/call" };
        let mut request = http::Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .header(headers::PROTOCOL_VERSION, revision)
            .header(headers::METHOD, method);
        if method == "tools/call" {
            params["name"] = step.tool.into();
            params["arguments"] = serde_json::from_str(step.arguments)?;
            request = request.header(headers::NAME, step.tool);
        }
        if let Some(key) = key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let response = self.http.send(request.body(body.to_string().into())?).await?;
        Ok((response.status().as_u16(), serde_json::from_slice(&response.collect().await?.to_bytes())?))
    }
}

fn summarize(request: String, status: u16, response: &Value) -> StepResult {
    let result = &response["result"];
    let refusal =
        [&response["error"]["data"], &result["_meta"]["toolgate/error"]].into_iter().find(|error| error.is_object());
    if let Some(error) = refusal {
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
