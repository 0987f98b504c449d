//! The state that all connections and processes of one upstream share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;

use crate::buffers::BufferPool;
use crate::crypto::random;
use crate::upstream::protocol::generations::Generations;

pub(crate) struct UpstreamState {
    pub name: String,
    pub generations: Generations,
    /// Wakes the streams that wait for their process to run again.
    pub process_started: Notify,
    pub buffers: BufferPool,
    tool_changes: AtomicU64,
}

impl UpstreamState {
    pub(crate) fn new(name: &str, buffered_bytes: usize) -> Self {
        Self {
            name: name.to_owned(),
            generations: Generations::default(),
            process_started: Notify::new(),
            buffers: BufferPool::new(buffered_bytes),
            tool_changes: AtomicU64::new(0),
        }
    }

    pub(crate) fn tool_changes(&self) -> u64 {
        self.tool_changes.load(Relaxed)
    }

    pub(crate) fn record_tool_change(&self) {
        self.tool_changes.fetch_add(1, Relaxed);
    }
}

/// An epoch for a new session or process. It is random, because replicas compare the epochs of the sessions that they
/// continue.
pub(in crate::upstream) fn new_epoch() -> u64 {
    u64::from_be_bytes(random::bytes()) >> 14
}
