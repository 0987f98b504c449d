//! The tools that a first policy can name, as reads and writes.

use crate::catalog::pins::LockFile;
use crate::json::Object;
use crate::text::escape_invisible;

const MAX_NAME_BYTES: usize = 256;

pub(super) struct ProposedTool<'a> {
    pub name: &'a str,
    pub definition: &'a Object,
}

pub(super) struct ProposedTools<'a> {
    /// Those that the server marks as read-only.
    pub reads: Vec<ProposedTool<'a>>,
    pub writes: Vec<ProposedTool<'a>>,
}

impl ProposedTool<'_> {
    pub(super) fn read_only_hint(&self) -> Option<bool> {
        self.definition.get("annotations")?["readOnlyHint"].as_bool()
    }
}

impl<'a> ProposedTools<'a> {
    /// Leaves out a tool whose name cannot be written safely. A `*` in it, for one, would make a rule a pattern.
    pub(super) fn of(lock: &'a LockFile) -> Self {
        let is_nameable =
            |name: &str| !name.contains('*') && escape_invisible(name) == name && name.len() <= MAX_NAME_BYTES;
        let tools = lock.definitions().map(|(name, definition)| ProposedTool { name, definition });
        let (reads, writes) =
            tools.filter(|tool| is_nameable(tool.name)).partition(|tool| tool.read_only_hint() == Some(true));
        Self { reads, writes }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.writes.is_empty()
    }
}
