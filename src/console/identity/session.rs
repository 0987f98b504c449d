//! Sessions. A sealed cookie names one, and the store holds it, so signing out ends it at every replica.
//!
//! One document holds all of a person's sessions, which bounds how many they can have.

use std::time::Duration;

use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::person::Person;
use crate::clock::{millis, now_ms};
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, SealedCookie};
use crate::console::site::Site;
use crate::crypto::digest::{self, Digest};
use crate::crypto::random;
use crate::store::{DocumentContent, DocumentId, Durability};

const COOKIE: SealedCookie<Session> = SealedCookie::named("session");
/// A further sign-in ends the person's oldest session.
const MAX_SESSIONS_PER_PERSON: usize = 16;
/// The largest ID tokens in use, Entra's with many groups, need about a third of this.
const MAX_CREDENTIAL_BYTES: usize = 32 << 10;

/// What the cookie holds.
#[derive(Serialize, Deserialize)]
pub(in crate::console) struct Session {
    id: String,
    /// The person's identity when they signed in.
    owner: Digest,
    started_ms: u64,
}

/// What the store holds. Whoever reads the store learns neither the session's id nor the person's claims.
#[derive(Serialize, Deserialize)]
struct StoredSession {
    name: String,
    expires_ms: u64,
    sealed_credential: String,
}

impl Session {
    /// Stores a new session, and sets its cookie in `response`.
    pub(in crate::console) async fn start(
        site: &Site,
        person: &Person,
        credential: &Credential,
        response: &mut Response,
    ) -> Result<()> {
        let session = Self { id: random::hex::<32>(), owner: person.caller.identity, started_ms: now_ms() };
        let lifetime = site.settings().session_lifetime();
        let sealed_credential = site.gateway.seals.seal(&session.binding(), credential);
        if sealed_credential.len() > MAX_CREDENTIAL_BYTES {
            return Err(ConsoleError::unauthenticated("The provider's ID token has too many claims to keep."));
        }
        let expires_ms = session.started_ms + millis(lifetime);
        let add = |sessions: &mut Vec<StoredSession>| {
            let sealed_credential = sealed_credential.clone();
            sessions.insert(0, StoredSession { name: session.name(), expires_ms, sealed_credential });
            sessions.truncate(MAX_SESSIONS_PER_PERSON);
        };
        session.update_stored(site, add).await?;
        COOKIE.set(site, response, &session, lifetime);
        Ok(())
    }

    /// The session that the request's cookie names, and whose it is. A person who is refused for a block is put in
    /// `blocked`, so that the audit line can name them.
    pub(in crate::console) async fn resume(
        site: &Site,
        headers: &HeaderMap,
        blocked: &mut Option<Person>,
    ) -> Result<(Self, Person)> {
        let ended = || ConsoleError::unauthenticated("You are not signed in, or your session has ended.");
        let session = COOKIE.read(site, headers).await?.ok_or_else(ended)?;
        // A reload may have shortened the lifetime.
        if session.started_ms + millis(site.settings().session_lifetime()) <= now_ms() {
            return Err(ended());
        }
        let store = &site.gateway.store;
        let document = store.count_error(store.backend.document(&session.document_id()).await)?;
        let sessions = unexpired(document.as_ref().map(|document| document.content.as_str()));
        let name = session.name();
        let stored = sessions.into_iter().find(|stored| stored.name == name).ok_or_else(ended)?;
        let credential: Credential =
            site.unseal(&session.binding(), &stored.sealed_credential).await?.ok_or_else(ended)?;
        let person = credential.person(site)?;
        // A reload may have given the key or the claims to another subject.
        if person.caller.identity != session.owner {
            return Err(ended());
        }
        // A block ends the sessions that began before it for good. While it lasts, the person is told of it.
        if site.gateway.blocks.blocked_since_ms(&person.caller.issuer, &person.caller.subject, session.started_ms) {
            person.require_not_blocked(site).inspect_err(|_| *blocked = Some(person))?;
            return Err(ended());
        }
        Ok((session, person))
    }

    pub(in crate::console) async fn end(&self, site: &Site, response: &mut Response) -> Result<()> {
        let name = self.name();
        self.update_stored(site, |sessions| sessions.retain(|stored| stored.name != name)).await?;
        COOKIE.clear(site, response);
        Ok(())
    }

    /// The value that this session's forms carry. Another site cannot know it.
    pub(in crate::console) fn form_token(&self) -> String {
        digest::short(&digest::of_fields(["console form", &self.id]))
    }

    async fn update_stored(&self, site: &Site, change: impl Fn(&mut Vec<StoredSession>)) -> Result<()> {
        let update = |content: Option<&str>| {
            let mut sessions = unexpired(content);
            change(&mut sessions);
            let last_expiry = sessions.iter().map(|stored| stored.expires_ms).max().unwrap_or_default();
            let keep = Duration::from_millis(last_expiry.saturating_sub(now_ms())) + Duration::from_secs(1);
            (Some(DocumentContent { text: serde_json::json!(sessions).to_string(), keep }), ())
        };
        // A failover must not bring back a session that has been ended.
        Ok(site.gateway.store.update_document_with(Durability::Replicated, &self.document_id(), update).await?)
    }

    fn document_id(&self) -> DocumentId {
        DocumentId::new("console-sessions", &self.owner)
    }

    /// Tells this session from the person's others, and gives nothing of it away.
    pub(in crate::console) fn name(&self) -> String {
        digest::short(&digest::of_fields(["console session name", &self.id]))
    }

    fn binding(&self) -> Digest {
        digest::of_fields(["console session", &self.id])
    }
}

fn unexpired(content: Option<&str>) -> Vec<StoredSession> {
    let mut sessions: Vec<StoredSession> = content.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    sessions.retain(|stored| stored.expires_ms > now_ms());
    sessions
}
