//! The clients whose files can be imported, and the entry with which each reaches the gateway.

use std::path::Path;

use serde_json::{Value, json};

use crate::json::Object;

/// The bridge is given the API key, so its entry names the version that the tests run, and not the latest one.
const BRIDGE_PACKAGE: &str = "mcp-remote@0.18.3";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum McpClient {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    /// VS Code, with the servers under `mcp` in its settings.
    VsCodeSettings,
    /// A file that could be any client's. It gets the entry that all of them can run.
    Unknown,
}

impl McpClient {
    /// The client of a file that has `mcpServers`, by the file's name, or else by the form of its entries.
    pub(super) fn of_mcp_servers(path: &Path, servers: &Object) -> Self {
        let has = |key: &str| servers.values().any(|entry| entry.get(key).is_some());
        if path.ends_with("claude_desktop_config.json") {
            Self::ClaudeDesktop
        } else if path.ends_with(".mcp.json") || path.ends_with(".claude.json") {
            Self::ClaudeCode
        } else if path.ends_with(".cursor/mcp.json") || has("url") && !has("type") {
            Self::Cursor
        } else if has("url") {
            Self::ClaudeCode
        } else {
            Self::Unknown
        }
    }

    pub(super) fn is_vs_code(self) -> bool {
        matches!(self, Self::VsCode | Self::VsCodeSettings)
    }

    /// The client's config with the gateway as its only server. Without a key, the client logs in by itself.
    pub(crate) fn config_for(self, url: &str, key: Option<&str>) -> Value {
        let mut entry = match self {
            Self::ClaudeDesktop | Self::Unknown => return json!({ "mcpServers": { "toolgate": bridge(url, key) } }),
            Self::Cursor => json!({ "url": url }),
            Self::ClaudeCode | Self::VsCode | Self::VsCodeSettings => json!({ "type": "http", "url": url }),
        };
        if let Some(key) = key {
            entry["headers"] = json!({ "Authorization": format!("Bearer {key}") });
        }
        let servers = json!({ "toolgate": entry });
        match self {
            Self::VsCode => json!({ "servers": servers }),
            Self::VsCodeSettings => json!({ "mcp": { "servers": servers } }),
            _ => json!({ "mcpServers": servers }),
        }
    }
}

/// For a client that can only start commands. mcp-remote fills the header in from its environment, which keeps the key
/// out of the list of processes. It also keeps spaces out of the arguments, which some clients fail to quote.
fn bridge(url: &str, key: Option<&str>) -> Value {
    let mut arguments = vec!["-y", BRIDGE_PACKAGE, url];
    let is_local = ["http://127.0.0.1:", "http://localhost:"].iter().any(|start| url.starts_with(start));
    if url.starts_with("http:") && !is_local {
        arguments.push("--allow-http");
    }
    let Some(key) = key else { return json!({ "command": "npx", "args": arguments }) };
    // Without `--no-oauth`, a wrong key would start a login and give no error.
    arguments.extend(["--no-oauth", "--header", "Authorization:${TOOLGATE_AUTHORIZATION}"]);
    json!({ "command": "npx", "args": arguments, "env": { "TOOLGATE_AUTHORIZATION": format!("Bearer {key}") } })
}
