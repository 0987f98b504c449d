//! One approval request, as it is stored. Times are in Unix milliseconds.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{ApprovalRule, ToolName};
use crate::telemetry::ApprovalAudit;
use crate::text::fold_case;

/// A request's id is its call's digest, followed by this many random bytes in hex.
pub(super) const ID_SUFFIX_BYTES: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ApprovalRequest {
    pub id: String,
    pub state: ApprovalState,
    pub issuer: String,
    pub subject: String,
    /// The person who is responsible for the requester's API key.
    pub owner: Option<String>,
    pub upstream: String,
    /// `tool`, `prompt` or `resource`.
    pub kind: String,
    /// The name of the tool or the prompt, or the resource's URI, without secrets.
    pub tool: String,
    /// Of a tool that has the `operation` setting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// The rules that asked for approval, as they were then.
    pub rules: Vec<RequestedRule>,
    pub created_at: u64,
    /// When the request is forgotten. An approval moves it.
    pub expires_at: u64,
    pub decisions: Vec<ApproverDecision>,
    /// When the same call last ran under an earlier approval.
    pub identical_ran_at: Option<u64>,
    /// Why the gateway itself has revoked the request.
    pub void_because: Option<String>,
    /// The requester, as records name callers.
    pub(super) caller: String,
    pub(super) usage: Option<Usage>,
    /// Whether the call that has used the approval may go on with it, in a later round or a retry. That ends when the request
    /// expires, or someone who had a part in it is blocked. It is worked out at each read.
    #[serde(skip)]
    pub(super) may_continue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ApprovalState {
    Pending,
    Approved,
    Denied,
    Revoked,
    Used,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RequestedRule {
    pub id: String,
    pub reason: Option<String>,
    /// Who may decide, in words.
    pub by: String,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ApprovalAction {
    Approve,
    Deny,
    Revoke,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ApproverDecision {
    pub action: ApprovalAction,
    pub issuer: String,
    pub subject: String,
    pub note: Option<String>,
    pub at: u64,
    /// The digests of the rules for which the person qualified.
    pub(super) rules: Vec<String>,
    /// The person has been blocked since, so their approval no longer counts. It is worked out at each read.
    #[serde(skip)]
    pub is_void: bool,
}

/// The call that has used an approval.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Usage {
    /// Names the round of the call that holds the approval. For a keyed write it is the token of the attempt.
    pub token: String,
    /// The id of the write's record, if the call has a key.
    pub record: Option<String>,
    pub at: u64,
}

impl ApprovalState {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Revoked => "revoked",
            Self::Used => "used",
        }
    }

    /// Whether the request may still lead to a call.
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl ApprovalAction {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Deny => "deny",
            Self::Revoke => "revoke",
        }
    }
}

impl RequestedRule {
    pub(super) fn new(ApprovalRule { rule, approvers }: &ApprovalRule) -> Self {
        Self { id: rule.id.clone(), reason: rule.reason.clone(), by: approvers.by.to_string(), count: approvers.count }
    }
}

impl ApprovalRequest {
    /// The name with the operation, as a policy writes it.
    pub(crate) fn full_name(&self) -> String {
        ToolName { tool: &self.tool, operation: self.operation.as_deref() }.to_string()
    }

    pub(crate) fn call_digest(&self) -> &str {
        call_digest_of(&self.id).unwrap_or_default()
    }

    pub(crate) fn used_at(&self) -> Option<u64> {
        self.usage.as_ref().map(|usage| usage.at)
    }

    /// The note of the denial or the revocation that ended the request.
    pub(in crate::gateway) fn closing_note(&self) -> Option<&str> {
        let closing = self.decisions.last().filter(|decision| decision.action != ApprovalAction::Approve);
        closing.and_then(|decision| decision.note.as_deref())
    }

    /// Whether `subject` is the requester or its key's owner, under any issuer.
    pub(crate) fn is_own(&self, subject: &str) -> bool {
        [Some(&self.subject), self.owner.as_ref()].into_iter().flatten().any(|own| is_same_subject(own, subject))
    }

    /// The different people whose approvals count for `rule`, with their subjects in one letter case.
    pub(super) fn approvers_for(&self, rule: &ApprovalRule) -> BTreeSet<String> {
        let approvals = self.approvals().filter(|approval| approval.rules.contains(&rule.approvers.digest));
        approvals.map(|approval| fold_case(&approval.subject)).collect()
    }

    pub(in crate::gateway) fn satisfies(&self, rule: &ApprovalRule) -> bool {
        self.approvers_for(rule).len() >= rule.approvers.count
    }

    pub(in crate::gateway) fn audit_fields(&self) -> ApprovalAudit {
        let (approval_id, call_digest) = (self.id.clone(), self.call_digest().to_owned());
        ApprovalAudit { approval_id, call_digest, approved_by: Vec::new() }
    }

    /// The subjects whose approvals count for some of `rules`, in the order in which they approved.
    pub(in crate::gateway) fn approved_by(&self, rules: &[ApprovalRule]) -> Vec<String> {
        let counts =
            |approval: &&ApproverDecision| rules.iter().any(|it| approval.rules.contains(&it.approvers.digest));
        let subjects = self.approvals().filter(counts).map(|approval| approval.subject.clone());
        indexmap::IndexSet::<_>::from_iter(subjects).into_iter().collect()
    }

    pub(super) fn void(&mut self, because: &str) {
        self.state = ApprovalState::Revoked;
        self.void_because = Some(because.to_owned());
    }

    fn approvals(&self) -> impl Iterator<Item = &ApproverDecision> {
        let counts =
            |it: &&ApproverDecision| it.action == ApprovalAction::Approve && !it.is_void && !self.is_own(&it.subject);
        self.decisions.iter().filter(counts)
    }
}

/// `None` for text that is no request's id.
pub(super) fn call_digest_of(id: &str) -> Option<&str> {
    id.get(..id.len().checked_sub(2 * ID_SUFFIX_BYTES)?)
}

/// Providers spell one email address in several letter cases. Taking those for one person can only refuse more.
fn is_same_subject(a: &str, b: &str) -> bool {
    fold_case(a) == fold_case(b)
}
