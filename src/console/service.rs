//! Takes each request to the console through the checks that all routes share, and then to its handler.

use std::sync::Arc;
use std::time::Instant;

use http::header::{ALLOW, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use url::form_urlencoded;

use super::error::{ConsoleError, Result};
use super::http::{
    Provenance, Response, add_security_headers, from_another_site, json, parse_fields, provenance, read_body, redirect,
};
use super::identity::{self, Credential, Discovery, Event, Person, Session};
use super::pages::connections;
use super::request::ConsoleRequest;
use super::route::{Area, Route};
use super::routes::{ROUTES, openapi_document};
use super::sign_in::SignIn;
use super::site::Site;
use super::view::{self, Frame, NOTICE};
use crate::auth::bearer_token;
use crate::crypto::digest;
use crate::gateway::Gateway;
use crate::net::forwarded::client_address;

const MAX_BODY_BYTES: usize = 256 << 10;
/// The bound on sign-ins in flight, and again on the requests of people who are known.
const MAX_REQUESTS: usize = 256;

pub(crate) struct Console {
    gateway: Arc<Gateway>,
    discovery: Discovery,
    /// Anyone can fill this bound, so people who have signed in never need it.
    sign_ins: Semaphore,
    requests: Semaphore,
}

/// The part of the console that a request is for.
pub(crate) struct Target {
    site: Site,
    area: Area,
    /// What follows `/console` or `/api`, without a slash at the end.
    path: String,
}

/// A request, and what has been found out about it so far.
struct Exchange {
    target: Target,
    head: Parts,
    started: Instant,
    route: Option<&'static Route>,
    person: Option<Arc<Person>>,
    session: Option<Arc<Session>>,
    /// Whose session was refused because they are blocked.
    blocked: Option<Person>,
}

impl Console {
    pub(crate) fn start(gateway: Arc<Gateway>) -> Arc<Self> {
        let [sign_ins, requests] = [MAX_REQUESTS; 2].map(Semaphore::new);
        let console = Arc::new(Self { gateway, discovery: Discovery::default(), sign_ins, requests });
        tokio::spawn(console.clone().try_provider_after_each_reload());
        console
    }

    /// `None` if the path is not the console's, or if there is no console.
    pub(crate) fn target(&self, path: &str) -> Option<Target> {
        // This spares a call to an MCP endpoint the look at the config.
        if path.starts_with("/mcp/") && !path.contains("/console") && !path.contains("/api") {
            return None;
        }
        let site = Site::of(&self.gateway)?;
        // A proxy in front may or may not take off the path that `public_url` has.
        let (area, rest) = match path.strip_prefix(site.snapshot.public_path()) {
            Some(inner) if inner.starts_with("/mcp/") => return None,
            inner => inner.and_then(split_area).or_else(|| split_area(path))?,
        };
        Some(Target { area, path: rest.trim_end_matches('/').to_owned(), site })
    }

    /// Each request has a task of its own, so that a change is finished and recorded even if its client hangs up.
    pub(crate) async fn serve(self: Arc<Self>, mut target: Target, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        target.site.client_address = client_address(&head, &target.site.snapshot.trusted_proxies);
        let mut exchange =
            Exchange { target, head, started: Instant::now(), route: None, person: None, session: None, blocked: None };
        let console = self.clone();
        let task = self.gateway.tasks.spawn(async move {
            let result = console.respond(&mut exchange, body).await;
            result.or_else(|error| exchange.refuse(&error))
        });
        let mut response = task.await.map_err(ConsoleError::internal).flatten().unwrap_or_else(|error| {
            let mut response = json(&error).unwrap_or_default();
            *response.status_mut() = error.status;
            response
        });
        add_security_headers(&mut response);
        response
    }

    async fn respond(&self, exchange: &mut Exchange, body: Incoming) -> Result<Response> {
        let Exchange { target: Target { site, area, path }, head, .. } = &*exchange;
        let sign_in = SignIn { site, head, started: exchange.started };
        let is_read = exchange.is_read();
        match (area, path.as_str()) {
            (Area::Api, "/openapi.json") if is_read => {
                let mut document = openapi_document();
                document["servers"] = serde_json::json!([{ "url": site.snapshot.public_url }]);
                json(&document)
            }
            (Area::Pages, path) if is_read && path.starts_with("/assets/") => view::asset(path, head.uri.query()),
            (Area::Pages, "/login") if is_read => sign_in.show_page().await,
            (Area::Pages, "/login") if head.method == Method::POST => {
                let _place = take_place(&self.sign_ins)?;
                sign_in.with_key(body).await
            }
            (Area::Pages, "/login/provider") if is_read => {
                let _place = take_place(&self.sign_ins)?;
                sign_in.go_to_provider(&self.discovery).await
            }
            (Area::Pages, "/callback") if head.method == Method::GET => {
                let _place = take_place(&self.sign_ins)?;
                sign_in.back_from_provider(&self.discovery).await
            }
            (Area::Pages, path) if is_read && path.ends_with("/client.json") => {
                connections::client_document(site, path)
            }
            _ => {
                let result = self.run_route(exchange, body).await;
                if result.is_err() && exchange.is_connect_callback() {
                    self.end_refused_login(exchange).await?;
                }
                result
            }
        }
    }

    /// A callback ends its login even if it is refused before its handler runs, as when nobody is signed in.
    async fn end_refused_login(&self, exchange: &Exchange) -> Result<()> {
        if let Some(ticket) = exchange.head.uri.query().and_then(connections::ReturnTicket::named_in) {
            let _place = self.sign_ins.acquire().await;
            ticket.use_up(&exchange.target.site).await?;
        }
        Ok(())
    }

    async fn run_route(&self, exchange: &mut Exchange, body: Incoming) -> Result<Response> {
        let method = if exchange.is_read() { Method::GET } else { exchange.head.method.clone() };
        let found = exchange.routes_of_path().find(|(route, _)| route.method == method);
        exchange.route = found.as_ref().map(|(route, _)| *route);
        let person = exchange.authenticate().await?;
        person.require_not_blocked(&exchange.target.site)?;
        let Some((route, parameters)) = found else { return Err(exchange.no_such_route()) };
        let _place = take_place(&self.requests)?;
        let body = read_body(body, MAX_BODY_BYTES).await?;
        if !exchange.is_read() {
            exchange.check_provenance(&body)?;
        }
        person.require(route.role)?;

        let (site, headers) = (&exchange.target.site, &exchange.head.headers);
        let is_refresh = headers.contains_key("toolgate-refresh");
        // A list that refreshes itself must leave a notice to the page that it is meant for.
        let shows_notice = route.area == Area::Pages && exchange.is_read() && !is_refresh;
        let notice = if shows_notice { NOTICE.read(site, headers).await? } else { None };
        let has_notice = notice.is_some();
        let query = exchange.head.uri.query().unwrap_or_default().to_owned();
        let session = exchange.session.clone();
        let request = ConsoleRequest {
            site: site.clone(),
            person,
            session,
            route: route.path,
            parameters,
            query,
            body,
            notice,
            is_refresh,
        };
        let result = (route.handler)(request).await;
        let mut response = if exchange.is_read() { result } else { result.map_err(ConsoleError::after_change) }?;
        if has_notice && response.status().is_success() {
            NOTICE.clear(site, &mut response);
        }
        Ok(response)
    }

    /// A provider that cannot be used then shows in the log before anyone tries to sign in.
    async fn try_provider_after_each_reload(self: Arc<Self>) {
        let mut reloads = self.gateway.watch_reloads();
        loop {
            if let Some(site) = Site::of(&self.gateway) {
                let _ = self.discovery.provider(&site).await;
            }
            if !matches!(self.gateway.draining.run_until_cancelled(reloads.changed()).await, Some(Ok(()))) {
                return;
            }
        }
    }
}

impl Exchange {
    fn is_read(&self) -> bool {
        matches!(self.head.method, Method::GET | Method::HEAD)
    }

    fn is_connect_callback(&self) -> bool {
        self.route.is_some_and(|route| route.path == connections::CALLBACK)
    }

    fn routes_of_path(&self) -> impl Iterator<Item = (&'static Route, Vec<(&'static str, String)>)> {
        let in_area = ROUTES.iter().filter(|route| route.area == self.target.area);
        in_area.filter_map(|route| Some((route, route.parameters_in(&self.target.path)?)))
    }

    fn no_such_route(&self) -> ConsoleError {
        match self.routes_of_path().next() {
            Some(_) => ConsoleError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "METHOD_NOT_ALLOWED",
                "This address does not take this kind of request.",
            ),
            None => ConsoleError::not_found("There is nothing at this address."),
        }
    }

    /// The pages take a session. The API takes a console key, or else a session.
    async fn authenticate(&mut self) -> Result<Arc<Person>> {
        let (site, headers) = (&self.target.site, &self.head.headers);
        let key = if self.target.area == Area::Api { bearer_token(headers) } else { Ok(None) };
        let person = match key.map_err(|_| ConsoleError::unauthenticated("Send one console key as a bearer token."))? {
            Some(key) => Credential::of_key(key).person(site)?,
            None => {
                let (session, person) = Session::resume(site, headers, &mut self.blocked).await?;
                self.session = Some(Arc::new(session));
                person
            }
        };
        Ok(self.person.insert(Arc::new(person)).clone())
    }

    /// A browser sends the session's cookie whoever causes the request, so a change needs proof that the console did.
    fn check_provenance(&self, body: &[u8]) -> Result<()> {
        #[derive(Deserialize)]
        struct Form {
            form_token: String,
        }
        let is_own = match (provenance(&self.target.site, &self.head.headers), &self.session, self.target.area) {
            (Provenance::AnotherSite, ..) => false,
            (_, None, _) => true,
            (provenance, Some(_), Area::Api) => provenance == Provenance::OwnPage,
            // Digests are compared, so that the time taken says nothing about the token.
            (_, Some(session), Area::Pages) => parse_fields(body).is_ok_and(|Form { form_token }| {
                digest::sha256(form_token.as_bytes()) == digest::sha256(session.form_token().as_bytes())
            }),
        };
        if is_own { Ok(()) } else { Err(from_another_site()) }
    }

    fn refuse(&self, error: &ConsoleError) -> Result<Response> {
        let Target { site, area, path } = &self.target;
        let is_unknown = error.status == StatusCode::UNAUTHORIZED;
        // A login belongs to the session in which it began, so signing in now would not help it.
        if is_unknown && *area == Area::Pages && self.is_read() && !self.is_connect_callback() {
            return self.send_to_sign_in();
        }
        if is_unknown || error.status == StatusCode::FORBIDDEN {
            self.record_refusal(error);
        }
        let mut response = match (area, &self.person) {
            (Area::Api, _) => json(error)?,
            (Area::Pages, None) => view::error_page(Frame::new(site, ""), error)?,
            (Area::Pages, Some(person)) => {
                view::error_page(Frame::new(site, "").signed_in(person, self.session.as_deref(), path), error)?
            }
        };
        *response.status_mut() = error.status;
        if is_unknown && *area == Area::Api {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"console\""));
        }
        if error.status == StatusCode::METHOD_NOT_ALLOWED {
            for (route, _) in self.routes_of_path() {
                response.headers_mut().append(ALLOW, HeaderValue::from_static(route.method.as_str()));
            }
        }
        Ok(response)
    }

    fn send_to_sign_in(&self) -> Result<Response> {
        let Target { site, path, .. } = &self.target;
        if path.is_empty() {
            return redirect(&site.link("/login"));
        }
        let query = self.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let wanted = site.return_address(Some(&site.link(&format!("{path}{query}"))));
        let next = String::from_iter(form_urlencoded::byte_serialize(wanted.as_bytes()));
        redirect(&site.link(&format!("/login?next={next}")))
    }

    fn record_refusal(&self, error: &ConsoleError) {
        let route = self.route.map(|route| format!("{} {}", route.method, route.full_path()));
        let caller = self.person.as_deref().or(self.blocked.as_ref()).map(|person| &person.caller);
        let (started, name, outcome) = (self.started, route.as_deref(), error.code);
        identity::record(&self.target.site, Event { started, method: "console/request", name, caller, outcome });
        self.target.site.gateway.metrics.console.refusal(outcome);
    }
}

fn split_area(path: &str) -> Option<(Area, &str)> {
    let under = |prefix: &str| path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    under("/console").map(|rest| (Area::Pages, rest)).or_else(|| under("/api").map(|rest| (Area::Api, rest)))
}

fn take_place(places: &Semaphore) -> Result<SemaphorePermit<'_>> {
    places.try_acquire().map_err(|_| ConsoleError::unavailable("The console is too busy. Try again in a moment."))
}
