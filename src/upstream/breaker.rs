//! Circuit breakers. Each stops only the requests that its failures say something about.
//!
//! | Breaker of | Counts |
//! |---|---|
//! | The upstream | Connections that could not be opened |
//! | One caller's use of a tool | That caller's timeouts, server errors and broken connections |
//! | A tool | The same, and opens only if they are not nearly all one caller's |
//!
//! An open breaker lets one request through after each delay, as a probe. Any answer closes it.

mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::table::CircuitTable;
use super::outcome::{Failure, FailureKind};
use crate::config::upstream::Breaker as BreakerSettings;
use crate::crypto::digest::Digest;

/// The delay between probes while the whole upstream may be down, so that it is served soon after it is back.
const OUTAGE_DELAY: Duration = Duration::from_secs(1);
/// The default delay between probes of a tool that fails while the upstream answers other requests.
const TOOL_DELAY: Duration = Duration::from_secs(30);
/// A caller's breaker is not reported as open once that caller has left its probe unused for this long.
const CALLER_GONE_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Breakers {
    settings: BreakerSettings,
    /// False if callers have separate processes, where one caller's failure says nothing about the others.
    is_one_server: bool,
    /// Whether there is any circuit. While there is none, a request that succeeds takes no lock.
    has_failures: AtomicBool,
    was_tried: AtomicBool,
    has_answered: AtomicBool,
    circuits: Mutex<Circuits>,
}

/// Permission to send one request. If it is dropped without [`Self::record`], the request is not counted.
#[must_use]
pub(super) struct BreakerPermit<'a> {
    breakers: &'a Breakers,
    tool: Option<Arc<str>>,
    caller: Digest,
    /// The open breakers for which this request is a probe.
    probing: Vec<Scope>,
}

struct Circuits {
    /// Only a scope whose last request failed has an entry.
    by_scope: CircuitTable<Scope, Circuit>,
    /// Counts the upstream's answers while there is any circuit.
    answers: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scope {
    Upstream,
    Tool(Arc<str>),
    ToolForCaller(Arc<str>, Digest),
}

struct Circuit {
    /// The failures in a row, by caller. They are not counted once the breaker has opened.
    failures: HashMap<Digest, u32>,
    /// [`Circuits::answers`] at the last failure.
    answers_at_last_failure: u64,
    /// `None` while the breaker is closed.
    next_probe: Option<Instant>,
    delay: Duration,
}

impl Breakers {
    pub(super) fn new(settings: BreakerSettings, is_one_server: bool) -> Self {
        let circuits = Mutex::new(Circuits { by_scope: CircuitTable::new(), answers: 0 });
        let [has_failures, was_tried, has_answered] = [false; 3].map(AtomicBool::new);
        Self { settings, is_one_server, has_failures, was_tried, has_answered, circuits }
    }

    /// Whether any request to the upstream has been admitted.
    pub(crate) fn was_tried(&self) -> bool {
        self.was_tried.load(Relaxed)
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// `tool` is `None` for a request that is not a tool call. `caller` is the caller's identity.
    pub(super) fn admit(&self, tool: Option<Arc<str>>, caller: Digest) -> Result<BreakerPermit<'_>, Failure> {
        let mut permit = BreakerPermit { breakers: self, tool, caller, probing: Vec::new() };
        set_once(&self.was_tried);
        if !self.has_failures.load(Relaxed) {
            return Ok(permit);
        }
        let now = Instant::now();
        let scopes = Vec::from_iter(permit.tool_scopes().chain([Scope::Upstream]));
        let circuits = &mut self.circuits.lock().by_scope;
        let latest_probe = scopes.iter().filter_map(|scope| circuits.peek(scope)?.next_probe).max();
        if let Some(at) = latest_probe.filter(|at| *at > now) {
            return Err(Failure::new(FailureKind::CircuitOpen(at - now), "the circuit breaker is open"));
        }
        for scope in scopes {
            if let Some(circuit) = circuits.get_mut(&scope).filter(|circuit| circuit.next_probe.is_some()) {
                circuit.next_probe = Some(now + circuit.delay);
                permit.probing.push(scope);
            }
        }
        Ok(permit)
    }

    /// Whether a breaker is open, for the upstream (under the name `""`) and for each tool whose last call failed.
    pub(crate) fn states(&self) -> BTreeMap<String, bool> {
        let mut states = BTreeMap::from([(String::new(), false)]);
        for (scope, circuit) in self.circuits.lock().by_scope.iter() {
            let (name, is_open) = match scope {
                Scope::Upstream => ("", circuit.next_probe.is_some()),
                Scope::Tool(name) => (&**name, circuit.next_probe.is_some()),
                Scope::ToolForCaller(name, _) => {
                    (&**name, circuit.next_probe.is_some_and(|at| at.elapsed() < CALLER_GONE_AFTER))
                }
            };
            *states.entry(name.to_owned()).or_default() |= is_open;
        }
        states
    }

    fn update(&self, change: impl FnOnce(&mut Circuits)) {
        let mut circuits = self.circuits.lock();
        change(&mut circuits);
        self.has_failures.store(!circuits.by_scope.is_empty(), Relaxed);
    }

    /// How long a breaker stays open after a failure of this kind.
    fn delay_after(&self, kind: FailureKind, others_are_answered: bool) -> Duration {
        let configured = self.settings.open_for.map(|open_for| open_for.0);
        if !matches!(kind, FailureKind::Timeout | FailureKind::ServerError) {
            return configured.map_or(OUTAGE_DELAY, |open_for| open_for.min(OUTAGE_DELAY));
        }
        configured.unwrap_or(if others_are_answered && self.is_one_server { TOOL_DELAY } else { OUTAGE_DELAY })
    }
}

impl Circuit {
    /// With `needs_several_callers`, half of `threshold` must have befallen others than the caller who failed most.
    fn is_past(&self, threshold: u32, needs_several_callers: bool) -> bool {
        let total = self.failures.values().fold(0, |total: u32, failures| total.saturating_add(*failures));
        let of_others = total - self.failures.values().max().unwrap_or(&0);
        total >= threshold && (!needs_several_callers || of_others >= (threshold / 2).max(1))
    }
}

impl BreakerPermit<'_> {
    pub(super) fn is_probe(&self) -> bool {
        !self.probing.is_empty()
    }

    /// The request has reached the server, which is all that a probe of the upstream's breaker has to show.
    pub(super) fn note_sent(&mut self) {
        if self.probing.pop_if(|scope| *scope == Scope::Upstream).is_some() {
            self.breakers.update(|circuits| {
                circuits.by_scope.pop(&Scope::Upstream);
            });
        }
    }

    /// The server has begun a good answer. Other calls need not wait for its end, but one more failure stops them again.
    pub(super) fn note_answering(&mut self) {
        self.breakers.update(|circuits| {
            for scope in self.probing.drain(..) {
                if let Some(circuit) = circuits.by_scope.get_mut(&scope) {
                    circuit.next_probe = None;
                }
            }
        });
    }

    /// `None` stands for any reply, even an error: "not found" does not mean that the server is unhealthy.
    pub(super) fn record(mut self, failure: Option<FailureKind>) {
        match failure {
            Some(kind @ FailureKind::NoConnection) => {
                if self.breakers.is_one_server {
                    self.count_failure(Scope::Upstream, kind);
                }
            }
            Some(
                kind @ (FailureKind::Unreachable
                | FailureKind::HandshakeFailed
                | FailureKind::Timeout
                | FailureKind::ServerError),
            ) => {
                // The probes of a caller who has been stopped say nothing new about the tool.
                let is_own_probe = matches!(self.probing[..], [Scope::ToolForCaller(..)]);
                for scope in self.tool_scopes() {
                    if !(is_own_probe && matches!(scope, Scope::Tool(_))) {
                        self.count_failure(scope, kind);
                    }
                }
            }
            Some(
                FailureKind::Overloaded
                | FailureKind::Busy
                | FailureKind::OutOfResources
                | FailureKind::NoCredential
                | FailureKind::LoginRequired
                | FailureKind::StoreUnavailable
                | FailureKind::CredentialUnavailable
                | FailureKind::CircuitOpen(_),
            ) => {}
            None
            | Some(
                FailureKind::Unusable
                | FailureKind::Rejected
                | FailureKind::HeadersRefused
                | FailureKind::RateLimited(_)
                | FailureKind::SessionLost
                | FailureKind::GenerationMismatch
                | FailureKind::NoCommonRevision,
            ) => self.count_answer(),
        }
    }

    fn tool_scopes(&self) -> impl Iterator<Item = Scope> + use<> {
        let for_caller = self.tool.clone().map(|tool| Scope::ToolForCaller(tool, self.caller));
        let for_all = self.tool.clone().filter(|_| self.breakers.is_one_server).map(Scope::Tool);
        for_caller.into_iter().chain(for_all)
    }

    fn count_answer(&mut self) {
        self.probing.clear();
        set_once(&self.breakers.has_answered);
        if self.breakers.has_failures.load(Relaxed) {
            self.breakers.update(|circuits| {
                circuits.answers += 1;
                for scope in self.tool_scopes().chain([Scope::Upstream]) {
                    circuits.by_scope.pop(&scope);
                }
            });
        }
    }

    fn count_failure(&mut self, scope: Scope, kind: FailureKind) {
        let is_probe = self.probing.contains(&scope);
        self.probing.retain(|probed| *probed != scope);
        let needs_several_callers = matches!(scope, Scope::Tool(_));
        let owner = (scope != Scope::Upstream).then_some(self.caller);
        self.breakers.update(|circuits| {
            let answers = circuits.answers;
            let circuit = circuits.by_scope.for_failure(scope, owner, || Circuit {
                failures: HashMap::new(),
                answers_at_last_failure: answers,
                next_probe: None,
                delay: Duration::ZERO,
            });
            // A request that was admitted before the breaker opened does not keep it open for longer.
            if circuit.next_probe.is_some() && !is_probe {
                return;
            }
            let threshold = u32::from(self.breakers.settings.failures);
            let others_are_answered = std::mem::replace(&mut circuit.answers_at_last_failure, answers) != answers;
            if !circuit.is_past(threshold, needs_several_callers) {
                let failures = circuit.failures.entry(self.caller).or_default();
                *failures = failures.saturating_add(1);
            }
            if circuit.is_past(threshold, needs_several_callers) {
                circuit.delay = self.breakers.delay_after(kind, others_are_answered);
                circuit.next_probe = Some(Instant::now() + circuit.delay);
            }
        });
    }
}

impl Drop for BreakerPermit<'_> {
    /// A probe that ends without a result lets the next request probe at once.
    fn drop(&mut self) {
        for scope in &self.probing {
            let circuits = &mut self.breakers.circuits.lock().by_scope;
            if let Some(next_probe) = circuits.get_mut(scope).and_then(|circuit| circuit.next_probe.as_mut()) {
                *next_probe = Instant::now();
            }
        }
    }
}

/// Every request comes here, and a flag that is only read stays in each core's cache.
fn set_once(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}
