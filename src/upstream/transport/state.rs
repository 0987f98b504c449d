//! The state that all connections and processes of one upstream share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::limits::BufferBudget;

pub(crate) struct UpstreamState {
    pub name: String,
    pub(super) buffers: BufferBudget,
    tool_changes: AtomicU64,
}

impl UpstreamState {
    pub(crate) fn new(name: &str, buffered_bytes: usize) -> Self {
        Self { name: name.to_owned(), buffers: BufferBudget::new(buffered_bytes), tool_changes: AtomicU64::new(0) }
    }

    pub(crate) fn tool_changes(&self) -> u64 {
        self.tool_changes.load(Relaxed)
    }

    pub(crate) fn record_tool_change(&self) {
        self.tool_changes.fetch_add(1, Relaxed);
    }
}
