//! What the policy does to a server's message: it withholds embedded resources, holds a result to its output schema, and
//! applies the `filters`. The offline commands run this too.

use std::sync::Arc;

use chrono::{DateTime, FixedOffset};

use super::embedded::{self, WITHHELD_KEY};
use super::masking::{self, Withheld};
use crate::caller::Caller;
use crate::catalog::Tool;
use crate::gateway::request::{Findings, add_id};
use crate::json::Object;
use crate::mcp::Reply;
use crate::policy::{Embedding, Facts, Policy, ResultFilter, TargetKind, TargetPolicy};

/// The request that a server's message belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub policy: &'a TargetPolicy,
    /// As they were forwarded. `None` for a resource and for a completion.
    pub arguments: Option<&'a Object>,
    pub tool: Option<&'a Tool>,
    /// What conditions see as `now`, if that is not the present.
    pub now: Option<DateTime<FixedOffset>>,
}

/// An upstream's policy, for one caller.
#[derive(Clone, Copy)]
pub(crate) struct ResultPolicy<'a> {
    pub policy: &'a Policy,
    pub caller: &'a Caller,
}

impl ResultPolicy<'_> {
    /// For the final reply to a request, live or replayed.
    pub(crate) fn filter_reply(
        &self,
        reply: &mut Reply,
        origin: Origin,
        findings: &mut Findings,
    ) -> Result<(), Withheld> {
        if origin.policy.settings.validate_output
            && let Some(schema) = origin.tool.and_then(Tool::output_schema)
            && !reply.is_error()
            && let Reply::Result(result) = reply
        {
            schema.check(result.raw("structuredContent")).map_err(Withheld::by_output_schema)?;
        }
        self.filter_message(reply, Some(origin), findings)
    }

    /// For any message of a server. One without an `origin` may belong to any request of the caller.
    pub(super) fn filter_message(
        &self,
        message: &mut Reply,
        origin: Option<Origin>,
        findings: &mut Findings,
    ) -> Result<(), Withheld> {
        self.withhold_embedded(message, findings);
        if self.policy.filters.is_empty() {
            return Ok(());
        }
        let mut filters = self.filters_for(origin);
        self.add_filters_for_embedded(message, &mut filters);
        masking::apply(&filters, message, origin.and_then(|origin| origin.tool), findings)
    }

    /// The filters that apply to a request, including those in monitor mode.
    pub(super) fn filters_for(&self, origin: Option<Origin>) -> Vec<Arc<ResultFilter>> {
        let Some(Origin { policy, arguments, now, .. }) = origin else {
            let facts = Facts::new(self.caller, TargetKind::Tool, "");
            return self.policy.filters.iter().filter(|filter| filter.may_apply(facts)).cloned().collect();
        };
        let target = policy.target();
        let facts = || {
            let present = Facts::new(self.caller, target.kind, &target.name);
            Facts { arguments, now: now.unwrap_or(present.now), ..present }
        };
        policy.filters.iter().filter(|filter| filter.applies(facts())).cloned().collect()
    }

    pub(super) fn withhold_embedded(&self, message: &mut Reply, findings: &mut Findings) {
        if self.policy.restricts_resources() {
            findings.withheld += embedded::withhold(message, &mut self.decide_embedded(&mut findings.monitored));
        }
        if let Reply::Result(result) = message
            && findings.withheld > 0
        {
            result.set_within("_meta", WITHHELD_KEY, findings.withheld);
        }
    }

    /// A filter on a resource follows its contents into whatever message embeds them, and covers that whole message.
    fn add_filters_for_embedded(&self, message: &mut Reply, filters: &mut Vec<Arc<ResultFilter>>) {
        if !self.policy.filters.iter().any(|filter| filter.names_resources()) {
            return;
        }
        embedded::withhold(message, &mut |uri| {
            for filter in self.policy.filters_for_embedded(self.caller, uri) {
                if !filters.iter().any(|known| Arc::ptr_eq(known, &filter)) {
                    filters.push(filter);
                }
            }
            false
        });
    }

    /// Says of a URI whether its contents must be withheld, and notes the monitors that would have withheld them.
    fn decide_embedded(&self, monitored: &mut Vec<String>) -> impl FnMut(&str) -> bool {
        move |uri| match self.policy.decide_embedded(self.caller, uri) {
            Embedding::Withhold => true,
            Embedding::Deliver(monitors) => {
                for rule in monitors {
                    add_id(monitored, &rule.id);
                }
                false
            }
        }
    }
}
