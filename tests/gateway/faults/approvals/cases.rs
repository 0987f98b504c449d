//! What the approvers sent and the server ran for each case, and the promises that are checked against that.

use std::collections::BTreeMap;

use super::super::server::{Refund, Server};
use super::{AMOUNT, MANAGERS};

#[derive(Default)]
pub(in crate::faults) struct Cases {
    /// A case is its own index.
    pub(super) all: Vec<Case>,
    pub(super) calls: u64,
}

#[derive(Default, Debug)]
pub(super) struct Case {
    /// The decisions that were sent, by the id of their request.
    pub requests: BTreeMap<String, Request>,
    /// Oldest first.
    pub runs: Vec<Refund>,
}

#[derive(Default, Debug)]
pub(super) struct Request {
    pub decisions: Vec<Decision>,
}

/// Times are in Unix milliseconds.
#[derive(Debug)]
pub(super) struct Decision {
    pub manager: &'static str,
    /// `approve`, `deny` or `revoke`.
    pub action: &'static str,
    pub sent_at: u64,
    pub answered_at: u64,
    pub receipt: Receipt,
}

/// What an approver learns of a decision.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Receipt {
    Taken,
    /// The request was revoked before, and this decision changed nothing.
    AlreadyRevoked,
    /// The request is gone, or its state rules the decision out.
    Refused,
    /// No answer came, or the store failed. The decision may have taken effect.
    InDoubt,
    /// An answer that no fault excuses.
    Unexpected(String),
}

impl Cases {
    pub(in crate::faults) fn add_runs(&mut self, server: &Server) {
        for refund in server.refunds() {
            self.all[refund.case].runs.push(refund);
        }
    }

    pub(in crate::faults) fn broken_promises(&self) -> Vec<String> {
        let cases = self.all.iter().enumerate();
        cases.filter_map(|(number, case)| Some(format!("case {number} {}: {case:?}", case.broken_promise()?))).collect()
    }

    /// Whether the run has tried enough to show anything: most approvals led to a call, and some were taken back.
    pub(in crate::faults) fn has_made_progress(&self) -> bool {
        self.sum(|case| case.runs.len()) > self.sum(Case::lost_approvals) && self.stopped() > 0
    }

    pub(in crate::faults) fn figures(&self) -> Vec<(&'static str, u64)> {
        let in_doubt = |request: &Request| request.decisions.iter().filter(|it| it.receipt == Receipt::InDoubt).count();
        let decisions = |count: &dyn Fn(&Request) -> usize| self.sum(|case| case.requests.values().map(count).sum());
        vec![
            ("approvals, cases", self.all.len() as u64),
            ("approvals, calls", self.calls),
            ("approvals, decisions", decisions(&|request| request.decisions.len())),
            ("approvals, decisions in doubt", decisions(&in_doubt)),
            ("approvals, given", self.sum(|case| case.count(Request::is_certainly_approved))),
            ("approvals, revoked or denied", self.stopped()),
            ("approvals, cases never approved", self.sum(|case| (case.count(Request::may_run) == 0).into())),
            ("approvals, runs", self.sum(|case| case.runs.len())),
            ("approvals, runs too many", self.sum(|case| case.runs.len().saturating_sub(case.count(Request::may_run)))),
            ("approvals, lost without a run", self.sum(Case::lost_approvals)),
        ]
    }

    /// The requests that were denied or revoked although someone had approved them.
    fn stopped(&self) -> u64 {
        self.sum(|case| case.count(|request| request.is_stopped() && request.may_be_approved_at().is_some()))
    }

    fn sum(&self, of: impl Fn(&Case) -> usize) -> u64 {
        self.all.iter().map(of).sum::<usize>() as u64
    }
}

impl Case {
    fn broken_promise(&self) -> Option<&'static str> {
        let requests = || self.requests.values();
        let mut approved_at =
            Vec::from_iter(requests().filter(|it| it.may_run()).flat_map(Request::may_be_approved_at));
        approved_at.sort_unstable();
        if self.runs.iter().any(|run| run.amount != AMOUNT) {
            Some("ran with arguments that nobody approved")
        } else if approved_at.is_empty() && !self.runs.is_empty() {
            Some("ran without an approval")
        } else if self.runs.len() > approved_at.len() {
            Some("used an approval twice")
        } else if self.runs.iter().zip(approved_at).any(|(run, approved_at)| run.at < approved_at) {
            Some("ran before it was approved")
        } else if requests().flat_map(|it| &it.decisions).any(|it| matches!(it.receipt, Receipt::Unexpected(_))) {
            Some("got an unexpected answer to a decision")
        } else {
            None
        }
    }

    /// A gateway that is killed between using an approval and sending the call loses one, for example.
    fn lost_approvals(&self) -> usize {
        self.count(Request::is_certainly_approved).saturating_sub(self.runs.len())
    }

    fn count(&self, counts: impl Fn(&Request) -> bool) -> usize {
        self.requests.values().filter(|request| counts(request)).count()
    }
}

impl Request {
    pub(super) fn may_run(&self) -> bool {
        self.may_be_approved_at().is_some() && !self.is_stopped()
    }

    /// The first moment at which both managers may have approved.
    pub(super) fn may_be_approved_at(&self) -> Option<u64> {
        let first_of = |manager| {
            let may_count = |it: &&Decision| matches!(it.receipt, Receipt::Taken | Receipt::InDoubt);
            self.approvals_of(manager).filter(may_count).map(|it| it.sent_at).min()
        };
        Some(first_of(MANAGERS[0])?.max(first_of(MANAGERS[1])?))
    }

    fn is_certainly_approved(&self) -> bool {
        let has_approved = |manager| self.approvals_of(manager).any(|it| it.receipt == Receipt::Taken);
        let may_stop = |it: &Decision| it.action != "approve" && it.receipt != Receipt::Refused;
        MANAGERS.into_iter().all(has_approved) && !self.decisions.iter().any(may_stop)
    }

    /// A manager has been told that the request is denied or revoked.
    fn is_stopped(&self) -> bool {
        let stops = |it: &Decision| it.action != "approve" && it.receipt == Receipt::Taken;
        self.decisions.iter().any(|it| stops(it) || it.receipt == Receipt::AlreadyRevoked)
    }

    fn approvals_of(&self, manager: &str) -> impl Iterator<Item = &Decision> {
        self.decisions.iter().filter(move |it| it.action == "approve" && it.manager == manager)
    }
}

#[test]
fn a_decision_in_doubt_may_allow_a_run_and_only_an_acknowledged_one_forbids_it() {
    use Receipt::*;
    let decision = |manager, action, receipt| Decision { manager, action, sent_at: 10, answered_at: 20, receipt };
    for (second_approval, revocation, runs_at, verdict) in [
        (Taken, Refused, &[15][..], None),
        (InDoubt, InDoubt, &[15], None),
        (Taken, Refused, &[15, 30], Some("used an approval twice")),
        (Taken, Refused, &[5], Some("ran before it was approved")),
        (Refused, Refused, &[15], Some("ran without an approval")),
        (Taken, Taken, &[15], Some("ran without an approval")),
        (Taken, AlreadyRevoked, &[15], Some("ran without an approval")),
    ] {
        let decisions = vec![
            decision(MANAGERS[0], "approve", Taken),
            decision(MANAGERS[1], "approve", second_approval),
            decision(MANAGERS[0], "revoke", revocation),
        ];
        let runs = runs_at.iter().map(|&at| Refund { case: 0, amount: AMOUNT, gateway: 0, at }).collect();
        let case = Case { requests: [("id".to_owned(), Request { decisions })].into(), runs };
        assert_eq!(case.broken_promise(), verdict, "{case:?}");
    }
}
