//! The first exchange with a new process, which shows that it has started and which generation it speaks.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::mcp::Method;
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind};
use crate::upstream::protocol::client_profile::ClientProfile;
use crate::upstream::protocol::negotiation::Negotiated;
use crate::upstream::protocol::{discovery, handshake};

/// A process gets this long to start even if `timeout` is shorter. A later request then finds it ready.
const MIN_STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
/// After this much silence, a second request is sent to see whether the process is reading at all.
const SECOND_REQUEST_AFTER: Duration = Duration::from_secs(2);
/// A process that has answered the second request has this much longer to answer `server/discover`.
const DISCOVERY_GRACE: Duration = Duration::from_secs(15);

/// `request_timeout` is the upstream's `timeout`.
pub(super) async fn negotiate(
    link: &Link,
    client: &ClientProfile,
    request_timeout: Duration,
) -> Result<Negotiated, Failure> {
    let negotiating = async {
        if !client.revision.is_stateless() {
            return handshake::initialize(link, client).await;
        }
        tokio::select! {
            biased;
            info = discovery::discover(link, client) => Ok(Negotiated { info: info?, revision: client.revision }),
            () = until_discovery_is_ignored(link, client, request_timeout) => {
                Err(Failure::new(FailureKind::GenerationMismatch, "the process ignores server/discover"))
            }
        }
    };
    timeout(request_timeout.max(MIN_STARTUP_TIMEOUT), negotiating).await.unwrap_or_else(|_| {
        let hint = if client.revision.is_stateless() { "; if it is an older server, set its `revision`" } else { "" };
        Err(Failure::new(FailureKind::Timeout, format!("the process did not start within `timeout`{hint}")))
    })
}

/// An older server may never answer a method that it does not know. Unlike a server that is still starting, it answers
/// `tools/list`, which every revision has.
async fn until_discovery_is_ignored(link: &Link, client: &ClientProfile, request_timeout: Duration) {
    // The request that waits for the process should hear of it before its own timeout.
    let latest = Instant::now() + request_timeout.mul_f32(0.9);
    sleep(SECOND_REQUEST_AFTER.min(request_timeout / 4)).await;
    if link.ask(discovery::own_request(Method::ListTools, client)).await.is_err() {
        return std::future::pending().await;
    }
    let answered = Instant::now();
    sleep_until(latest.clamp(answered + SECOND_REQUEST_AFTER / 4, answered + DISCOVERY_GRACE)).await;
}
