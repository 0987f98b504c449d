//! Waits for a response, until a timeout, a cancellation or the gateway's shutdown ends the wait.

use std::pin::Pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// What can end a wait.
#[derive(Clone, Copy)]
pub(super) struct WaitLimits<'a> {
    /// Nothing moves it.
    pub deadline: Instant,
    pub shutdown: Option<&'a CancellationToken>,
    /// `None` once the client has been answered, and a write goes on without it.
    pub client: Option<ClientLimits<'a>>,
}

/// What ends a wait for as long as the client is part of it.
#[derive(Clone, Copy)]
pub(super) struct ClientLimits<'a> {
    pub cancellation: &'a CancellationToken,
    pub idle_timeout: Duration,
    /// When the server last showed progress, or last waited for the client. The idle timeout counts from here.
    pub last_activity: &'a (dyn Fn() -> Instant + Sync),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Interruption {
    Cancelled,
    IdleTimeout,
    Deadline,
    Shutdown,
}

/// After an interruption `response` can be waited for again. A response that is ready wins over any interruption.
pub(super) async fn await_response<F: Future>(
    mut response: Pin<&mut F>,
    limits: WaitLimits<'_>,
) -> Result<F::Output, Interruption> {
    let idle_at = || limits.client.map(|client| (client.last_activity)() + client.idle_timeout);
    let cancelled = async {
        match limits.client {
            Some(client) => client.cancellation.cancelled().await,
            None => std::future::pending().await,
        }
    };
    let timed_out = async {
        loop {
            match idle_at().filter(|idle_at| *idle_at < limits.deadline) {
                Some(due) => tokio::time::sleep_until(due).await,
                None => break tokio::time::sleep_until(limits.deadline).await,
            }
            if idle_at().is_some_and(|due| due <= Instant::now()) {
                return Interruption::IdleTimeout;
            }
        }
        Interruption::Deadline
    };
    tokio::select! {
        biased;
        output = &mut response => Ok(output),
        Some(()) = OptionFuture::from(limits.shutdown.map(CancellationToken::cancelled)) => Err(Interruption::Shutdown),
        () = cancelled => Err(Interruption::Cancelled),
        interruption = timed_out => Err(interruption),
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use parking_lot::Mutex;
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// A wait with an idle timeout of 10 s and a deadline in 60 s.
    struct Setup {
        started: Instant,
        last_activity: Mutex<Instant>,
        cancellation: CancellationToken,
        shutdown: CancellationToken,
    }

    impl Setup {
        fn new() -> Self {
            let started = Instant::now();
            Self {
                started,
                last_activity: Mutex::new(started),
                cancellation: CancellationToken::new(),
                shutdown: CancellationToken::new(),
            }
        }

        /// Gives how the wait ended, and how many seconds after the start.
        async fn wait(
            &self,
            response: Pin<&mut impl Future<Output = ()>>,
            has_client: bool,
        ) -> (Result<(), Interruption>, u64) {
            let last_activity = || *self.last_activity.lock();
            let client = ClientLimits {
                cancellation: &self.cancellation,
                idle_timeout: 10 * SECOND,
                last_activity: &last_activity,
            };
            let limits = WaitLimits {
                deadline: self.started + 60 * SECOND,
                shutdown: Some(&self.shutdown),
                client: has_client.then_some(client),
            };
            (await_response(response, limits).await, self.started.elapsed().as_secs())
        }

        /// A server that reports progress every 8 s, `times` times over, and then works for `rest` more seconds.
        async fn server(&self, times: usize, rest: u32) {
            for _ in 0..times {
                sleep(8 * SECOND).await;
                *self.last_activity.lock() = Instant::now();
            }
            sleep(rest * SECOND).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn progress_restarts_the_idle_timeout_and_never_moves_the_deadline() {
        for (times, rest, expected) in [
            (0, 9, (Ok(()), 9)),
            (0, 11, (Err(Interruption::IdleTimeout), 10)),
            (3, 9, (Ok(()), 33)),
            (3, 11, (Err(Interruption::IdleTimeout), 34)),
            (100, 0, (Err(Interruption::Deadline), 60)),
        ] {
            let setup = Setup::new();
            assert_eq!(setup.wait(pin!(setup.server(times, rest)), true).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn without_its_client_a_wait_outlasts_a_cancellation_and_the_idle_timeout() {
        for (rest, expected) in [(30, (Ok(()), 30)), (90, (Err(Interruption::Deadline), 60))] {
            let setup = Setup::new();
            let mut response = pin!(setup.server(0, rest));
            setup.cancellation.cancel();
            assert_eq!(setup.wait(response.as_mut(), true).await, (Err(Interruption::Cancelled), 0));
            assert_eq!(setup.wait(response, false).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn shutdown_ends_every_wait_but_a_ready_response_is_still_taken() {
        let setup = Setup::new();
        setup.shutdown.cancel();
        assert_eq!(setup.wait(pin!(setup.server(0, 5)), false).await, (Err(Interruption::Shutdown), 0));
        assert_eq!(setup.wait(pin!(async {}), true).await, (Ok(()), 0));
    }
}
