//! What `layout.html` shows around a page.

use std::time::Duration;

use super::assets;
use super::navigation::{SECTIONS, Section};
use crate::console::http::SealedCookie;
use crate::console::identity::{Person, Role, Session};
use crate::console::site::Site;

/// Carries a message from a form's handler to the page that follows. No link can make the console show one.
pub(in crate::console) const NOTICE: SealedCookie<String> = SealedCookie::named("notice");
pub(in crate::console) const NOTICE_LIFETIME: Duration = Duration::from_secs(60);

pub(in crate::console) struct Frame {
    pub title: String,
    /// Starts every link, as in `{{ frame.base }}/writes`.
    pub base: String,
    pub notice: Option<String>,
    /// `None` until someone has signed in.
    pub account: Option<Account>,
    /// The links that this person is shown.
    pub sections: Vec<&'static Section>,
    /// The section to which the page belongs.
    pub current: Option<&'static Section>,
    /// Whether some upstream has a `login`.
    has_logins: bool,
    form_token: String,
}

pub(in crate::console) struct Account {
    pub subject: String,
    pub issuer: String,
    /// The name that the provider gives, for a subject that means nothing to a person.
    pub name: Option<String>,
    pub role: Option<&'static str>,
}

impl Frame {
    pub(in crate::console) fn new(site: &Site, title: &str) -> Self {
        Self {
            title: title.to_owned(),
            base: site.link(""),
            notice: None,
            account: None,
            sections: Vec::new(),
            current: None,
            has_logins: site.snapshot.backends().any(|backend| backend.login.is_some()),
            form_token: String::new(),
        }
    }

    pub(in crate::console) fn with_notice(self, notice: Option<String>) -> Self {
        Self { notice, ..self }
    }

    /// `path` is what follows `/console`.
    pub(in crate::console) fn signed_in(self, person: &Person, session: Option<&Session>, path: &str) -> Self {
        let caller = &person.caller;
        let account = Account {
            subject: caller.subject.clone(),
            issuer: caller.issuer.clone(),
            name: ["claims.name", "claims.email"].into_iter().find_map(|claim| caller.text(claim)),
            role: match person.role {
                Role::Member => None,
                Role::Auditor => Some("Auditor"),
                Role::Operator => Some("Operator"),
            },
        };
        let is_shown =
            |section: &&Section| person.role >= section.role && (self.has_logins || section.path != "/connections");
        let sections = Vec::from_iter(SECTIONS.iter().filter(is_shown));
        let current = sections.iter().copied().find(|section| {
            path.starts_with(section.path) || section.path == "/connections" && path.starts_with("/connect/")
        });
        let form_token = session.map(Session::form_token).unwrap_or_default();
        Self { account: Some(account), sections, current, form_token, ..self }
    }

    /// For a page that shows nothing but its one form, as the page for signing in does.
    pub(in crate::console) fn alone(self) -> Self {
        Self { account: None, ..self }
    }

    /// The hidden field without which a form is refused. The token has only hexadecimal digits.
    pub(in crate::console) fn form_token(&self) -> String {
        format!(r#"<input type="hidden" name="form_token" value="{}">"#, self.form_token)
    }

    pub(in crate::console) fn asset(&self, name: &str) -> String {
        format!("{}/assets/{name}?{}", self.base, *assets::VERSION)
    }

    pub(in crate::console) fn is_current(&self, section: &Section) -> bool {
        self.current.is_some_and(|current| current.path == section.path)
    }
}
