//! Labelled series for the metrics that every request updates.
//!
//! `prometheus_client`'s `Family` hashes labels with SipHash, and holds one metric for each lookup. Here the
//! hash is a fast one, which is safe because callers cannot choose labels, and a value can hold several metrics.

use std::fmt;
use std::hash::Hash;

use foldhash::HashMap;
use parking_lot::RwLock;
use prometheus_client::encoding::{EncodeLabelSet, EncodeMetric, MetricEncoder};
use prometheus_client::metrics::{MetricType, TypedMetric};

pub(super) struct SeriesMap<K, V> {
    series: RwLock<HashMap<K, V>>,
}

/// The label sets and metrics of one metric name, as a scrape encodes them.
#[derive(Debug)]
pub(super) struct SeriesList<L, M>(Vec<(L, M)>);

impl<K: Clone + Eq + Hash, V: Default> SeriesMap<K, V> {
    pub(super) fn new() -> Self {
        Self { series: RwLock::default() }
    }

    /// Calls `update` with the value for `key`, which is created if it is missing.
    pub(super) fn update(&self, key: &K, update: impl FnOnce(&V)) {
        if let Some(value) = self.series.read().get(key) {
            update(value);
            return;
        }
        update(self.series.write().entry(key.clone()).or_default());
    }

    /// Lists the label set and the metric that `select` takes from each entry.
    pub(super) fn list<L, M>(&self, select: impl Fn(&K, &V) -> (L, M)) -> SeriesList<L, M> {
        SeriesList(self.series.read().iter().map(|(key, value)| select(key, value)).collect())
    }
}

impl<L: EncodeLabelSet, M: EncodeMetric + TypedMetric> EncodeMetric for SeriesList<L, M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (labels, metric) in &self.0 {
            metric.encode(encoder.encode_family(labels)?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
