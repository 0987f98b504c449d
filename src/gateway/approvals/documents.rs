//! Reads and writes the documents that hold approval requests.
//!
//! They are sealed. With a `seal_key` in the config, access to the store is enough neither to read a call's arguments nor
//! to forge its approval.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::history::History;
use super::request::{ApprovalRequest, ApproverDecision, call_digest_of};
use crate::clock::now_ms;
use crate::crypto::digest::{self, Digest};
use crate::gateway::state::Gateway;
use crate::json::Object;
use crate::labels::SeenLabel;
use crate::store::{DocumentContent, DocumentId, Durability, Result};

const HISTORY: &str = "approvals";
/// Apart from the history, which is read far more often.
const ARGUMENTS: &str = "approval-arguments";

/// The approval requests in a gateway's store.
#[derive(Clone, Copy)]
pub(crate) struct Approvals<'a> {
    pub(super) gateway: &'a Gateway,
}

/// What an approver is shown of a call.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ShownArguments {
    /// An object with the model's arguments as they will be sent, without secrets.
    pub values: Value,
    /// The arguments in which the caller chose a name that the tool does not declare.
    pub undeclared: Vec<String>,
    /// Injected arguments, and the caller's claims that go upstream, without secrets.
    pub added: Object,
    /// The values of the lookups that the rules have read, without secrets. They are for approvers only.
    #[serde(default)]
    pub lookups: Object,
    /// The labels on the caller's earlier calls, if a rule has read them.
    #[serde(default)]
    pub labels: Vec<SeenLabel>,
}

impl<'a> Approvals<'a> {
    pub(crate) fn of(gateway: &'a Gateway) -> Self {
        Self { gateway }
    }

    /// The page of a request in the console.
    pub(crate) fn url(&self, id: &str) -> String {
        format!("{}/console/approvals/{id}", self.gateway.snapshot().public_url)
    }

    /// `None` if they have expired with their request.
    pub(crate) async fn arguments(&self, request: &ApprovalRequest) -> Result<Option<ShownArguments>> {
        let (id, binding) = locate(ARGUMENTS, &request.id);
        let store = &self.gateway.store;
        let found = store.count_error(store.backend.document(&id).await)?;
        Ok(found.and_then(|found| self.gateway.seals.open(&binding, &found.content)))
    }

    /// Keeps them until the request expires. Another copy of the call may have stored them already.
    pub(super) async fn store_arguments(&self, request: &ApprovalRequest, arguments: &ShownArguments) -> Result<()> {
        let (id, binding) = locate(ARGUMENTS, &request.id);
        let content = || DocumentContent::until(self.gateway.seals.seal(&binding, arguments), request.expires_at);
        self.gateway.store.update_document(&id, |found| (found.is_none().then(content), ())).await
    }

    /// A time in the past removes them.
    pub(super) async fn keep_arguments_until(&self, request: &ApprovalRequest, until: u64) -> Result<()> {
        let (id, _) = locate(ARGUMENTS, &request.id);
        self.gateway
            .store
            .update_document(&id, |found| (found.map(|it| DocumentContent::until(it.to_owned(), until)), ()))
            .await
    }

    /// `None` if there is no such request, or it has expired.
    pub(in crate::gateway) async fn request(&self, id: &str) -> Result<Option<ApprovalRequest>> {
        let Some(call) = call_digest_of(id) else { return Ok(None) };
        Ok(self.history(call).await?.find(id, now_ms()).cloned())
    }

    pub(super) async fn history(&self, call: &str) -> Result<History> {
        let (id, binding) = locate(HISTORY, call);
        let store = &self.gateway.store;
        let found = store.count_error(store.backend.document(&id).await)?;
        Ok(self.open_history(&binding, found.as_ref().map(|found| found.content.as_str())))
    }

    /// Stores the history if `change` succeeds. `change` is called again whenever another writer was quicker.
    pub(super) async fn change_history<T, E>(
        &self,
        call: &str,
        durability: Durability,
        mut change: impl FnMut(&mut History) -> std::result::Result<T, E>,
    ) -> Result<std::result::Result<T, E>> {
        let (id, binding) = locate(HISTORY, call);
        let update = |sealed: Option<&str>| {
            let mut history = self.open_history(&binding, sealed);
            let result = change(&mut history);
            let content = result
                .is_ok()
                .then(|| DocumentContent::until(self.gateway.seals.seal(&binding, &history), history.kept_until()));
            (content, result)
        };
        self.gateway.store.update_document_with(durability, &id, update).await
    }

    /// The history as it stands now, after expiries and blocks. One that does not open grants nothing.
    fn open_history(&self, binding: &Digest, sealed: Option<&str>) -> History {
        let mut history: History =
            sealed.and_then(|sealed| self.gateway.seals.open(binding, sealed)).unwrap_or_default();
        let now = now_ms();
        history.forget_expired(now);
        let blocks = &self.gateway.blocks;
        for request in &mut history.requests {
            let is_requester_blocked = blocks.blocked_since_ms(&request.issuer, &request.subject, request.created_at);
            let is_blocked = |it: &ApproverDecision| blocks.blocked_since_ms(&it.issuer, &it.subject, it.at);
            request.may_continue =
                request.expires_at > now && !is_requester_blocked && !request.decisions.iter().any(is_blocked);
            if !request.state.is_open() {
                continue;
            }
            if is_requester_blocked {
                request.void("The requester was blocked.");
            }
            for decision in &mut request.decisions {
                decision.is_void = is_blocked(decision);
            }
        }
        history
    }
}

/// A document's id, and the binding of its seal. The binding keeps a seal from being copied to another document.
fn locate(kind: &'static str, name: &str) -> (DocumentId, Digest) {
    let binding = digest::of_fields([kind, name]);
    (DocumentId::new(kind, &binding), binding)
}
