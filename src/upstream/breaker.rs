//! Circuit breakers. The upstream's counts failed connections, and each tool's counts timeouts and server
//! errors, so that one slow tool does not block the others.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::outcome::{Failure, FailureKind};
use crate::cache::{BoundedMap, bounded_map};
use crate::config::upstream::Breaker as BreakerSettings;

/// The longest wait that is suggested to a caller while a probe is in flight.
const RETRY_DURING_PROBE: Duration = Duration::from_secs(1);

pub(crate) struct Breakers {
    settings: BreakerSettings,
    /// `None` if each caller has separate processes, where one failure says nothing about the others.
    upstream: Option<Arc<CircuitBreaker>>,
    tools: BoundedMap<String, Arc<CircuitBreaker>>,
}

/// Permission to send one request. If it is dropped without [`Self::record`], the request is not counted.
#[must_use]
pub(super) struct BreakerPermit {
    upstream: Option<AdmittedRequest>,
    tool: Option<AdmittedRequest>,
}

struct CircuitBreaker {
    settings: BreakerSettings,
    state: Mutex<BreakerState>,
    /// Whether `state` is closed with no failures. While it is, a successful request takes no lock.
    is_healthy: AtomicBool,
}

#[derive(Clone, Copy)]
enum BreakerState {
    Closed {
        failures: u16,
    },
    Open {
        until: Instant,
    },
    /// One request, the probe, is testing whether the server has recovered.
    HalfOpen,
}

/// A request that one breaker has let through.
struct AdmittedRequest {
    breaker: Arc<CircuitBreaker>,
    is_probe: bool,
}

/// What one request's outcome means to one breaker.
#[derive(Clone, Copy, PartialEq)]
enum HealthSignal {
    Success,
    Failure,
    Neutral,
}

impl Breakers {
    pub(super) fn new(settings: BreakerSettings, is_one_server: bool) -> Self {
        Self { settings, upstream: is_one_server.then(|| CircuitBreaker::new(settings)), tools: bounded_map(16_384) }
    }

    pub(super) fn admit(&self, tool: Option<&str>) -> Result<BreakerPermit, Failure> {
        let tool =
            tool.map(|name| self.tools.lock().get_or_insert_ref(name, || CircuitBreaker::new(self.settings)).clone());
        Ok(BreakerPermit {
            tool: tool.map(CircuitBreaker::admit).transpose()?,
            upstream: self.upstream.clone().map(CircuitBreaker::admit).transpose()?,
        })
    }

    /// Each breaker's tool name and whether it is open. The upstream's own breaker has the name `""`.
    pub(crate) fn states(&self) -> Vec<(String, bool)> {
        let is_open = |breaker: &CircuitBreaker| !matches!(*breaker.state.lock(), BreakerState::Closed { .. });
        let mut states = vec![(String::new(), self.upstream.as_deref().is_some_and(is_open))];
        states.extend(self.tools.lock().iter().map(|(name, breaker)| (name.clone(), is_open(breaker))));
        states
    }
}

impl BreakerPermit {
    /// `None` stands for any reply, even an error: "not found" does not mean that the server is unhealthy.
    pub(super) fn record(self, failure: Option<FailureKind>) {
        let (for_upstream, for_tool) = match failure {
            Some(FailureKind::Unreachable) => (HealthSignal::Failure, HealthSignal::Neutral),
            Some(FailureKind::Timeout | FailureKind::ServerError) => (HealthSignal::Neutral, HealthSignal::Failure),
            Some(
                FailureKind::Overloaded
                | FailureKind::NoCredential
                | FailureKind::CredentialUnavailable
                | FailureKind::CircuitOpen(_),
            ) => (HealthSignal::Neutral, HealthSignal::Neutral),
            _ => (HealthSignal::Success, HealthSignal::Success),
        };
        if let Some(request) = self.upstream {
            request.record(for_upstream);
        }
        if let Some(request) = self.tool {
            request.record(for_tool);
        }
    }
}

impl CircuitBreaker {
    fn new(settings: BreakerSettings) -> Arc<Self> {
        let state = Mutex::new(BreakerState::Closed { failures: 0 });
        Arc::new(Self { settings, state, is_healthy: AtomicBool::new(true) })
    }

    fn admit(self: Arc<Self>) -> Result<AdmittedRequest, Failure> {
        if self.is_healthy.load(Relaxed) {
            return Ok(AdmittedRequest { breaker: self, is_probe: false });
        }
        let refuse = |wait| Err(Failure::new(FailureKind::CircuitOpen(wait), "the circuit breaker is open"));
        let mut state = self.state.lock();
        let is_probe = match *state {
            BreakerState::Closed { .. } => false,
            BreakerState::HalfOpen => return refuse(self.settings.open_for.0.min(RETRY_DURING_PROBE)),
            BreakerState::Open { until } => {
                let remaining = until.saturating_duration_since(Instant::now());
                if !remaining.is_zero() {
                    return refuse(remaining);
                }
                *state = BreakerState::HalfOpen;
                true
            }
        };
        drop(state);
        Ok(AdmittedRequest { breaker: self, is_probe })
    }
}

impl AdmittedRequest {
    fn record(mut self, signal: HealthSignal) {
        let is_success = signal == HealthSignal::Success;
        if signal == HealthSignal::Neutral || (is_success && !self.is_probe && self.breaker.is_healthy.load(Relaxed)) {
            return;
        }
        let BreakerSettings { failures: threshold, open_for } = self.breaker.settings;
        let is_probe = std::mem::take(&mut self.is_probe);
        let mut state = self.breaker.state.lock();
        *state = match *state {
            // A request that was admitted before the breaker opened is ignored.
            BreakerState::Open { .. } | BreakerState::HalfOpen if !is_probe => return,
            _ if is_success => BreakerState::Closed { failures: 0 },
            BreakerState::Closed { failures } if failures + 1 < threshold => {
                BreakerState::Closed { failures: failures + 1 }
            }
            _ => BreakerState::Open { until: Instant::now() + open_for.0 },
        };
        self.breaker.is_healthy.store(is_success, Relaxed);
    }
}

impl Drop for AdmittedRequest {
    /// A probe that ends without a result lets the next request probe at once.
    fn drop(&mut self) {
        if self.is_probe {
            *self.breaker.state.lock() = BreakerState::Open { until: Instant::now() };
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const OPEN_FOR: Duration = Duration::from_secs(30);

    fn breakers() -> Breakers {
        Breakers::new(BreakerSettings::default(), true)
    }

    fn fail(breakers: &Breakers, tool: &str, kind: FailureKind, times: usize) {
        for _ in 0..times {
            breakers.admit(Some(tool)).unwrap().record(Some(kind));
        }
    }

    fn refusal(breakers: &Breakers, tool: &str) -> Option<FailureKind> {
        breakers.admit(Some(tool)).err().map(|failure| failure.kind)
    }

    #[tokio::test(start_paused = true)]
    async fn timeouts_open_one_tools_breaker_and_failed_connections_the_upstreams() {
        let breakers = breakers();
        fail(&breakers, "slow", FailureKind::Timeout, 5);
        assert_eq!(breakers.states(), [(String::new(), false), ("slow".to_owned(), true)]);
        assert!(breakers.admit(Some("slow")).is_err());
        fail(&breakers, "other", FailureKind::Unreachable, 5);
        assert!(breakers.admit(Some("third")).is_err() && breakers.admit(None).is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_resets_the_count() {
        let breakers = breakers();
        fail(&breakers, "a", FailureKind::Timeout, 4);
        breakers.admit(Some("a")).unwrap().record(None);
        fail(&breakers, "a", FailureKind::Timeout, 4);
        assert!(breakers.admit(Some("a")).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn the_gateways_own_failures_neither_count_nor_reset_the_count() {
        let breakers = breakers();
        fail(&breakers, "a", FailureKind::ServerError, 4);
        for kind in [FailureKind::Overloaded, FailureKind::NoCredential, FailureKind::CredentialUnavailable] {
            fail(&breakers, "a", kind, 5);
        }
        fail(&breakers, "a", FailureKind::ServerError, 1);
        assert_eq!(refusal(&breakers, "a"), Some(FailureKind::CircuitOpen(OPEN_FOR)));
    }

    #[tokio::test(start_paused = true)]
    async fn separate_processes_have_no_common_breaker() {
        let breakers = Breakers::new(BreakerSettings::default(), false);
        fail(&breakers, "a", FailureKind::Unreachable, 10);
        assert_eq!(refusal(&breakers, "a"), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_gives_the_remaining_time_and_a_failed_probe_restarts_it() {
        let breakers = breakers();
        fail(&breakers, "a", FailureKind::Timeout, 5);
        advance(Duration::from_secs(20)).await;
        assert_eq!(refusal(&breakers, "a"), Some(FailureKind::CircuitOpen(Duration::from_secs(10))));

        advance(Duration::from_secs(10)).await;
        let probe = breakers.admit(Some("a")).unwrap();
        assert_eq!(refusal(&breakers, "a"), Some(FailureKind::CircuitOpen(RETRY_DURING_PROBE)));
        probe.record(Some(FailureKind::Timeout));
        assert_eq!(refusal(&breakers, "a"), Some(FailureKind::CircuitOpen(OPEN_FOR)));
    }

    #[tokio::test(start_paused = true)]
    async fn only_one_probe_at_a_time_can_close_the_breaker() {
        let breakers = breakers();
        let admitted_earlier = breakers.admit(Some("a")).unwrap();
        fail(&breakers, "a", FailureKind::Unreachable, 5);
        admitted_earlier.record(None);
        assert_eq!(refusal(&breakers, "a"), Some(FailureKind::CircuitOpen(OPEN_FOR)));

        advance(OPEN_FOR).await;
        let abandoned = breakers.admit(None).unwrap();
        assert!(breakers.admit(None).is_err());
        drop(abandoned);
        fail(&breakers, "a", FailureKind::Unreachable, 1);
        assert!(breakers.admit(None).is_err());

        advance(OPEN_FOR).await;
        breakers.admit(None).unwrap().record(None);
        assert!([breakers.admit(None), breakers.admit(None)].iter().all(Result::is_ok));
    }
}
