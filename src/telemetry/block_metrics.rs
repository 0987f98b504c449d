//! The metrics of the block list.

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// The state of a gateway's copy of the list, which is read at each scrape.
#[derive(Default)]
pub(crate) struct BlockGauges {
    pub blocks: usize,
    /// Zero if the list has never been read.
    pub read_at_ms: u64,
    pub restorations: u64,
}

impl BlockGauges {
    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("blocked_callers", "Blocks in force at this gateway", ConstGauge::new(self.blocks as i64));
        registry.register(
            "block_list_read_timestamp_seconds",
            "When the block list was last read from the store",
            ConstGauge::new((self.read_at_ms / 1000) as i64),
        );
        registry.register(
            "block_list_restorations",
            "Times that this gateway put back changes of the block list that the store had lost",
            ConstCounter::new(self.restorations),
        );
    }
}
