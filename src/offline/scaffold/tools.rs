//! The tools that a first policy can name, as reads and writes.

use super::config::Scaffold;
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::offline::withheld::why_withheld;
use crate::text::escape_invisible;

const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct ProposedTools {
    /// Those that the server marks as read-only. They are granted.
    pub reads: Vec<Tool>,
    /// Reads that are not granted because the gateway would withhold them, each with the reason.
    pub withheld_reads: Vec<(Tool, String)>,
    pub writes: Vec<Tool>,
}

/// One of the tool's annotations, such as `readOnlyHint`.
pub(super) fn hint(tool: &Tool, name: &str) -> Option<bool> {
    tool.definition.get("annotations")?[name].as_bool()
}

/// Why a name cannot be written safely into a policy, as the rest of a sentence about the name.
pub(crate) fn why_unnameable(name: &str) -> Option<&'static str> {
    if name.contains('*') {
        Some("has a `*`, which a rule would read as a pattern")
    } else if escape_invisible(name) != name {
        Some("has invisible characters")
    } else {
        (name.len() > MAX_NAME_BYTES).then_some("is too long")
    }
}

impl Scaffold {
    /// Leaves out a tool whose name cannot be written safely.
    pub(super) fn propose_tools(&self, lock: &LockFile) -> ProposedTools {
        let nameable = lock.definitions().filter(|(name, _)| why_unnameable(name).is_none());
        let mut proposed = ProposedTools::default();
        for tool in nameable.filter_map(|(_, definition)| Tool::new(definition.clone())) {
            if hint(&tool, "readOnlyHint") != Some(true) {
                proposed.writes.push(tool);
            } else if let Some(why) = why_withheld(&tool, &self.config.upstreams[&self.name]) {
                proposed.withheld_reads.push((tool, why));
            } else {
                proposed.reads.push(tool);
            }
        }
        proposed
    }
}

impl ProposedTools {
    pub(super) fn all(&self) -> impl Iterator<Item = &Tool> {
        self.reads.iter().chain(self.withheld_reads.iter().map(|(tool, _)| tool)).chain(&self.writes)
    }
}
