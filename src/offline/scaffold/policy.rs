//! Writes a server's first policy.

use serde_json::Value;

use super::config::Scaffold;
use super::tools::{ProposedTool, ProposedTools};
use crate::catalog::pins::LockFile;
use crate::text::{escape_invisible, truncate};
use crate::yaml::splice::scalar;

impl Scaffold {
    /// The server's hints are a proposal for a person to check. Nothing trusts them later.
    pub(crate) fn policy(&self, lock: &LockFile) -> String {
        let tools = ProposedTools::of(lock);
        let mut text =
            "# What is not allowed here is refused. After each edit: toolgate check && toolgate test\n".to_owned();
        text += &format!("version: 1\nupstream: {}\n\n", scalar(&self.name));
        text += &self.read_rule(&tools.reads);
        if let Some(write) = tools.writes.first() {
            text += &self.example_write_rule(write);
        }

        text += "\n# A write needs an idempotency key, and runs at most once for each.\n";
        if !tools.is_empty() {
            text += "tools:\n";
        }
        text.extend(tools.reads.iter().chain(&tools.writes).map(tool_entry));
        let id = self.id("per-caller");
        text + &format!("\nrate_limits:\n  - {{ id: {id}, tools: [\"*\"], calls: 600, per: 1m }}\n")
    }

    fn read_rule(&self, reads: &[ProposedTool]) -> String {
        if reads.is_empty() {
            return "# The server marks no tool as read-only, so nothing is granted yet.\n# rules:\n".to_owned();
        }
        let mut text = "rules:\n".to_owned();
        text += "  # REVIEW: the server says that these only read. Take out what agents do not need.\n";
        text += &format!("  - id: {}\n    to: {}\n    allow:\n      tools:\n", self.id("read"), self.audience());
        for tool in reads {
            text += &format!("        - {}\n", scalar(tool.name));
        }
        text
    }

    fn example_write_rule(&self, tool: &ProposedTool) -> String {
        let mut text = "\n  # No write is granted. To grant one, start from this:\n".to_owned();
        text += &format!("  # - id: {}\n  #   to: {}\n", self.id("write"), self.audience());
        text + &format!("  #   allow: {{ tools: [{}] }}\n", scalar(tool.name))
    }

    fn id(&self, suffix: &str) -> String {
        scalar(&format!("{}-{suffix}", self.name))
    }

    fn audience(&self) -> String {
        let names: Vec<_> = self.issuers.iter().map(|issuer| scalar(issuer)).collect();
        let issuers = if names.is_empty() { String::new() } else { format!(", issuers: [{}]", names.join(", ")) };
        format!("{{ roles: [{}]{issuers} }}", scalar(&self.role))
    }
}

/// The tool's entry under `tools`, with the first line of its description as a comment.
fn tool_entry(tool: &ProposedTool) -> String {
    let description = tool.definition.get("description").and_then(Value::as_str).unwrap_or_default();
    let mut text = match description.trim().lines().next() {
        Some(summary) => format!("  # {}\n", escape_invisible(&truncate(summary, 100))),
        None => String::new(),
    };
    let hint = tool.read_only_hint();
    let effect = if hint == Some(true) { "read" } else { "write" };
    let basis = if hint.is_some() { "the server's hint" } else { "no hint" };
    text += &format!("  {}: {{ effect: {effect} }} # REVIEW: {basis}\n", scalar(tool.name));
    text
}
