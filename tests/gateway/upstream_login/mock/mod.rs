//! Logins to an upstream, with a mock server and a mock provider that can get everything wrong.

mod bindings;
mod callbacks;
mod calls;
mod elicitation;
mod metadata;
mod offline;
mod on_behalf_of;
mod provider;
mod refresh;
mod registration;
mod secrecy;
mod unconnected;

use std::sync::Arc;

use parking_lot::Mutex;

use self::provider::{Provider, fields, json_response, oauth_error, query_of};
use crate::support::console::{Browser, console_key};
use crate::support::mock::{Response, status, with};
use crate::support::*;

/// The same for every replica and every restart. Nothing is sent there: [`path_of`] takes it off a link.
const PUBLIC_URL: &str = "http://localhost:8080";
const CONNECT: &str = "/console/connect/up";
const CALLBACK: &str = "/console/connect/up/callback";
const DISCONNECT: &str = "/console/connections/up/disconnect";
const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";

/// Makes a bad answer. It is given a URL that a redirect may name, and that nothing must be sent to.
type Fault = fn(&str) -> Response;

/// An MCP server that takes only the tokens of its provider.
struct Hosted {
    server: Mock,
    provider: Provider,
    resource_metadata: Arc<Mutex<Value>>,
    /// Has a lock file, `login: {}`, and console keys for `alice`, `bob` and `operator`, such as `console-bob`.
    setup: Setup,
}

impl Hosted {
    async fn start() -> Self {
        let server = Mock::start().await;
        let provider = Provider::start(&server.url).await;
        let setup = Setup::new(&server);
        assert_eq!(setup.cli("pin").await.status, 0);
        let people = [("alice", "support"), ("bob", "support"), ("operator", "platform")];
        let keys = people.map(|(subject, role)| {
            let mut key = console_key(&format!("console-{subject}"), role);
            key["subject"] = subject.into();
            key
        });
        let console = json!({ "api_keys": keys, "operators": { "roles": ["platform"] } });
        let setup = setup.config(json!({ "public_url": PUBLIC_URL, "console": console }));
        let document =
            json!({ "resource": server.url, "authorization_servers": [provider.issuer], "scopes_supported": ["read"] });
        let resource_metadata = Arc::new(Mutex::new(document));
        let hosted = Self { server, provider, resource_metadata, setup: setup.upstream(json!({ "login": {} })) };
        hosted.trust(&hosted.provider);
        hosted
    }

    /// Has the server name `provider` in its metadata, and take only its tokens.
    fn trust(&self, provider: &Provider) {
        let (state, document) = (provider.state.clone(), self.resource_metadata.clone());
        document.lock()["authorization_servers"] = json!([provider.issuer]);
        let challenge = format!(r#"Bearer resource_metadata="{}{RESOURCE_METADATA}""#, self.origin());
        self.server.before_handlers(move |seen| {
            if seen.uri.starts_with("/.well-known/") {
                return Some(if seen.uri == RESOURCE_METADATA {
                    json_response(200, &document.lock())
                } else {
                    status(404)
                });
            }
            let is_good = state.lock().scope_of(token_of(seen)).is_some();
            (!is_good).then(|| with(status(401), "www-authenticate", &challenge))
        });
    }

    /// Has the server demand the scope `write` for every tool but `read`.
    fn demand_write_scope(&self) {
        let provider = self.provider.state.clone();
        self.server.on("tools/call", move |seen| {
            let has_scope = provider.lock().scope_of(token_of(&seen)).unwrap().split(' ').any(|scope| scope == "write");
            match has_scope || seen.params()["name"] == "read" {
                true => seen.says("done"),
                false => with(status(403), "www-authenticate", r#"Bearer error="insufficient_scope", scope="write""#),
            }
        });
    }

    fn origin(&self) -> &str {
        self.server.url.trim_end_matches("/mcp")
    }

    fn setup(&self) -> Setup {
        self.setup.clone()
    }

    fn setup_with(&self, login: Value) -> Setup {
        self.setup().upstream(json!({ "login": login }))
    }

    /// Submits the form and consents. Gives the path and query of the callback.
    async fn consent(&self, browser: &Browser, account: &str) -> String {
        path_of(&self.provider.consent(&authorization_url(browser).await, account))
    }

    /// `person` connects the account of their own name.
    async fn connect(&self, gateway: &Gateway, person: &str) -> Browser {
        let browser = sign_in(gateway, person).await;
        self.connect_in(&browser, person).await;
        browser
    }

    async fn connect_in(&self, browser: &Browser, account: &str) {
        browser.get(&self.consent(browser, account).await).await.with_status(303);
    }

    /// Connects Alice, and waits until her access token has expired. A refreshed one lasts an hour.
    async fn connect_until_expiry(&self, gateway: &Gateway) -> Browser {
        self.provider.state().code_changes = json!({ "expires_in": 1 });
        let browser = self.connect(gateway, "alice").await;
        self.provider.state().code_changes = Value::Null;
        sleep(1050).await;
        self.provider.expire_access_tokens();
        browser
    }

    /// Makes a call that must succeed, and gives the account on which it ran.
    async fn account_used_by(&self, client: &Client) -> String {
        read(client).await.is("ok");
        account_of(&self.server.last_call())
    }
}

async fn sign_in(gateway: &Gateway, person: &str) -> Browser {
    gateway.signed_in(&format!("console-{person}")).await
}

async fn authorization_url(browser: &Browser) -> String {
    browser.submit(CONNECT, &[]).await.with_status(303).header("location").unwrap().to_owned()
}

fn path_of(url: &str) -> String {
    url[url.find("/console/").unwrap()..].to_owned()
}

async fn read(client: &Client) -> Answer {
    client.call("read", json!({})).await
}

fn token_of(seen: &Seen) -> &str {
    seen.header("authorization").and_then(|header| header.strip_prefix("Bearer ")).unwrap_or_default()
}

fn account_of(seen: &Seen) -> String {
    token_of(seen).split('.').nth(1).unwrap_or_default().to_owned()
}

fn with_status(mut response: Response, code: u16) -> Response {
    *response.status_mut() = code.try_into().unwrap();
    response
}

/// How often the metric has counted `event`.
async fn logins(gateway: &Gateway, event: &str) -> f64 {
    gateway.metric(&["toolgate_logins_total", r#"upstream="up""#, &format!(r#"event="{event}""#)]).await
}

/// The text of a page, without its markup.
fn text_of(page: &Answer) -> String {
    let main = &page.text[page.text.find("<main").unwrap_or(0)..];
    let text = regex::Regex::new(r"<[^>]*>").unwrap().replace_all(main, " ");
    Vec::from_iter(text.split_whitespace()).join(" ")
}
