//! Where the running gateway fetches what a request's conditions need: `seen` from the store, and lookups from servers.

use tokio::time::Instant;

use super::consult::FactSource;
use super::decide::{Decision, label_list};
use super::live::LiveEnvironment;
use super::lookup::{self, Purpose};
use crate::clock::now_ms;
use crate::gateway::refusal::{RequestError, messages};
use crate::gateway::request::{AuditRecord, Operation};
use crate::limits::WithinRates;
use crate::policy::{Consulted, Facts, Lookup, LookupValue, TargetPolicy};

pub(in crate::gateway) struct LiveFacts<'a> {
    live: &'a LiveEnvironment<'a>,
    own_labels: Vec<String>,
    /// Names the request in the lines of its lookups.
    pub(super) request: AuditRecord,
    purpose: Purpose,
}

/// Applies the rules that `decision` has postponed. Most calls have none.
pub(super) async fn consult(
    live: &LiveEnvironment<'_>,
    operation: &Operation,
    decision: &mut Decision,
    record: &mut AuditRecord,
) -> Result<Consulted, RequestError> {
    if let Some(consulted) = decision.permitted.consulted() {
        return Ok(consulted);
    }
    let started = Instant::now();
    let source = Box::new(LiveFacts::new(live, operation, record));
    let verdict = Box::pin(decision.consult(&*source, &operation.caller, &mut record.findings)).await;
    if !decision.fetched.lookups.is_empty() {
        *record.time_at_upstream.get_or_insert_default() += started.elapsed();
    }
    verdict
}

impl<'a> LiveFacts<'a> {
    pub(in crate::gateway) fn new(live: &'a LiveEnvironment<'a>, operation: &Operation, record: &AuditRecord) -> Self {
        Self { live, own_labels: operation.own_labels(), request: record.for_same_request(), purpose: Purpose::Rules }
    }

    pub(super) fn for_verify(self) -> Self {
        Self { purpose: Purpose::Verify, ..self }
    }
}

impl FactSource for LiveFacts<'_> {
    async fn seen(&self, policy: &TargetPolicy, facts: Facts<'_>) -> Result<Vec<String>, RequestError> {
        let id = label_list(self.live, policy, facts)?;
        let list = id.read(&self.live.context.gateway.store).await.map_err(|error| messages::store_error(&error))?;
        let names = list.in_force(now_ms()).map(|seen| &seen.label);
        let seen = names.filter(|name| !self.own_labels.contains(name)).cloned().collect();
        self.live.label_list.get_or_init(|| list.into());
        Ok(seen)
    }

    async fn look_up(
        &self,
        lookup: &Lookup,
        facts: Facts<'_>,
        rates: &WithinRates,
    ) -> Result<LookupValue, RequestError> {
        Box::pin(lookup::make(self.live, &self.request, lookup, facts, rates, self.purpose)).await
    }
}
