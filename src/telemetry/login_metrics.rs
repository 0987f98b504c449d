//! Counts what becomes of the accounts that are connected to upstreams.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

const EVENTS: [&str; 4] = ["connected", "disconnected", "refreshed", "ended"];

#[derive(Default)]
pub(crate) struct LoginMetrics(Family<[(&'static str, String); 2], Counter>);

impl LoginMetrics {
    /// Starts the series of an upstream that has a `login` at zero.
    pub(crate) fn add_upstream(&self, upstream: &str) {
        for event in EVENTS {
            self.add(upstream, event, 0);
        }
    }

    /// `event` is one of [`EVENTS`].
    pub(crate) fn count(&self, upstream: &str, event: &'static str) {
        self.add(upstream, event, 1);
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("logins", "What has become of connected accounts at this gateway", self.0.clone());
    }

    fn add(&self, upstream: &str, event: &str, amount: u64) {
        self.0.get_or_create(&[("upstream", upstream.to_owned()), ("event", event.to_owned())]).inc_by(amount);
    }
}
