//! Writes the tests of a server's first policy.

use serde_json::json;

use super::config::Scaffold;
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::yaml::splice::{flow, scalar};

impl Scaffold {
    /// Tests that hold whatever the tools' arguments are.
    pub(crate) fn tests(&self, lock: &LockFile) -> String {
        let tools = self.propose_tools(lock);
        let reader = [self.role.as_str()];
        let mut text = format!("version: 1\nupstream: {}\ntests:", scalar(&self.name));
        if tools.reads.is_empty() && tools.writes.is_empty() {
            return text + " []\n";
        }
        let find_read = |wanted| tools.reads.iter().find(|tool| accepts_no_arguments(tool) == Some(wanted));
        if let Some(Tool { name, .. }) = find_read(true) {
            text += &self.test(&format!("a reader may call {name}"), &reader, name, "allow");
        } else if let Some(Tool { name, .. }) = find_read(false) {
            text += &self.test(
                &format!("a reader may call {name}, but not without arguments"),
                &reader,
                name,
                "VALIDATION_ERROR",
            );
        }
        if let Some(Tool { name, .. }) = tools.reads.first() {
            text += &self.test(&format!("a caller without the role cannot call {name}"), &[], name, "FORBIDDEN");
        }
        for Tool { name, .. } in &tools.writes {
            text += &self.test(&format!("a reader cannot call {name}"), &reader, name, "FORBIDDEN");
        }
        text
    }

    fn test(&self, name: &str, roles: &[&str], tool: &str, expect: &str) -> String {
        let mut caller = match self.issuers.first() {
            Some(issuer) => json!({ "issuer": issuer, "subject": "someone", "roles": roles }),
            None => json!({ "subject": "someone", "roles": roles }),
        };
        if !self.claims.is_empty() {
            caller["claims"] = json!(self.claims);
        }
        let caller = flow(&caller);
        format!(
            "\n  - name: {}\n    caller: {caller}\n    tool: {}\n    expect: {expect}\n",
            scalar(name),
            scalar(tool)
        )
    }
}

/// `None` if the tool's schema is unusable.
fn accepts_no_arguments(tool: &Tool) -> Option<bool> {
    let schema = tool.schema.as_ref().ok()?;
    Some(schema.validator.is_valid(&json!({})))
}
