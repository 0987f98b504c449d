//! A strict authorization server. It rotates refresh tokens, and revokes the whole grant when one is reused.
//!
//! Every secret that it issues starts with `canary`. A request that breaks the protocol fails the test.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::{CancellationToken, DropGuard};
use url::{Url, form_urlencoded};

use crate::support::mock::{Response, body, status};
use crate::support::tokens::encode;
use crate::support::*;

pub(super) type Fields = HashMap<String, String>;

pub(super) struct Provider {
    pub issuer: String,
    pub state: Arc<Mutex<State>>,
    port: u16,
    listener: Option<Mock>,
}

#[derive(Default)]
pub(super) struct State {
    pub metadata: Value,
    /// The URL of the MCP server, which every request must name as its `resource`.
    pub resource: String,
    /// The secret of each client, which is empty for a public one.
    pub clients: HashMap<String, String>,
    /// Merged into the answers to a registration, a code and a refresh token.
    pub registration_changes: Value,
    pub code_changes: Value,
    pub refresh_changes: Value,
    /// Replaces the answer to a refresh, after the token has been rotated. `None` hangs up.
    pub refresh_answer: Option<fn() -> Option<Response>>,
    /// The path and the body of every POST.
    posts: Vec<(String, Seen)>,
    codes: HashMap<String, (String, Fields)>,
    grants: Vec<Grant>,
    refresh_delay: Option<CancellationToken>,
    faults: Vec<String>,
}

struct Grant {
    account: String,
    client_id: String,
    scope: String,
    /// The last one is the one to use.
    refresh_tokens: Vec<String>,
    access_tokens: Vec<String>,
    is_revoked: bool,
}

pub(super) fn fields(encoded: &str) -> Fields {
    form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

pub(super) fn query_of(url: &str) -> Fields {
    fields(Url::parse(url).unwrap().query().unwrap_or_default())
}

pub(super) fn json_response(code: u16, document: &Value) -> Response {
    let mut response = body("application/json", document.to_string());
    *response.status_mut() = code.try_into().unwrap();
    response
}

pub(super) fn oauth_error(error: &str) -> Response {
    json_response(400, &json!({ "error": error }))
}

impl Provider {
    pub(super) async fn start(resource: &str) -> Self {
        let port = free_port();
        let issuer = format!("http://127.0.0.1:{port}");
        let metadata = json!({
            "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"), "registration_endpoint": format!("{issuer}/register"),
            "revocation_endpoint": format!("{issuer}/revoke"), "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "none"],
            "code_challenge_methods_supported": ["S256"], "authorization_response_iss_parameter_supported": true,
        });
        let state = State { metadata, resource: resource.to_owned(), ..State::default() };
        let mut provider = Self { issuer, state: Arc::new(Mutex::new(state)), port, listener: None };
        provider.listen().await;
        provider
    }

    pub(super) async fn listen(&mut self) {
        let (listener, state) = (Mock::listen(self.port, None).await, self.state.clone());
        listener.on("GET", move |seen| match seen.uri.as_str() {
            "/.well-known/oauth-authorization-server" => json_response(200, &state.lock().metadata),
            _ => status(404),
        });
        let state = self.state.clone();
        listener.on_async("POST", move |seen| answer_post(state.clone(), seen));
        self.listener = Some(listener);
    }

    /// Closes the port and the open connections, and keeps the grants.
    pub(super) async fn stop_listening(&mut self) {
        self.listener = None;
        let is_closed = async || tokio::net::TcpStream::connect(("127.0.0.1", self.port)).await.is_err();
        eventually("the provider's port to close", is_closed).await;
    }

    pub(super) fn mock(&self) -> &Mock {
        self.listener.as_ref().unwrap()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Stands for the person who signs in as `account` and consents. Gives the URL to which they are sent back.
    pub(super) fn consent(&self, authorization_url: &str, account: &str) -> String {
        assert!(authorization_url.starts_with(&format!("{}/authorize?", self.issuer)), "{authorization_url}");
        let (query, mut state) = (query_of(authorization_url), self.state());
        let parameters = ["response_type", "code_challenge_method", "resource"].map(|name| query[name].as_str());
        assert_eq!(parameters, ["code", "S256", &state.resource]);
        assert!(state.clients.contains_key(&query["client_id"]), "an unknown client: {query:?}");
        let code = format!("canary-code-{}", fastrand::u64(..));
        let answer = [("code", &code), ("state", &query["state"]), ("iss", &self.issuer)];
        let callback = Url::parse_with_params(&query["redirect_uri"], answer).unwrap();
        state.codes.insert(code, (account.to_owned(), query));
        callback.into()
    }

    pub(super) fn posts(&self, path: &str) -> Vec<Seen> {
        self.state().posts.iter().filter(|(at, _)| at == path).map(|(_, seen)| seen.clone()).collect()
    }

    /// The refresh token of each refresh that has arrived.
    pub(super) fn refreshes(&self) -> Vec<String> {
        self.posts("/token").iter().filter_map(|seen| fields(&seen.text).remove("refresh_token")).collect()
    }

    pub(super) async fn awaits_refreshes(&self, count: usize) {
        eventually("a refresh", async || self.refreshes().len() >= count).await;
    }

    /// Refreshes take effect at once, but are not answered until the guard is dropped.
    pub(super) fn delay_refreshes(&self) -> DropGuard {
        self.state().refresh_delay.insert(CancellationToken::new()).clone().drop_guard()
    }

    pub(super) fn expire_access_tokens(&self) {
        self.state().grants.iter_mut().for_each(|grant| grant.access_tokens.clear());
    }

    pub(super) fn revoke_grants(&self) {
        self.state().grants.iter_mut().for_each(|grant| grant.is_revoked = true);
    }

    /// The account of each grant that has not been revoked.
    pub(super) fn live_grants(&self) -> Vec<String> {
        self.state().grants.iter().filter(|grant| !grant.is_revoked).map(|grant| grant.account.clone()).collect()
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        let faults = &self.state.lock().faults;
        match std::thread::panicking() {
            true => eprintln!("--- the provider's complaints: {faults:?}"),
            false => assert!(faults.is_empty(), "the gateway broke the protocol: {faults:?}"),
        }
    }
}

async fn answer_post(state: Arc<Mutex<State>>, seen: Seen) -> Option<Response> {
    let (response, delay) = {
        let mut state = state.lock();
        state.posts.push((seen.uri.clone(), seen.clone()));
        let response = state.answer(&seen).unwrap_or_else(|fault| {
            state.faults.push(format!("{fault}: {}", seen.text));
            oauth_error("invalid_request")
        });
        match fields(&seen.text).contains_key("refresh_token") {
            true => (state.refresh_answer.map_or(Some(response), |answer| answer()), state.refresh_delay.clone()),
            false => (Some(response), None),
        }
    };
    if let Some(over) = delay {
        over.cancelled().await;
    }
    response
}

impl State {
    /// The scopes of an access token that is still good.
    pub(super) fn scope_of(&self, access_token: &str) -> Option<&str> {
        let has_token = |grant: &&Grant| !grant.is_revoked && grant.access_tokens.iter().any(|it| it == access_token);
        self.grants.iter().find(has_token).map(|grant| grant.scope.as_str())
    }

    fn answer(&mut self, seen: &Seen) -> Result<Response, &'static str> {
        if seen.uri == "/register" {
            return Ok(self.register(&seen.body));
        }
        let form = fields(&seen.text);
        let Some(client_id) = self.authenticate(seen, &form) else {
            return Ok(json_response(401, &json!({ "error": "invalid_client" })));
        };
        match (seen.uri.as_str(), form.get("grant_type").map(String::as_str)) {
            ("/revoke", None) => Ok(self.revoke(form.get("token").ok_or("no token")?)),
            _ if form.get("resource") != Some(&self.resource) => Err("the wrong resource"),
            ("/token", Some("authorization_code")) => self.redeem(client_id, &form),
            ("/token", Some("refresh_token")) => self.refresh(&client_id, &form),
            _ => Err("an unknown request"),
        }
    }

    fn register(&mut self, request: &Value) -> Response {
        let mut client = request.clone();
        client["client_id"] = format!("dynamic-{}", self.posts.len()).into();
        if request["token_endpoint_auth_method"] != "none" {
            client["client_secret"] = "canary-client-secret".into();
        }
        apply(&mut client, &self.registration_changes);
        let [id, secret] = ["client_id", "client_secret"].map(|name| client[name].as_str().unwrap_or_default().into());
        self.clients.insert(id, secret);
        json_response(201, &client)
    }

    fn authenticate(&self, seen: &Seen, form: &Fields) -> Option<String> {
        let (id, secret) = match seen.header("authorization") {
            Some(header) => {
                let pair = String::from_utf8(BASE64_STANDARD.decode(header.strip_prefix("Basic ")?).ok()?).ok()?;
                let decode = |part: &str| fields(&format!("part={part}"))["part"].clone();
                pair.split_once(':').map(|(id, secret)| (decode(id), decode(secret)))?
            }
            None => (form.get("client_id")?.clone(), form.get("client_secret").cloned().unwrap_or_default()),
        };
        (self.clients.get(&id) == Some(&secret)).then_some(id)
    }

    fn redeem(&mut self, client_id: String, form: &Fields) -> Result<Response, &'static str> {
        let (account, request) = self.codes.remove(&form["code"]).ok_or("a code that is unknown or used")?;
        let verifier = form.get("code_verifier").filter(|it| (43..=128).contains(&it.len())).ok_or("a bad verifier")?;
        if encode(digest(&SHA256, verifier.as_bytes())) != request["code_challenge"] {
            return Err("a verifier that does not fit the challenge");
        }
        if client_id != request["client_id"] || form.get("redirect_uri") != request.get("redirect_uri") {
            return Err("another client or redirect URI than in the authorization request");
        }
        let scope = request.get("scope").cloned().unwrap_or_default();
        let (refresh_tokens, access_tokens) = Default::default();
        self.grants.push(Grant { account, client_id, scope, refresh_tokens, access_tokens, is_revoked: false });
        Ok(self.issue(self.grants.len() - 1, &self.code_changes.clone()))
    }

    fn refresh(&mut self, client_id: &str, form: &Fields) -> Result<Response, &'static str> {
        let token = &form["refresh_token"];
        let index = self.grants.iter().position(|it| it.refresh_tokens.contains(token)).ok_or("an unknown token")?;
        let grant = &mut self.grants[index];
        if grant.refresh_tokens.last() != Some(token) {
            grant.is_revoked = true;
            return Err("a refresh token that was used before");
        }
        if grant.client_id != client_id {
            return Err("another client's refresh token");
        }
        if grant.is_revoked {
            return Ok(oauth_error("invalid_grant"));
        }
        Ok(self.issue(index, &self.refresh_changes.clone()))
    }

    fn issue(&mut self, index: usize, changes: &Value) -> Response {
        let (number, grant) = (self.posts.len(), &mut self.grants[index]);
        let mut tokens = json!({
            "access_token": format!("canary-access.{}.{number}", grant.account), "token_type": "Bearer",
            "refresh_token": format!("canary-refresh.{}.{number}", grant.account), "expires_in": 3600,
        });
        apply(&mut tokens, changes);
        grant.access_tokens.extend(tokens["access_token"].as_str().map(str::to_owned));
        grant.refresh_tokens.extend(tokens["refresh_token"].as_str().map(str::to_owned));
        json_response(200, &tokens)
    }

    fn revoke(&mut self, token: &String) -> Response {
        for grant in &mut self.grants {
            grant.is_revoked |= grant.refresh_tokens.contains(token) || grant.access_tokens.contains(token);
        }
        status(200)
    }
}

fn apply(document: &mut Value, changes: &Value) {
    if changes.is_object() {
        merge(document, changes.clone());
    }
}
