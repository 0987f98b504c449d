//! An approval request as one person is shown it, in the API and on the pages.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::console::error::Result;
use crate::console::view::{ShownLabel, Timestamp};
use crate::gateway::approvals::{
    ApprovalAction, ApprovalRequest, ApprovalState, Approvals, RequestedRule, RuleProgress, ShownArguments, Viewer,
};

/// A call that needs the approval of another person than its caller.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Approval {
    pub id: String,
    pub state: ApprovalState,
    /// The request's page in the console.
    pub url: String,
    /// The requester's issuer, as policies name it.
    pub issuer: String,
    /// The requester.
    pub subject: String,
    /// The person who is responsible for the requester's API key, and so cannot decide.
    pub owner: Option<String>,
    pub upstream: String,
    /// `tool`, `prompt` or `resource`.
    pub kind: String,
    /// The name of the tool or the prompt, or the URI of the resource. An operation is written as TOOL#OPERATION.
    pub tool: String,
    /// All the arguments, with secrets redacted. A model chose them, so show them only as text. They are null if the
    /// store has lost them, and then the request cannot be approved.
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    pub arguments: Option<Value>,
    /// The arguments in which the caller chose a name that the tool does not declare.
    pub undeclared_arguments: Vec<String>,
    /// What the gateway adds to the call: injected arguments, and the caller's claims that go to the server.
    pub added_by_gateway: serde_json::Map<String, Value>,
    /// The values of the lookups that the rules read when the request was opened. Null stands for one that had no value.
    /// They are empty for anyone who may not decide the request.
    pub lookups: serde_json::Map<String, Value>,
    /// The labels on the requester's earlier calls, if a rule read them.
    pub labels: Vec<ShownLabel>,
    /// The `call_digest` of the audit lines of this call and its decisions.
    pub call_digest: String,
    /// Each of these must have its approvals.
    pub rules: Vec<Rule>,
    pub created_at: Timestamp,
    /// When the request is forgotten. The last approval moves this, to give the agent time to send the call.
    pub expires_at: Timestamp,
    /// When the call ran under this approval.
    pub used_at: Option<Timestamp>,
    /// When an identical call last ran under an earlier approval.
    pub identical_ran_at: Option<Timestamp>,
    /// Why the gateway itself has revoked the request.
    pub void_because: Option<String>,
    /// Oldest first.
    pub decisions: Vec<Decision>,
    /// What the person who is asking can do with the request now.
    pub actions: Vec<ApprovalAction>,
    /// The person who is asking is the requester, or the owner of the requester's key.
    #[serde(skip)]
    pub is_own: bool,
    /// Their approval already counts wherever it can.
    #[serde(skip)]
    pub has_approved: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ApprovalRule")]
pub(super) struct Rule {
    pub id: String,
    pub reason: Option<String>,
    /// Who may decide, in words.
    pub by: String,
    /// How many different people must approve.
    pub count: usize,
    /// How many of them have approved.
    pub approvals: usize,
    /// False if the policy no longer has the rule.
    pub in_force: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ApprovalDecision")]
pub(super) struct Decision {
    pub action: ApprovalAction,
    pub issuer: String,
    pub subject: String,
    pub note: Option<String>,
    pub at: Timestamp,
    /// The person has been blocked since, so their approval no longer counts.
    pub void: bool,
}

impl Approval {
    pub(super) async fn load(approvals: Approvals<'_>, viewer: Viewer<'_>, request: ApprovalRequest) -> Result<Self> {
        let shown = approvals.arguments(&request).await?;
        let has_arguments = shown.is_some();
        let ShownArguments { values, undeclared, added, lookups, labels } = shown.unwrap_or_default();
        let rights = approvals.rights(viewer, &request);
        let may_decide = rights.may_decide && request.state == ApprovalState::Pending;
        let actions = [
            (ApprovalAction::Approve, may_decide && !rights.has_approved && has_arguments),
            (ApprovalAction::Deny, may_decide),
            (ApprovalAction::Revoke, rights.may_revoke && request.state.is_open()),
        ];
        let progress = approvals.progress(&request);
        Ok(Self {
            url: approvals.url(&request.id),
            call_digest: request.call_digest().to_owned(),
            used_at: request.used_at().map(Timestamp),
            is_own: request.is_own(&viewer.person.subject),
            has_approved: rights.has_approved,
            tool: request.full_name(),
            id: request.id,
            state: request.state,
            issuer: request.issuer,
            subject: request.subject,
            owner: request.owner,
            upstream: request.upstream,
            kind: request.kind,
            arguments: has_arguments.then_some(values),
            undeclared_arguments: undeclared,
            added_by_gateway: added,
            lookups: if rights.may_decide { lookups } else { Default::default() },
            labels: labels.iter().map(ShownLabel::from).collect(),
            rules: request.rules.into_iter().map(|rule| Rule::new(rule, &progress)).collect(),
            created_at: Timestamp(request.created_at),
            expires_at: Timestamp(request.expires_at),
            identical_ran_at: request.identical_ran_at.map(Timestamp),
            void_because: request.void_because,
            decisions: Vec::from_iter(request.decisions.into_iter().map(|decision| Decision {
                action: decision.action,
                issuer: decision.issuer,
                subject: decision.subject,
                note: decision.note,
                at: Timestamp(decision.at),
                void: decision.is_void && decision.action == ApprovalAction::Approve,
            })),
            actions: actions.into_iter().filter_map(|(action, is_possible)| is_possible.then_some(action)).collect(),
        })
    }

    pub(super) fn allows(&self, action: ApprovalAction) -> bool {
        self.actions.contains(&action)
    }

    /// An approved request stops being so if an approver is blocked, or if one of its rules becomes stricter.
    pub(super) fn is_satisfied(&self) -> bool {
        self.rules.iter().filter(|rule| rule.in_force).all(Rule::is_satisfied)
    }
}

impl Decision {
    pub(super) fn verb(&self) -> &'static str {
        match self.action {
            ApprovalAction::Approve => "approved",
            ApprovalAction::Deny => "denied",
            ApprovalAction::Revoke => "revoked",
        }
    }
}

impl Rule {
    pub(super) fn is_satisfied(&self) -> bool {
        self.approvals >= self.count
    }

    /// Approvals are judged under the policy in force, so `by` and `count` are that policy's while it has the rule.
    fn new(RequestedRule { id, reason, by, count }: RequestedRule, progress: &[RuleProgress]) -> Self {
        match progress.iter().find(|progress| progress.rule.rule.id == id) {
            Some(RuleProgress { rule, approvals }) => {
                let (by, count) = (rule.approvers.by.to_string(), rule.approvers.count);
                Self { id, reason, by, count, approvals: *approvals, in_force: true }
            }
            None => Self { id, reason, by, count, approvals: 0, in_force: false },
        }
    }
}
