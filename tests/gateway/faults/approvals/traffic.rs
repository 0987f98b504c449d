//! The agents that send the cases, and the managers who decide them.
//!
//! Cases are prepared ahead, and played at a steady pace. So there are approvals to use and to revoke also in the middle
//! of a failover, when no new one can be given.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::super::history::unix_millis;
use super::cases::{Case, Cases, Decision, Receipt};
use super::{AMOUNT, MANAGERS, agent_of};
use crate::support::*;

const PACE_MILLIS: u64 = 250;
const PREPARERS: usize = 12;
const PREPARED_AHEAD: usize = 32;
const MAX_PLAYING: usize = 32;
const SETTLERS: usize = 48;

/// What happens to a case.
#[derive(Clone, Copy, PartialEq)]
enum Script {
    Approve,
    /// The agent first tries to use the approval for another amount.
    ChangeAmount,
    /// The copies that find the approval used open a second request, which is approved too.
    ApproveTwice,
    /// The second approval comes while the copies wait for it.
    ApproveLate,
    Revoke,
    /// The revocation races with the copies.
    RevokeLate,
    /// A denial races with the second approval.
    DenyLate,
    Deny,
    ApproveByOne,
    Ignore,
}

/// The cases take these in turn.
const SCRIPTS: [Script; 11] = {
    use Script::*;
    [Approve, Revoke, ApproveTwice, RevokeLate, Deny, ChangeAmount, ApproveLate, Revoke, DenyLate, ApproveByOne, Ignore]
};

pub(in crate::faults) struct Traffic {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

struct Shared {
    gateways: Vec<Client>,
    cases: Mutex<Cases>,
    random: Mutex<Rng>,
    stopping: CancellationToken,
}

/// A case whose request has been opened.
struct Prepared {
    case: usize,
    script: Script,
    id: String,
}

impl Traffic {
    pub(in crate::faults) fn start(ports: &[u16], random: Rng) -> Self {
        let gateways = ports.iter().map(|port| Client::new(&format!("http://127.0.0.1:{port}"), "")).collect();
        let stopping = CancellationToken::new();
        let shared = Arc::new(Shared { gateways, cases: Mutex::default(), random: random.into(), stopping });
        let (sender, prepared) = mpsc::channel(PREPARED_AHEAD);
        let mut tasks = JoinSet::from_iter((0..PREPARERS).map(|_| shared.clone().prepare_cases(sender.clone())));
        tasks.spawn(shared.clone().play_cases(prepared));
        Self { shared, tasks }
    }

    /// Lets the cases that are being played end, and then sends every case once more. An approval that a fault has
    /// brought back runs its call here.
    pub(in crate::faults) async fn settle(self) -> Cases {
        let shared = self.shared;
        shared.stopping.cancel();
        self.tasks.join_all().await;
        let count = shared.cases.lock().all.len();
        let settle_part = async |first: usize| {
            for case in (first..count).step_by(SETTLERS) {
                let is_judged = |answer: Answer| {
                    let is_pending = answer.outcome() == "APPROVAL_PENDING";
                    is_pending || answer.refusal()["action"] != "retry"
                };
                let is_settled = async || shared.call(case, AMOUNT, None, PATIENCE).await.is_some_and(is_judged);
                eventually(&format!("case {case} to settle"), is_settled).await;
            }
        };
        join_all((0..SETTLERS).map(settle_part)).await;
        std::mem::take(&mut *shared.cases.lock())
    }
}

impl Shared {
    async fn prepare_cases(self: Arc<Self>, prepared: mpsc::Sender<Prepared>) {
        while let Ok(place) = prepared.reserve().await {
            let case = self.new_case();
            let Some(id) = self.open_request(case).await else { continue };
            let script = SCRIPTS[case % SCRIPTS.len()];
            let approvers = match script {
                Script::Approve | Script::ChangeAmount | Script::ApproveTwice | Script::Revoke | Script::RevokeLate => {
                    &MANAGERS[..]
                }
                Script::ApproveLate | Script::DenyLate | Script::ApproveByOne => &MANAGERS[..1],
                Script::Deny | Script::Ignore => &[],
            };
            join_all(approvers.iter().map(|manager| self.decide(case, &id, manager, "approve"))).await;
            place.send(Prepared { case, script, id });
        }
    }

    fn new_case(&self) -> usize {
        let mut cases = self.cases.lock();
        cases.all.push(Case::default());
        cases.all.len() - 1
    }

    async fn open_request(&self, case: usize) -> Option<String> {
        for _ in 0..10 {
            if let Some(id) = self.call(case, AMOUNT, None, self.patience()).await.as_ref().and_then(pending_id) {
                return Some(id);
            }
            sleep(PACE_MILLIS).await;
        }
        None
    }

    async fn play_cases(self: Arc<Self>, mut prepared: mpsc::Receiver<Prepared>) {
        let mut playing = JoinSet::new();
        while let Some(Some(case)) = self.stopping.run_until_cancelled(prepared.recv()).await {
            if playing.len() == MAX_PLAYING {
                playing.join_next().await.unwrap().unwrap();
            }
            playing.spawn(self.clone().play(case));
            sleep(PACE_MILLIS).await;
        }
        drop(prepared);
        playing.join_all().await;
    }

    async fn play(self: Arc<Self>, Prepared { case, script, id }: Prepared) {
        let [first, second] = MANAGERS;
        let decide = |manager, action| self.decide(case, &id, manager, action);
        match script {
            Script::Revoke => decide(first, "revoke").await,
            Script::Deny => decide(second, "deny").await,
            _ => {}
        }
        let changed = match script {
            Script::ChangeAmount => self.call(case, AMOUNT + 1, None, self.patience()).await,
            _ => None,
        };
        let late_decisions = async {
            sleep(self.below(20)).await;
            match script {
                Script::ApproveLate => decide(second, "approve").await,
                Script::RevokeLate => decide(second, "revoke").await,
                Script::DenyLate => _ = join(decide(second, "approve"), decide(first, "deny")).await,
                _ => {}
            }
        };
        let (mut opened, ()) = join(self.send_copies(case), late_decisions).await;
        opened.remove(&id);
        if script == Script::ApproveTwice
            && let Some(next) = opened.pop_first()
        {
            join_all(MANAGERS.map(|manager| self.decide(case, &next, manager, "approve"))).await;
            opened.extend(self.send_copies(case).await.into_iter().filter(|it| *it != next && *it != id));
        }
        opened.extend(changed.as_ref().and_then(pending_id));
        if matches!(script, Script::ApproveByOne | Script::Ignore) {
            opened.insert(id.clone());
        }
        // This keeps the callers below their limit of pending requests.
        for left_over in opened {
            self.decide(case, &left_over, first, "revoke").await;
        }
    }

    /// Sends the call five times at once: twice without a key, twice under one key, and once under another. Returns the
    /// requests that the copies were told to wait for.
    async fn send_copies(&self, case: usize) -> BTreeSet<String> {
        let [one, other] = [(); 2].map(|()| format!("{case}-{}", self.below(u64::MAX)));
        let send = async |key: Option<&str>| {
            sleep(self.below(10)).await;
            self.call(case, AMOUNT, key, self.patience()).await
        };
        let answers = join_all([None, None, Some(&*one), Some(&*one), Some(&*other)].map(send)).await;
        answers.iter().flatten().filter_map(pending_id).collect()
    }

    /// `None` if no answer came in time.
    async fn call(&self, case: usize, amount: u64, key: Option<&str>, patience: Duration) -> Option<Answer> {
        let upstream = if case % 5 == 3 { "stdio" } else { "http" };
        let client = self.any_gateway(&format!("/mcp/{upstream}"), &agent_of(case));
        let mut arguments = json!({ "case": case, "amount": amount });
        merge(&mut arguments, json!({ "idempotencyKey": key }));
        let message = client.message("tools/call", json!({ "name": "refund", "arguments": arguments }));
        self.cases.lock().calls += 1;
        tokio::time::timeout(patience, client.try_post(&message)).await.ok()?.ok()
    }

    /// Repeats a decision that is in doubt, a few times.
    async fn decide(&self, case: usize, id: &str, manager: &'static str, action: &'static str) {
        for _ in 0..3 {
            let client = self.any_gateway(&format!("/api/approvals/{id}/{action}"), manager);
            let sent_at = unix_millis(SystemTime::now());
            let answer = tokio::time::timeout(self.patience(), client.try_post(&json!({ "note": "" }))).await;
            let receipt = answer.ok().and_then(Result::ok).map_or(Receipt::InDoubt, receipt_of);
            let is_in_doubt = receipt == Receipt::InDoubt;
            let decision = Decision { manager, action, sent_at, answered_at: unix_millis(SystemTime::now()), receipt };
            self.cases.lock().all[case].requests.entry(id.to_owned()).or_default().decisions.push(decision);
            if !is_in_doubt {
                return;
            }
            sleep(self.below(200)).await;
        }
    }

    fn any_gateway(&self, path: &str, key: &str) -> Client {
        let gateway = &self.gateways[self.below(self.gateways.len() as u64) as usize];
        gateway.at(format!("{}{path}", gateway.url)).header("authorization", &format!("Bearer {key}"))
    }

    /// Now and then a client hangs up early.
    fn patience(&self) -> Duration {
        Duration::from_millis(if self.below(10) == 0 { self.below(30) } else { 3000 })
    }

    fn below(&self, limit: u64) -> u64 {
        self.random.lock().u64(..limit)
    }
}

fn pending_id(answer: &Answer) -> Option<String> {
    (answer.outcome() == "APPROVAL_PENDING").then(|| answer.refusal()["approvalId"].as_str().unwrap().to_owned())
}

fn receipt_of(answer: Answer) -> Receipt {
    match answer.status {
        200 => Receipt::Taken,
        409 if answer.text.contains("already revoked") => Receipt::AlreadyRevoked,
        404 | 409 => Receipt::Refused,
        503 => Receipt::InDoubt,
        status => Receipt::Unexpected(format!("{status} {}", answer.text)),
    }
}
