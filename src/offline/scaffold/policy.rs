//! Writes a server's first policy.

use serde_json::Value;

use super::config::Scaffold;
use super::locations::{LocationArgument, LocationKind, find_locations};
use super::tools::{hint, why_unnameable};
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::offline::likely_operations::LikelyOperations;
use crate::text::{escape_invisible, quoted, truncate};
use crate::yaml::splice::scalar;

const READ_VERBS: [&str; 5] = ["list", "get", "read", "search", "view"];

impl Scaffold {
    /// The server's hints are a proposal for a person to check. Nothing trusts them later.
    pub(crate) fn policy(&self, lock: &LockFile) -> String {
        let tools = self.propose_tools(lock);
        let mut text =
            "# What is not allowed here is refused. After each edit: toolgate check && toolgate test\n".to_owned();
        text += &format!("version: 1\nupstream: {}\n\n", scalar(&self.name));
        text += &self.read_rule(&tools.reads);
        for (tool, why) in &tools.withheld_reads {
            text += &format!("  # REVIEW: {} is not granted. It {why}.\n", quoted(&tool.name));
        }
        if let Some(write) = tools.writes.first() {
            text += &self.example_write_rule(write);
        }

        text += "\n# A write needs an idempotency key, and runs at most once for each.\n";
        if tools.all().next().is_some() {
            text += "tools:\n";
        }
        text.extend(tools.all().map(tool_entry));
        let id = self.id("per-caller");
        text + &format!("\nrate_limits:\n  - {{ id: {id}, tools: [\"*\"], calls: 600, per: 1m }}\n")
    }

    /// A note for each tool that seems to have several operations.
    pub(crate) fn notes_on_operations(&self, lock: &LockFile) -> Vec<String> {
        let note = |tool: &Tool| {
            let argument = LikelyOperations::of(tool)?.argument;
            Some(format!(
                "{} seems to have several operations; `operation: {argument}` lets rules tell them apart",
                quoted(&tool.name)
            ))
        };
        self.propose_tools(lock).all().filter_map(note).collect()
    }

    fn read_rule(&self, reads: &[Tool]) -> String {
        if reads.is_empty() {
            return "# The server marks no usable tool as read-only, so nothing is granted yet.\n# rules:\n".to_owned();
        }
        let mut text = "rules:\n".to_owned();
        text += "  # REVIEW: the server says that these only read. Take out what agents do not need.\n";
        text += &format!("  - id: {}\n    to: {}\n    allow:\n      tools:\n", self.id("read"), self.audience());
        for tool in reads {
            let locations = tool.schema.iter().flat_map(find_locations);
            text.extend(locations.map(|argument| location_comment(tool, argument)));
            text += &format!("        - {}\n", scalar(&tool.name));
        }
        text
    }

    fn example_write_rule(&self, tool: &Tool) -> String {
        let mut text = "\n  # No write is granted. To grant one, start from this:\n".to_owned();
        text += &format!("  # - id: {}\n  #   to: {}\n", self.id("write"), self.audience());
        text + &format!("  #   allow: {{ tools: [{}] }}\n", scalar(&tool.name))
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

/// A comment above a granted tool.
fn location_comment(tool: &Tool, argument: LocationArgument) -> String {
    let (what, function) = match argument.kind {
        LocationKind::Url => ("any URL, also an internal one", "url_matches"),
        LocationKind::Path => ("any path that the server can reach", "path_matches"),
    };
    let subject = format!("{} of {}", quoted(&argument.name), quoted(&tool.name));
    format!("        # REVIEW: {subject} takes {what}. Confine it with {function}.\n")
}

/// The tool's entry under `tools`, with the first line of its description as a comment.
fn tool_entry(tool: &Tool) -> String {
    let description = tool.definition.get("description").and_then(Value::as_str).unwrap_or_default();
    let mut text = match description.trim().lines().next() {
        Some(summary) => format!("  # {}\n", escape_invisible(&truncate(summary, 100))),
        None => String::new(),
    };
    let (effect, basis) = match (hint(tool, "readOnlyHint"), hint(tool, "destructiveHint")) {
        (Some(true), _) => ("read", "the server's hint"),
        (_, Some(true)) => ("write", "the server's hint, which says that it is destructive"),
        (None, None) => ("write", "no hint"),
        _ => ("write", "the server's hint"),
    };
    text += &format!("  {}: {{ effect: {effect} }} # REVIEW: {basis}\n", scalar(&tool.name));
    text.extend(LikelyOperations::of(tool).map(|likely| operations_comment(tool, &likely)));
    text
}

/// A comment below the tool's entry. Its example is an operation whose name suggests a read, if there is one.
fn operations_comment(tool: &Tool, likely: &LikelyOperations) -> String {
    let names = truncate(&likely.names.join(", "), 300).into_owned();
    let nameable = likely.names.iter().filter(|name| why_unnameable(name).is_none());
    let mut reads = nameable.filter(|name| READ_VERBS.iter().any(|verb| name.starts_with(verb)));
    let example = scalar(&format!("{}#{}", tool.name, reads.next().unwrap_or(&"OPERATION")));
    let argument = likely.argument;
    format!(
        "  # REVIEW: `{argument}` seems to choose among operations: {}.\n  \
         # With `operation: {argument}` in the entry above, a rule can allow them one by one. Mark each that only reads:\n  \
         # {example}: {{ effect: read }}\n",
        escape_invisible(&names)
    )
}
