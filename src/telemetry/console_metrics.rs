//! Counts sign-ins to the console, and the requests that it refuses.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

type Label = (&'static str, &'static str);

#[derive(Default)]
pub(crate) struct ConsoleMetrics {
    sign_ins: Family<[Label; 2], Counter>,
    refusals: Family<[Label; 1], Counter>,
}

impl ConsoleMetrics {
    pub(crate) fn sign_in(&self, with: &'static str, outcome: &'static str) {
        self.sign_ins.get_or_create(&[("with", with), ("outcome", outcome)]).inc();
    }

    pub(crate) fn refusal(&self, outcome: &'static str) {
        self.refusals.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("console_sign_ins", "Attempts to sign in to the console", self.sign_ins.clone());
        registry.register(
            "console_refusals",
            "Console requests with a wrong credential, from another site, or by a person who may not make them",
            self.refusals.clone(),
        );
    }
}
