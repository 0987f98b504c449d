//! The first words with a server: `initialize`, or `server/discover` under the stateless revision.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use crate::cache::{BoundedMap, bounded_map};
use crate::crypto::digest::Digest;
use crate::json;
use crate::json::{Object, RawObject};
use crate::mcp::{
    Method, Reply, Revision, RpcError, {self},
};
use crate::text::quoted;
use crate::upstream::link::Link;
use crate::upstream::protocol::encoding::Call;
use crate::upstream::{ClientProfile, Failure, FailureKind, Peer, Upstream};

/// An older server may meet `server/discover` with silence.
const DISCOVER_PATIENCE: Duration = Duration::from_secs(10);
/// How long a server is taken to be of the other generation before it is asked again.
const REFUSAL_KEPT: Duration = Duration::from_secs(30);

/// The last good answer for each profile, which outlives an outage, or the last refusal.
pub(in crate::upstream) struct Greetings(BoundedMap<Digest, Result<RawObject, Instant>>);

impl Default for Greetings {
    fn default() -> Self {
        Self(bounded_map(4096))
    }
}

impl Greetings {
    pub(in crate::upstream) fn forget(&self, peer: &Peer) {
        self.0.lock().pop(&peer.profile);
    }
}

impl Upstream {
    /// What the server says about itself to this peer.
    pub(crate) async fn server_info(&self, peer: &Peer) -> Result<RawObject, Failure> {
        let asking = async {
            let permit = self.breakers.admit(None)?;
            let greeted = self.greet(peer, true).await;
            permit.record(greeted.as_ref().err().map(|failure| failure.kind));
            greeted
        };
        let greeted =
            tokio::time::timeout(self.settings.timeout(), asking).await.unwrap_or_else(|_| Err(Failure::timeout()));
        let kept = self.greetings.0.lock().get(&peer.profile).cloned().and_then(Result::ok);
        match greeted {
            Ok(_) => kept.ok_or_else(|| Failure::unusable("its greeting was lost")),
            Err(failure)
                if matches!(
                    failure.kind,
                    FailureKind::Unreachable | FailureKind::Faulty | FailureKind::Timeout | FailureKind::CircuitOpen(_)
                ) =>
            {
                kept.ok_or(failure)
            }
            Err(failure) => Err(failure),
        }
    }

    /// A link on which the peer's requests can be sent.
    pub(in crate::upstream) async fn connect(&self, peer: &Peer) -> Result<Link, Failure> {
        let link = self.greet(peer, false).await?;
        self.restore(peer, &link).await?;
        Ok(link)
    }

    /// Only a successful discover proves the stateless revision: an older server may well answer
    /// other requests without a handshake, and misread them.
    async fn greet(&self, peer: &Peer, afresh: bool) -> Result<Link, Failure> {
        let known =
            self.greetings.0.lock().get(&peer.profile).map(|kept| kept.as_ref().map(drop).map_err(Instant::elapsed));
        if known.is_some_and(|known| known.is_err_and(|age| age < REFUSAL_KEPT)) {
            return Err(Failure::new(FailureKind::GenerationMismatch, "it refused this revision a moment ago"));
        }
        let greeting = async {
            match self.open(peer).await? {
                (link, None) if peer.session.is_none() && (afresh || known != Some(Ok(()))) => {
                    let hello = Box::pin(discover(&link, &peer.client)).await?;
                    Ok((link, Some(hello)))
                }
                opened => Ok::<_, Failure>(opened),
            }
        };
        match greeting.await {
            Ok((link, hello)) => {
                if let Some(hello) = hello.filter(|_| afresh || known != Some(Ok(()))) {
                    self.greetings.0.lock().put(peer.profile, Ok(hello));
                }
                Ok(link)
            }
            Err(failure) => {
                if failure.kind == FailureKind::GenerationMismatch {
                    self.greetings.0.lock().put(peer.profile, Err(Instant::now()));
                }
                Err(failure)
            }
        }
    }

    /// Tells a new session or process what the client had asked of the old one.
    async fn restore(&self, peer: &Peer, link: &Link) -> Result<(), Failure> {
        let Some(session) = &peer.session else { return Ok(()) };
        let requests: Vec<_> = {
            let state = session.state.lock();
            if state.restored_on == Some(link.epoch) {
                return Ok(());
            }
            let level =
                state.log_level.iter().map(|level| (Method::SetLogLevel, json!({ "level": self.level_to_ask(level) })));
            level.chain(state.subscriptions.iter().map(|uri| (Method::Subscribe, json!({ "uri": uri })))).collect()
        };
        for (method, params) in requests {
            Box::pin(link.ask(Call::new(method, json::into_object(params)))).await?;
        }
        session.state.lock().restored_on = Some(link.epoch);
        Ok(())
    }

    /// A process that several sessions use logs everything, and the gateway filters for each.
    pub(crate) fn level_to_ask<'a>(&self, level: &'a str) -> &'a str {
        if self.pools_sessions() { "debug" } else { level }
    }
}

pub(in crate::upstream) async fn discover(link: &Link, terms: &Arc<ClientProfile>) -> Result<RawObject, Failure> {
    // The answer is kept for others, so it must not depend on what one client calls itself.
    let call = Call::on_terms(
        Method::Discover,
        Object::new(),
        &ClientProfile::new(terms.revision, terms.capabilities.clone(), None),
    );
    let older = |cause: &str| Failure::new(FailureKind::GenerationMismatch, format!("server/discover failed: {cause}"));
    let lists_revision = |hello: &RawObject| {
        hello.get("supportedVersions").is_some_and(|versions| {
            versions.as_array().is_some_and(|all| all.contains(&terms.revision.as_str().into()))
        })
    };
    match tokio::time::timeout(DISCOVER_PATIENCE, link.ask(call)).await {
        Ok(Ok(Reply::Result(hello))) if lists_revision(&hello) => Ok(hello),
        Ok(Ok(_)) => Err(older("it does not offer the revision")),
        Ok(Err(failure)) if matches!(failure.kind, FailureKind::Unusable | FailureKind::GenerationMismatch) => {
            Err(older(&failure.cause))
        }
        Ok(Err(failure)) => Err(failure),
        Err(_) => Err(older("no answer")),
    }
}

pub(in crate::upstream) fn initialize_params(terms: &ClientProfile) -> Object {
    json::into_object(
        json!({ "protocolVersion": terms.revision.as_str(), "capabilities": terms.capabilities, "clientInfo": terms.client_info }),
    )
}

/// The server's answer to `initialize`, and the revision that it chose.
pub(in crate::upstream) fn initialized(reply: Reply) -> Result<(RawObject, Revision), Failure> {
    let hello = match reply {
        Reply::Result(hello) => hello,
        Reply::Error(error) => {
            let newer = [RpcError::METHOD_NOT_FOUND, RpcError::INVALID_PARAMS, RpcError::UNSUPPORTED_VERSION]
                .contains(&error.code);
            let kind = if newer { FailureKind::GenerationMismatch } else { FailureKind::Rejected };
            return Err(Failure::new(kind, format!("initialize failed: {}", quoted(&error.message))));
        }
    };
    let revision = hello.get("protocolVersion").and_then(|name| Revision::parse_handshake(name.as_str()?));
    let revision = revision.ok_or_else(|| {
        Failure::new(FailureKind::GenerationMismatch, "it chose a revision that the gateway does not speak")
    })?;
    Ok((hello, revision))
}

/// The whole handshake, on a link that is one session already.
pub(in crate::upstream) async fn initialize(
    link: &Link,
    terms: &ClientProfile,
) -> Result<(RawObject, Revision), Failure> {
    let greeted = initialized(link.ask(Call::new(Method::Initialize, initialize_params(terms))).await?)?;
    confirm(link).await.map(|()| greeted)
}

pub(in crate::upstream) async fn confirm(link: &Link) -> Result<(), Failure> {
    let posted = link.post(mcp::encode_notification("notifications/initialized", &Object::new())).await;
    posted.or_else(|ending| ending.into_reply().map(drop))
}
