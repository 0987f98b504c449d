//! HTTP requests to an identity provider, with a timeout and a limit on the size of the response.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::form_urlencoded;

use crate::config::secret::ClientAuth;
use crate::config::{Config, proxy};
use crate::net::http_client::{HttpClient, Repeatable, SentFlag};
use crate::net::tls;
use crate::{json, text};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
const JSON: &str = "application/json";
/// Kubernetes serves its keys only as the second type, and its discovery document only as the first.
const JSON_OR_KEY_SET: &str = "application/json, application/jwk-set+json";

#[derive(Clone)]
pub(crate) struct ProviderClient {
    http: HttpClient,
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct ProviderError {
    cause: String,
    /// False only if the provider is sure to have seen nothing of the request.
    pub was_sent: bool,
}

/// The credentials with which the gateway authenticates to the provider.
pub(crate) struct OAuthClient<'a> {
    pub id: &'a str,
    pub secret: SecretString,
    pub auth: ClientAuth,
}

pub(crate) struct ProviderResponse {
    pub status: StatusCode,
    /// Null if the body is not JSON.
    pub body: Value,
}

impl ProviderClient {
    pub(crate) fn new(config: &Config, ca_file: Option<&Path>) -> Result<Self, String> {
        let ca_file = ca_file.map(|path| config.path(path));
        let tls = tls::client(ca_file.as_deref(), None)?;
        Ok(Self::over(HttpClient::with_proxies(Some(tls), proxy::rules(config.proxy.as_ref())?), TIMEOUT))
    }

    pub(crate) fn over(http: HttpClient, timeout: Duration) -> Self {
        Self { http, timeout }
    }

    /// Fetches a JSON object. Any status other than 200 is an error, including a redirect.
    pub(crate) async fn get(&self, url: &str, bearer: Option<&SecretString>) -> Result<Value, String> {
        let mut request = Request::get(url).header(ACCEPT, JSON_OR_KEY_SET).extension(Repeatable);
        if let Some(token) = bearer {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
        }
        let response = self.send(request, String::new()).await.map_err(|cause| format!("{url}: {cause}"))?;
        if response.status != StatusCode::OK {
            return Err(format!("{url} answered {}", response.status));
        }
        if !response.body.is_object() {
            return Err(format!("{url} is not a JSON object"));
        }
        Ok(response.body)
    }

    /// Posts a form, which is never sent twice.
    pub(crate) async fn post(
        &self,
        url: &str,
        client: OAuthClient<'_>,
        fields: &[(&str, &str)],
    ) -> Result<ProviderResponse, String> {
        self.send_form(Request::post(url), client, fields).await.map_err(|cause| format!("{url}: {cause}"))
    }

    /// Like [`Self::post`], for a client that has no secret.
    pub(crate) async fn post_as_public_client(
        &self,
        url: &str,
        client_id: &str,
        fields: &[(&str, &str)],
    ) -> Result<ProviderResponse, String> {
        let fields = [fields, &[("client_id", client_id)]].concat();
        self.send_fields(Request::post(url), &fields).await.map_err(|cause| format!("{url}: {cause}"))
    }

    /// Posts a form that changes nothing at the provider, and so may be sent twice.
    pub(crate) async fn query(
        &self,
        url: &str,
        client: OAuthClient<'_>,
        fields: &[(&str, &str)],
    ) -> Result<ProviderResponse, String> {
        let request = Request::post(url).extension(Repeatable);
        self.send_form(request, client, fields).await.map_err(|cause| format!("{url}: {cause}"))
    }

    async fn send_form(
        &self,
        request: Builder,
        client: OAuthClient<'_>,
        fields: &[(&str, &str)],
    ) -> Result<ProviderResponse, ProviderError> {
        let mut fields = fields.to_vec();
        let request = client.authenticate(request, &mut fields);
        self.send_fields(request, &fields).await
    }

    pub(crate) async fn send_fields(
        &self,
        request: Builder,
        fields: &[(&str, &str)],
    ) -> Result<ProviderResponse, ProviderError> {
        let request = request.header(ACCEPT, JSON).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.send(request, form).await
    }

    pub(crate) async fn send(&self, request: Builder, body: String) -> Result<ProviderResponse, ProviderError> {
        let request = request.header(USER_AGENT, crate::net::http_client::USER_AGENT);
        let request = request.body(Full::new(Bytes::from(body)));
        let request = request.map_err(|error| ProviderError { cause: error.to_string(), was_sent: false })?;
        let url = request.uri().clone();
        let sent = SentFlag::default();
        let exchange = async {
            let response = self.http.send_tracked(request, &sent).await.map_err(|error| text::causes(&error))?;
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
            let body = body.map_err(|error| match error.is::<LengthLimitError>() {
                true => format!("the response is larger than {} MiB", MAX_RESPONSE_BYTES >> 20),
                false => text::causes(&*error),
            })?;
            let body = body.to_bytes();
            let body =
                json::parse_rounding(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)).unwrap_or_default();
            Ok(ProviderResponse { status: head.status, body })
        };
        let result = tokio::time::timeout(self.timeout, exchange).await;
        let result = result.unwrap_or_else(|_| match self.http.route_note(&url) {
            Some(route) => Err(format!("the request timed out {route}")),
            None => Err("the request timed out".to_owned()),
        });
        result.map_err(|cause| ProviderError { cause, was_sent: sent.get() })
    }
}

impl OAuthClient<'_> {
    /// Adds the credentials to the request's headers or to its form.
    pub(crate) fn authenticate<'f>(&'f self, request: Builder, fields: &mut Vec<(&'f str, &'f str)>) -> Builder {
        match self.auth {
            ClientAuth::Post => {
                fields.extend([("client_id", self.id), ("client_secret", self.secret.expose_secret())]);
                request
            }
            ClientAuth::Basic => {
                let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let pair = format!("{}:{}", encoded(self.id), encoded(self.secret.expose_secret()));
                request.header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair)))
            }
        }
    }
}
