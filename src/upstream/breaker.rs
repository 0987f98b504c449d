//! Circuit breakers: one for the upstream, which counts failed connections, and one for each tool,
//! which counts timeouts and server errors. One slow tool so does not take down the others.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cache::{BoundedMap, bounded_map};
use crate::config::upstream::Breaker as Settings;
use crate::upstream::{Failure, FailureKind};

pub(crate) struct Breakers {
    settings: Settings,
    /// `None` where each caller has processes of its own. One that fails says nothing of the others.
    upstream: Option<Arc<Breaker>>,
    tools: BoundedMap<String, Arc<Breaker>>,
}

/// Leave to send one request. Dropped without a verdict, it counts for nothing.
#[must_use]
pub(in crate::upstream) struct Permit {
    upstream: Option<Pass>,
    tool: Option<Pass>,
}

struct Breaker {
    settings: Settings,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
enum State {
    Closed {
        failures: u16,
    },
    Open {
        until: Instant,
    },
    /// One request is finding out whether the server is back.
    Probing,
}

struct Pass {
    breaker: Arc<Breaker>,
    is_probe: bool,
}

impl Breakers {
    pub(in crate::upstream) fn new(settings: Settings, is_one_server: bool) -> Self {
        Self { settings, upstream: is_one_server.then(|| Breaker::new(settings)), tools: bounded_map(16_384) }
    }

    pub(in crate::upstream) fn admit(&self, tool: Option<&str>) -> Result<Permit, Failure> {
        let tool = tool.map(|name| self.tools.lock().get_or_insert_ref(name, || Breaker::new(self.settings)).clone());
        Ok(Permit {
            tool: tool.map(Breaker::admit).transpose()?,
            upstream: self.upstream.clone().map(Breaker::admit).transpose()?,
        })
    }

    /// Whether the upstream's breaker, under the name `""`, and each tool's is open.
    pub(crate) fn states(&self) -> Vec<(String, bool)> {
        let is_open = |breaker: &Breaker| !matches!(*breaker.state.lock(), State::Closed { .. });
        let mut states = vec![(String::new(), self.upstream.as_deref().is_some_and(is_open))];
        states.extend(self.tools.lock().iter().map(|(name, breaker)| (name.clone(), is_open(breaker))));
        states
    }
}

impl Permit {
    /// `None` is an answer, whatever it says: "not found" is no sign of a sick server.
    pub(in crate::upstream) fn record(self, failure: Option<FailureKind>) {
        let (upstream_ok, tool_ok) = match failure {
            Some(FailureKind::Unreachable) => (Some(false), None),
            Some(FailureKind::Timeout | FailureKind::Faulty) if self.tool.is_some() => (None, Some(false)),
            Some(
                FailureKind::Overloaded
                | FailureKind::NoCredential
                | FailureKind::CredentialUnavailable
                | FailureKind::CircuitOpen(_),
            ) => (None, None),
            Some(FailureKind::Timeout | FailureKind::Faulty) => (None, None),
            _ => (Some(true), Some(true)),
        };
        for (pass, ok) in [(self.upstream, upstream_ok), (self.tool, tool_ok)] {
            if let (Some(pass), Some(ok)) = (pass, ok) {
                pass.record(ok);
            }
        }
    }
}

impl Breaker {
    fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, state: Mutex::new(State::Closed { failures: 0 }) })
    }

    fn admit(self: Arc<Self>) -> Result<Pass, Failure> {
        let open = |wait| Err(Failure::new(FailureKind::CircuitOpen(wait), "the circuit breaker is open"));
        let mut state = self.state.lock();
        let is_probe = match *state {
            State::Closed { .. } => false,
            State::Open { until } if until <= Instant::now() => true,
            State::Open { until } => return open(until - Instant::now()),
            State::Probing => return open(self.settings.open_for.0.min(Duration::from_secs(1))),
        };
        if is_probe {
            *state = State::Probing;
        }
        drop(state);
        Ok(Pass { breaker: self, is_probe })
    }
}

impl Pass {
    fn record(mut self, ok: bool) {
        let Settings { failures: threshold, open_for } = self.breaker.settings;
        let is_probe = std::mem::take(&mut self.is_probe);
        let mut state = self.breaker.state.lock();
        *state = match *state {
            // A request from before the breaker opened has no say any more.
            State::Open { .. } | State::Probing if !is_probe => return,
            _ if ok => State::Closed { failures: 0 },
            State::Closed { failures } if failures + 1 < threshold => State::Closed { failures: failures + 1 },
            _ => State::Open { until: Instant::now() + open_for.0 },
        };
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if self.is_probe {
            *self.breaker.state.lock() = State::Open { until: Instant::now() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failing(breakers: &Breakers, tool: &str, kind: FailureKind, times: usize) {
        (0..times).for_each(|_| breakers.admit(Some(tool)).unwrap().record(Some(kind)));
    }

    #[tokio::test(start_paused = true)]
    async fn timeouts_open_one_tool_and_failed_connections_all() {
        let breakers = Breakers::new(Settings::default(), true);
        failing(&breakers, "slow", FailureKind::Timeout, 5);
        assert!(breakers.admit(Some("slow")).is_err());
        failing(&breakers, "other", FailureKind::Unreachable, 5);
        assert!(breakers.admit(Some("third")).is_err() && breakers.admit(None).is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_resets_the_count() {
        let breakers = Breakers::new(Settings::default(), true);
        failing(&breakers, "a", FailureKind::Timeout, 4);
        breakers.admit(Some("a")).unwrap().record(None);
        failing(&breakers, "a", FailureKind::Timeout, 4);
        assert!(breakers.admit(Some("a")).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn one_probe_at_a_time_decides() {
        let breakers = Breakers::new(Settings::default(), true);
        let straggler = breakers.admit(Some("a")).unwrap();
        failing(&breakers, "a", FailureKind::Unreachable, 5);
        straggler.record(None);
        assert_eq!(breakers.admit(None).err().unwrap().kind, FailureKind::CircuitOpen(Duration::from_secs(30)));

        tokio::time::advance(Duration::from_secs(30)).await;
        let abandoned = breakers.admit(None).unwrap();
        assert!(breakers.admit(None).is_err());
        drop(abandoned);
        failing(&breakers, "a", FailureKind::Unreachable, 1);
        assert!(breakers.admit(None).is_err());

        tokio::time::advance(Duration::from_secs(30)).await;
        breakers.admit(None).unwrap().record(None);
        assert!([breakers.admit(None), breakers.admit(None)].iter().all(Result::is_ok));
    }
}
