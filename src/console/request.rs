//! A request by a known person who has the route's role. This is what a handler gets.

use std::sync::Arc;

use bytes::Bytes;

use super::error::{ConsoleError, Result};
use super::http::{Response, redirect};
use super::identity::{Person, Role, Session};
use super::site::Site;
use super::view::{Frame, NOTICE, NOTICE_LIFETIME};
use crate::admin::SignedInLog;
use crate::gateway::Gateway;
use crate::gateway::approvals::Viewer;
use crate::text::fold_case;

const MAX_NOTE_CHARACTERS: usize = 2000;

pub(super) struct ConsoleRequest {
    pub site: Site,
    pub person: Arc<Person>,
    /// `None` for a request to the API that came with a key.
    pub session: Option<Arc<Session>>,
    /// The route's path, such as `/writes/{id}/settle`.
    pub route: &'static str,
    /// The decoded values of the route's `{name}` segments.
    pub parameters: Vec<(&'static str, String)>,
    pub query: String,
    pub body: Bytes,
    /// What [`Self::redirect`] had to say to the page that follows.
    pub notice: Option<String>,
    /// The script of an open page asks, and uses only the regions that refresh themselves.
    pub is_refresh: bool,
}

impl ConsoleRequest {
    pub(super) fn gateway(&self) -> &Gateway {
        &self.site.gateway
    }

    /// The value of the route's segment `{name}`.
    pub(super) fn parameter(&self, name: &str) -> &str {
        self.parameters.iter().find(|(known, _)| *known == name).map_or("", |(_, value)| value)
    }

    /// What `layout.html` needs. Every page's template has it in the field `frame`.
    pub(super) fn frame(&self, title: &str) -> Frame {
        let frame = Frame::new(&self.site, title).with_notice(self.notice.clone());
        frame.signed_in(&self.person, self.session.as_deref(), self.route)
    }

    /// Ends a form's handler: the browser goes to `page`, such as `/writes`, which shows `notice` once.
    pub(super) fn redirect(&self, page: &str, notice: &str) -> Result<Response> {
        let mut response = redirect(&self.site.link(page))?;
        NOTICE.set(&self.site, &mut response, &notice.to_owned(), NOTICE_LIFETIME);
        Ok(response)
    }

    /// Whether the subject is this person's, under any issuer, or that of an API key which names them as its `owner`.
    pub(super) fn is_own_subject(&self, subject: &str) -> bool {
        let own = fold_case(&self.person.caller.subject);
        let is_own = |other: &str| fold_case(other) == own;
        let mut keys = self.site.snapshot.config.auth.api_keys.iter();
        is_own(subject) || keys.any(|key| key.subject == subject && key.owner.as_deref().is_some_and(is_own))
    }

    /// A person's note as it may be stored and logged: bounded, and without the gateway's secrets.
    pub(super) fn note(&self, note: Option<String>) -> Result<Option<String>> {
        let Some(note) = note.as_deref().map(str::trim).filter(|note| !note.is_empty()) else { return Ok(None) };
        if note.chars().count() > MAX_NOTE_CHARACTERS {
            return Err(ConsoleError::invalid(format!("A note can have at most {MAX_NOTE_CHARACTERS} characters.")));
        }
        Ok(Some(self.site.snapshot.secrets.redactor(None).text(note).into_owned()))
    }

    /// This person, as the approvals service judges them.
    pub(super) fn viewer(&self) -> Viewer<'_> {
        Viewer {
            person: &self.person.caller,
            address: self.site.client_address,
            is_auditor: self.person.role >= Role::Auditor,
            is_operator: self.person.role >= Role::Operator,
        }
    }

    /// The log for an `AdminService`, which records a change under this person's issuer.
    pub(super) fn change_log(&self) -> SignedInLog<'_> {
        SignedInLog {
            audit: &self.gateway().audit,
            issuer: &self.person.caller.issuer,
            address: self.site.client_address,
        }
    }
}
