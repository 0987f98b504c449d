//! Calls the console's API with the key in `TOOLGATE_CONSOLE_KEY`.

use std::path::{Path, PathBuf};

use http::header::{self, HeaderValue};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use url::Url;

use crate::config::{Config, Environment, provider_url};
use crate::error::Error;
use crate::net::http_client::{HttpClient, SendError, USER_AGENT};
use crate::net::proxy::ProxyRules;
use crate::net::tls;
use crate::text::{causes, escape_invisible, truncate};
use crate::yaml::Problems;

const KEY_VARIABLE: &str = "TOOLGATE_CONSOLE_KEY";
/// For all the responses to one command together.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub(super) struct Address {
    /// The gateway's URL. With it, no config is read [default: the config's `public_url`]
    #[arg(long, global = true)]
    url: Option<String>,
    /// Trust only the certificates in this PEM file, such as that of a private CA
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub(super) struct ConsoleApi {
    http: HttpClient,
    /// Without a slash at the end.
    gateway_url: String,
    authorization: HeaderValue,
    spare_bytes: usize,
}

impl ConsoleApi {
    pub(super) fn new(Address { url, ca_file }: Address, config: &Path) -> Result<Self, Error> {
        let authorization = authorization()?;
        let url = checked_url(&url.map_or_else(|| url_in(config), Ok)?)?;
        // Plain HTTP is on loopback, and never goes through a proxy.
        let http = match url.scheme() {
            "https" => HttpClient::with_proxies(Some(tls::client(ca_file.as_deref(), None)?), ProxyRules::from_env()?),
            _ => HttpClient::tcp(None),
        };
        let gateway_url = url.as_str().trim_end_matches('/').to_owned();
        Ok(Self { http, gateway_url, authorization, spare_bytes: MAX_RESPONSE_BYTES })
    }

    /// `path` is what follows `/api`. With a body, the request is a POST.
    pub(super) async fn send(&mut self, path: &str, body: Option<Value>) -> Result<Value, String> {
        let url = &self.gateway_url;
        let request = Request::builder()
            .method(if body.is_some() { Method::POST } else { Method::GET })
            .uri(format!("{url}/api{path}"))
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, USER_AGENT)
            .body(body.map(|body| body.to_string()).unwrap_or_default().into())
            .map_err(|error| format!("cannot make a request to {url}: {error}"))?;
        let response = self.http.send(request).await.map_err(|error| unreachable(url, &error))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), self.spare_bytes).collect().await;
        let body = body.map_err(|error| format!("cannot read the answer of {url}: {}", causes(&*error)))?.to_bytes();
        self.spare_bytes -= body.len();

        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["message"].as_str().filter(|_| answer["error"].is_string()) {
            None if status == StatusCode::OK && answer.is_object() => Ok(answer),
            Some(_) if status == StatusCode::UNAUTHORIZED => {
                Err(format!("the console does not accept the key in {KEY_VARIABLE}; an agent's key never opens it"))
            }
            Some(message) => Err(escape_invisible(&truncate(message, 1000)).into_owned()),
            None => Err(format!(
                "{url}/api answered {status}, and not as a console does; check the URL, and that the config has `console`"
            )),
        }
    }
}

/// An error never quotes the key.
fn authorization() -> Result<HeaderValue, String> {
    let key = std::env::var(KEY_VARIABLE).unwrap_or_default();
    let key = key.trim_start_matches('\u{feff}').trim();
    if key.is_empty() {
        return Err(format!("set {KEY_VARIABLE} to a console key; `toolgate api-key SUBJECT --console` makes one"));
    }
    let mut value = HeaderValue::try_from(format!("Bearer {key}"))
        .map_err(|_| format!("{KEY_VARIABLE} has a character that no key has"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Refuses a URL on the way to which others could read the key.
fn checked_url(text: &str) -> Result<Url, String> {
    let url = provider_url(text).map_err(|fault| format!("the gateway's URL {fault}"))?;
    if url.query().or(url.fragment()).is_some() {
        return Err("the gateway's URL must not have a query or a fragment".to_owned());
    }
    Ok(url)
}

fn url_in(path: &Path) -> Result<String, Error> {
    if !path.exists() {
        return Err(format!("there is no {}; give the gateway's URL with --url", path.display()).into());
    }
    let mut problems = Problems::default();
    let config = Config::load(path, Environment::Optional, &mut problems);
    if let Some(config) = &config {
        config.require_filled(&[if config.public_url.is_some() { "/public_url" } else { "/listen" }], &mut problems);
    }
    let config = problems.or_fail(config)?;
    if let Some(url) = &config.public_url {
        return Ok(url.clone());
    }
    let address = config.listen_address()?;
    if address.port() == 0 {
        return Err("the config names no port; give the gateway's URL with --url".to_owned().into());
    }
    Ok(format!("{}://{address}", if config.tls.is_some() { "https" } else { "http" }))
}

fn unreachable(url: &str, error: &SendError) -> String {
    let cause = causes(error);
    let advice = match error {
        SendError::NotSent(_) if cause.contains("UnknownIssuer") => "; name a private CA with --ca-file",
        SendError::NotSent(_) => "",
        SendError::Broken(_) => "; if this was a decision, it may have taken effect",
    };
    format!("{url}: {cause}{advice}")
}
