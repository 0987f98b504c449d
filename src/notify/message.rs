//! What a notification says. It never has the call's arguments.

use serde_json::{Value, json};

use crate::clock::rfc3339;
use crate::text::{escape_invisible, truncate};

/// For each name in a chat message. Slack refuses a block of over 3,000 characters.
const MAX_CHAT_NAME_BYTES: usize = 200;
const MAX_CHAT_REASON_BYTES: usize = 500;

pub(crate) struct Notification {
    pub id: String,
    pub issuer: String,
    pub subject: String,
    pub upstream: String,
    /// The name of the tool or the prompt, or the resource's URI.
    pub tool: String,
    /// The reasons of the rules that ask for approval.
    pub reason: Option<String>,
    pub url: String,
    pub created_at: u64,
    pub expires_at: u64,
}

impl Notification {
    /// The event in the shape that the Standard Webhooks specification recommends.
    pub(super) fn to_event(&self) -> Value {
        json!({
            "type": "approval.requested",
            "timestamp": rfc3339(self.created_at),
            "data": {
                "id": self.id,
                "issuer": self.issuer,
                "subject": self.subject,
                "upstream": self.upstream,
                "tool": self.tool,
                "reason": self.reason,
                "url": self.url,
                "expiresAt": rfc3339(self.expires_at),
            },
        })
    }

    /// The caller's words go in a `plain_text` block, where Slack makes no link or mention of them. `text` is what a
    /// phone's notification shows.
    pub(super) fn to_slack_message(&self) -> Value {
        let [subject, tool] = [&self.subject, &self.tool].map(|name| chat_text(name, MAX_CHAT_NAME_BYTES));
        let mut summary = format!("{subject} asks for approval to use {tool} on {}.", self.upstream);
        if let Some(reason) = &self.reason {
            summary += &format!("\n{}", chat_text(reason, MAX_CHAT_REASON_BYTES));
        }
        let link = format!("<{}|Review request {}>", escape_for_slack(&self.url), self.id);
        json!({
            "text": summary,
            "mrkdwn": false,
            "unfurl_links": false,
            "blocks": [
                { "type": "section", "text": { "type": "plain_text", "text": summary, "emoji": false } },
                { "type": "section", "text": { "type": "mrkdwn", "text": link, "verbatim": true } },
            ],
        })
    }
}

fn chat_text(text: &str, limit: usize) -> String {
    escape_for_slack(&truncate(&escape_invisible(text), limit))
}

/// Slack reads links and mentions between angle brackets.
fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
