//! Logs the operator in for `init` and `pin`, with a redirect to a port on loopback (RFC 8252).

use std::convert::Infallible;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::credentials::Secrets;
use crate::error::Error;
use crate::login::{Authorization, Callback, Provider, Tokens};

const TIME_TO_LOG_IN: Duration = Duration::from_secs(600);

/// A login that lasts for one command. Nothing of it is stored.
pub(super) struct OperatorLogin {
    provider: Provider,
    authorization: Arc<Authorization>,
    pub tokens: Tokens,
}

impl OperatorLogin {
    /// With `port` 0, any free port is used.
    pub(super) async fn start(name: &str, provider: Provider, secrets: &Secrets, port: u16) -> Result<Self, Error> {
        let failed = |cause: &dyn std::fmt::Display| Error::from(format!("cannot log in to `{name}`: {cause}"));
        let socket = TcpListener::bind(("127.0.0.1", port)).await;
        let socket = socket.map_err(|error| failed(&format!("cannot listen on port {port}: {error}")))?;
        let redirect_uri = format!("http://{}/callback", socket.local_addr()?);
        let discovered = provider.discover().await.map_err(|error| failed(&error))?;
        let client = provider.temporary_client(&discovered, &redirect_uri).await.map_err(|error| failed(&error))?;
        let (authorization, url) = Authorization::begin(&discovered, client, &redirect_uri, discovered.scopes.clone());
        let authorization = Arc::new(authorization);

        eprintln!(
            "`{name}` has its own login. To let this command read its tools, open this URL on this machine:\n  {url}"
        );
        open_browser(&url);
        let callback = tokio::time::timeout(TIME_TO_LOG_IN, await_callback(socket, &authorization)).await;
        let callback = callback.map_err(|_| failed(&"nobody logged in within ten minutes"))??;
        let tokens = authorization.finish(&provider, secrets, &callback).await.map_err(|error| failed(&error))?;
        Ok(Self { provider, authorization, tokens })
    }

    /// With a registered app, revoking could also end the grant that the same person has given the running gateway.
    pub(super) async fn end(self, secrets: &Secrets, has_own_client: bool) {
        if has_own_client {
            self.authorization.discard(&self.provider, secrets, &self.tokens).await;
        }
    }
}

/// The URL is an argument, and passes no shell. If no browser opens, the person has the printed URL.
fn open_browser(url: &str) {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    let usual = if cfg!(target_os = "macos") { Some("open") } else { has_display.then_some("xdg-open") };
    if let Some(program) = std::env::var_os("BROWSER").filter(|it| !it.is_empty()).or(usual.map(Into::into)) {
        let _ = Command::new(program).arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

/// Any program on the machine can connect to the port, so a request without the login's `state` ends nothing.
async fn await_callback(socket: TcpListener, authorization: &Arc<Authorization>) -> std::io::Result<Callback> {
    let (found, mut callbacks) = mpsc::channel(1);
    loop {
        let stream = tokio::select! {
            Some(callback) = callbacks.recv() => return Ok(callback),
            accepted = socket.accept() => accepted?.0,
        };
        let (found, authorization) = (found.clone(), authorization.clone());
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let callback = serde_urlencoded::from_str(request.uri().query().unwrap_or_default()).unwrap_or_default();
            let response = if authorization.is_answered_by(&callback) && found.try_send(callback).is_ok() {
                page(
                    StatusCode::OK,
                    "toolgate has the provider's answer. Close this page, and go back to the terminal.",
                )
            } else {
                page(StatusCode::BAD_REQUEST, "This is not the answer to the login that toolgate is waiting for.")
            };
            std::future::ready(Ok::<_, Infallible>(response))
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn page(status: StatusCode, text: &'static str) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
