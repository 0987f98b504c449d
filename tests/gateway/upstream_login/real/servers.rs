//! Real servers of notes, each with a login. Their tool `whoami` tells which account and which token a call had.

use tokio::process::Child;

use crate::support::console::Browser;
use crate::support::*;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// FastMCP, which is its own provider.
    FastMcp,
    /// FastMCP, with its OAuth proxy in front of oidc-provider.
    FastMcpProxy,
    /// The official TypeScript SDK, behind oidc-provider.
    Sdk,
}

/// A lifetime for tokens that no test outlasts.
pub(super) const HOUR: u32 = 3600;

pub(super) struct Notes {
    pub url: String,
    folder: tempfile::TempDir,
    _processes: Vec<Child>,
}

/// What `whoami` said.
pub(super) struct Arrived {
    pub account: String,
    pub token: String,
}

impl Notes {
    /// A login's first access token lasts `seconds`, and a refreshed one an hour.
    pub(super) async fn start(kind: Kind, seconds: u32) -> Self {
        Self::with_app(kind, seconds, "http://127.0.0.1:1/callback").await
    }

    /// The provider of [`Kind::Sdk`] also knows the client `app`, with the secret `app-secret`. Spaces separate its `callbacks`.
    pub(super) async fn with_app(kind: Kind, seconds: u32, callbacks: &str) -> Self {
        let (folder, [port, provider_port]) = (tempfile::tempdir().unwrap(), [free_port(), free_port()]);
        let (tokens, seconds) = (folder.path().join("tokens").display().to_string(), seconds.to_string());
        let issuer = format!("http://localhost:{provider_port}");
        let provider = async |callback: &str| {
            serve(&node("notes-provider.js"), provider_port, &[&tokens, &seconds, callback]).await
        };
        let fastmcp = python("fastmcp", "notes_server.py");
        let processes = match kind {
            Kind::FastMcp => vec![serve(&fastmcp, port, &[&tokens, &seconds]).await],
            Kind::FastMcpProxy => vec![
                provider(&format!("http://127.0.0.1:{port}/auth/callback")).await,
                serve(&fastmcp, port, &[&tokens, &seconds, &issuer]).await,
            ],
            Kind::Sdk => vec![provider(callbacks).await, serve(&node("notes-server.js"), port, &[&issuer]).await],
        };
        Self { url: format!("http://127.0.0.1:{port}/mcp"), folder, _processes: processes }
    }

    /// Every access token and refresh token that has been issued.
    pub(super) fn tokens(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.folder.path().join("tokens")).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    /// Asks the server itself, without a gateway.
    pub(super) async fn takes(&self, token: &str) -> bool {
        let status = Client::new(&self.url, token).speaking(HANDSHAKE).offer().await.status;
        assert!([200, 401].contains(&status), "the server answered {status}");
        status == 200
    }

    #[track_caller]
    pub(super) fn assert_no_token_in(&self, place: &str, text: &str) {
        let tokens = self.tokens();
        assert!(!tokens.is_empty() && !text.is_empty(), "there is nothing to search in {place}");
        assert!(!tokens.iter().any(|token| text.contains(token)), "a token is in {place}");
    }

    pub(super) async fn whoami(&self, client: &Client) -> Arrived {
        let answer = client.call("whoami", json!({})).await;
        self.assert_no_token_in("a result", &answer.is("ok").text);
        let said: Value = serde_json::from_str(answer.said()).unwrap();
        assert_eq!(said["token"], "[REDACTED]");
        let token = said["backwards"].as_str().unwrap().chars().rev().collect();
        Arrived { account: said["account"].as_str().unwrap().to_owned(), token }
    }
}

/// Plays a person at the provider, without Chromium. Returns the page on which the redirects end.
pub(super) async fn log_in(browser: &Browser, authorization_url: &str, account: &str) -> Answer {
    let mut url = url::Url::parse(authorization_url).unwrap();
    for _ in 0..10 {
        let page = browser.get(url.as_str()).await;
        match page.header("location") {
            // A gateway whose `public_url` has TLS listens without it, as it would behind a load balancer.
            Some(location) => url = url.join(&location.replace("https://127.0.0.1", "http://127.0.0.1")).unwrap(),
            None if page.text.contains(r#"<input name="account">"#) => {
                url.set_query(Some(&format!("account={account}")))
            }
            None => return page,
        }
    }
    panic!("the redirects do not end: {url}");
}

/// Connects `account` for the person who is signed in.
pub(super) async fn connect(browser: &Browser, account: &str) {
    let leaving = browser.submit("/console/connect/up", &[]).await;
    log_in(browser, leaving.with_status(303).header("location").unwrap(), account).await.with_status(200);
}
