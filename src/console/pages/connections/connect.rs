//! Connects an account: the page that says what is asked for, the way to the provider, and the way back.

use askama::Template;

use super::return_ticket::ReturnTicket;
use super::upstream::{connections_of, recorded, to_change};
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html, json, let_forms_leave, redirect};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::site::Site;
use crate::console::view::{Frame, filters};
use crate::login::{Addresses, Callback, LoginError, client_metadata};

/// Each upstream has its own, so that one provider's answer cannot pass for another's.
pub(in crate::console) const CALLBACK: &str = "/connect/{upstream}/callback";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::page("/connect/{upstream}", Role::Member, page),
        Route::form("/connect/{upstream}", Role::Member, go_to_provider),
        Route::page(CALLBACK, Role::Member, back_from_provider),
    ]
}

#[derive(Template)]
#[template(path = "connect.html")]
struct Page<'a> {
    frame: Frame,
    upstream: &'a str,
    server_host: &'a str,
    provider_host: &'a str,
    scopes: &'a [String],
    is_personal: bool,
    issuer: &'a str,
    subject: &'a str,
}

/// `GET /console/connect/UPSTREAM/client.json`, which a provider reads without any credential.
pub(in crate::console) fn client_document(site: &Site, path: &str) -> Result<Response> {
    let upstream =
        path.strip_prefix("/connect/").and_then(|rest| rest.strip_suffix("/client.json")).unwrap_or_default();
    connections_of(site, upstream)?;
    let addresses = addresses(site, upstream);
    let mut document = client_metadata(&addresses.redirect_uri);
    document["client_id"] = addresses.metadata_document.into();
    json(&document)
}

async fn page(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    let connections = to_change(&request)?;
    let upstream = request.parameter("upstream");
    let person = &request.person.caller;
    let discovered = connections.preview(person).await.map_err(|error| logged(upstream, error))?;
    let mut response = html(&Page {
        frame: request.frame(&format!("Connect {upstream}")).alone(),
        upstream,
        server_host: connections.server_host(),
        provider_host: discovered.provider_host(),
        scopes: &discovered.scopes,
        is_personal: connections.is_personal(),
        issuer: &person.issuer,
        subject: &person.subject,
    })?;
    let_forms_leave(&mut response);
    Ok(response)
}

async fn go_to_provider(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    let upstream = request.parameter("upstream");
    let addresses = addresses(&request.site, upstream);
    let url = to_change(&request)?.begin(&request.person.caller, &session_name(&request)?, &addresses).await;
    let url = url.map_err(|error| logged(upstream, error))?;
    let ticket = url::Url::parse(&url).ok().and_then(|url| ReturnTicket::named_in(url.query()?));
    ticket.ok_or_else(|| ConsoleError::internal("the provider's URL has no state"))?.issue(&request.site).await?;
    redirect(&url)
}

async fn back_from_provider(request: ConsoleRequest, callback: Callback) -> Result<Response> {
    let connections = to_change(&request)?;
    let upstream = request.parameter("upstream");
    let finishing = async {
        if let Some(state) = &callback.state
            && !ReturnTicket::of(state).use_up(&request.site).await?
        {
            return Err(LoginError::unknown_state().into());
        }
        let (session, secrets) = (session_name(&request)?, &request.site.snapshot.secrets);
        connections
            .finish(&request.person.caller, &session, &callback, secrets)
            .await
            .map_err(|error| logged(upstream, error))
    };
    recorded(&request, "console/connect", finishing).await?;
    request.redirect("/connections", &format!("The account is connected to {upstream}. You can go back to your agent."))
}

fn addresses(site: &Site, upstream: &str) -> Addresses {
    let page = site.snapshot.connect_url(upstream);
    Addresses { redirect_uri: format!("{page}/callback"), metadata_document: format!("{page}/client.json") }
}

fn session_name(request: &ConsoleRequest) -> Result<String> {
    request
        .session
        .as_ref()
        .map(|session| session.name())
        .ok_or_else(|| ConsoleError::unauthenticated("Sign in first."))
}

/// It is usually an operator who can mend the cause.
fn logged(upstream: &str, error: LoginError) -> ConsoleError {
    if matches!(error, LoginError::Unusable(_) | LoginError::Unreachable(_)) {
        tracing::warn!(upstream, cause = error.to_string(), "an account cannot be connected");
    }
    error.into()
}
