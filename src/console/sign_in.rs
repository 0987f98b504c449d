//! The routes by which a person signs in. They need no credential.

use std::time::Instant;

use askama::Template;
use http::request::Parts;
use hyper::body::Incoming;
use serde::Deserialize;

use super::error::{ConsoleError, Result};
use super::http::{Provenance, Response, from_another_site, html, parse_fields, provenance, read_body, redirect};
use super::identity::{self, Callback, Credential, Discovery, Event, Person, Session, begin_sign_in, finish_sign_in};
use super::site::Site;
use super::view::{Frame, NOTICE, filters};

const MAX_FORM_BYTES: usize = 32 << 10;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    frame: Frame,
    /// The name of the identity provider, if there is one.
    provider: Option<&'a str>,
    has_keys: bool,
    return_address: &'a str,
    error: Option<&'a str>,
}

#[derive(Default, Deserialize)]
struct SignInFields {
    key: Option<String>,
    next: Option<String>,
}

/// One request to a sign-in route.
pub(super) struct SignIn<'a> {
    pub site: &'a Site,
    pub head: &'a Parts,
    pub started: Instant,
}

impl SignIn<'_> {
    /// `GET /console/login`.
    pub(super) async fn show_page(&self) -> Result<Response> {
        let notice = NOTICE.read(self.site, &self.head.headers).await.unwrap_or_default();
        let mut response = self.page(&self.return_address_in_query(), notice, None)?;
        if NOTICE.is_present(self.site, &self.head.headers) {
            NOTICE.clear(self.site, &mut response);
        }
        Ok(response)
    }

    /// `POST /console/login`.
    pub(super) async fn with_key(&self, body: Incoming) -> Result<Response> {
        let fields: SignInFields = parse_fields(&read_body(body, MAX_FORM_BYTES).await?)?;
        let credential = match (provenance(self.site, &self.head.headers), fields.key) {
            (Provenance::AnotherSite, _) => Err(from_another_site()),
            (_, None) => Err(ConsoleError::unauthenticated("Enter a console key.")),
            (_, Some(key)) => Ok(Credential::of_key(key.trim())),
        };
        self.conclude("key", credential, &self.site.return_address(fields.next.as_deref())).await
    }

    /// `GET /console/login/provider`. This is a link and not a form, because the pages' policy lets no form lead to
    /// another origin.
    pub(super) async fn go_to_provider(&self, discovery: &Discovery) -> Result<Response> {
        let return_address = self.return_address_in_query();
        match discovery.provider(self.site).await {
            Ok(provider) => begin_sign_in(self.site, &self.head.headers, &provider, return_address),
            Err(error) => self.conclude("provider", Err(error), &return_address).await,
        }
    }

    /// `GET /console/callback`.
    pub(super) async fn back_from_provider(&self, discovery: &Discovery) -> Result<Response> {
        let callback: Callback = parse_fields(self.query()).unwrap_or_default();
        let cookie = callback.cookie();
        let pending = cookie.read(self.site, &self.head.headers).await?;
        let credential = async {
            let provider = discovery.provider(self.site).await?;
            finish_sign_in(self.site, &provider, pending.as_ref(), callback).await
        };
        let credential = credential.await;
        let is_used = credential.is_ok();
        let return_address = self.site.return_address(pending.as_ref().map(|it| it.return_address.as_str()));
        let mut response = self.conclude("provider", credential, &return_address).await?;
        if is_used {
            cookie.clear(self.site, &mut response);
        }
        Ok(response)
    }

    /// Starts a session or shows why not, and records which it was.
    async fn conclude(
        &self,
        with: &'static str,
        credential: Result<Credential>,
        return_address: &str,
    ) -> Result<Response> {
        let known = credential.and_then(|credential| Ok((credential.person(self.site)?, credential)));
        let result = match &known {
            Ok((person, credential)) => self.start_session(person, credential, return_address).await,
            Err(error) => Err(error.clone()),
        };
        let outcome = result.as_ref().map_or_else(|error| error.code, |_| "ok");
        let caller = known.as_ref().ok().map(|(person, _)| &person.caller);
        let event = Event { started: self.started, method: "console/sign-in", name: Some(with), caller, outcome };
        identity::record(self.site, event);
        self.site.gateway.metrics.console.sign_in(with, outcome);
        result.or_else(|error| self.page(return_address, None, Some(&error)))
    }

    async fn start_session(&self, person: &Person, credential: &Credential, return_address: &str) -> Result<Response> {
        person.require_not_blocked(self.site)?;
        if !identity::can_record(self.site, &person.caller) {
            return Err(ConsoleError::unavailable("The gateway cannot write its audit log, so nobody can sign in."));
        }
        let mut response = redirect(return_address)?;
        Session::start(self.site, person, credential, &mut response).await?;
        Ok(response)
    }

    fn page(&self, return_address: &str, notice: Option<String>, error: Option<&ConsoleError>) -> Result<Response> {
        let settings = self.site.settings();
        let mut response = html(&SignInPage {
            frame: Frame::new(self.site, "Sign in").with_notice(notice),
            provider: settings.login.as_ref().map(|login| without_scheme(&login.issuer)),
            has_keys: !settings.api_keys.is_empty(),
            return_address,
            error: error.map(|error| error.message.as_str()),
        })?;
        if let Some(error) = error {
            *response.status_mut() = error.status;
        }
        Ok(response)
    }

    fn return_address_in_query(&self) -> String {
        let fields: SignInFields = parse_fields(self.query()).unwrap_or_default();
        self.site.return_address(fields.next.as_deref())
    }

    fn query(&self) -> &[u8] {
        self.head.uri.query().unwrap_or_default().as_bytes()
    }
}

/// An issuer without a `name` goes by its URL, of which a person recognizes the host.
fn without_scheme(name: &str) -> &str {
    name.split_once("://").and_then(|(_, rest)| rest.split('/').next()).unwrap_or(name)
}
