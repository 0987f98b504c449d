//! Metrics about approval requests and their notifications.

use std::sync::Arc;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

const EVENTS: [&str; 6] = ["requested", "approved", "denied", "revoked", "used", "given_back"];

#[derive(Clone, Default)]
pub(crate) struct ApprovalMetrics {
    events: Family<EventLabels, Counter>,
    notifications: Family<NotificationLabels, Counter>,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct EventLabels {
    upstream: Arc<str>,
    event: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct NotificationLabels {
    receiver: &'static str,
    outcome: &'static str,
}

impl ApprovalMetrics {
    /// Starts the series of an upstream that has an `approve` rule at zero.
    pub(crate) fn add_upstream(&self, upstream: &Arc<str>) {
        for event in EVENTS {
            self.events.get_or_create(&EventLabels { upstream: upstream.clone(), event }).inc_by(0);
        }
    }

    /// Starts the series of a kind of receiver at zero.
    pub(crate) fn add_receiver(&self, receiver: &'static str) {
        for outcome in ["delivered", "failed"] {
            self.notifications.get_or_create(&NotificationLabels { receiver, outcome }).inc_by(0);
        }
    }

    /// `event` is one of [`EVENTS`].
    pub(crate) fn count(&self, upstream: &str, event: &'static str) {
        self.events.get_or_create(&EventLabels { upstream: upstream.into(), event }).inc();
    }

    pub(crate) fn count_notification(&self, receiver: &'static str, is_delivered: bool) {
        let outcome = if is_delivered { "delivered" } else { "failed" };
        self.notifications.get_or_create(&NotificationLabels { receiver, outcome }).inc();
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("approvals", "What has become of approval requests at this gateway", self.events.clone());
        registry.register(
            "approval_notifications",
            "Notifications of approval requests that were delivered or given up",
            self.notifications.clone(),
        );
    }
}
