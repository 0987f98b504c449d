//! HTTP requests to an identity provider, with a timeout and a limit on the size of the response.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::form_urlencoded;

use crate::config::secret::ClientAuth;
use crate::config::{Config, proxy};
use crate::net::http_client::{HttpClient, Repeatable};
use crate::net::tls;
use crate::{json, text};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
const JSON: &str = "application/json";
/// Kubernetes serves its keys only as the second type, and its discovery document only as the first.
const JSON_OR_KEY_SET: &str = "application/json, application/jwk-set+json";

#[derive(Clone)]
pub(crate) struct ProviderClient(HttpClient);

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
        Ok(Self(HttpClient::with_proxies(Some(tls), proxy::rules(config.proxy.as_ref())?)))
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
    ) -> Result<ProviderResponse, String> {
        let mut request = request.header(ACCEPT, JSON).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields = fields.to_vec();
        match client.auth {
            ClientAuth::Post => {
                fields.extend([("client_id", client.id), ("client_secret", client.secret.expose_secret())])
            }
            ClientAuth::Basic => {
                let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let pair = format!("{}:{}", encoded(client.id), encoded(client.secret.expose_secret()));
                request = request.header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair)));
            }
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.send(request, form).await
    }

    async fn send(&self, request: Builder, body: String) -> Result<ProviderResponse, String> {
        let request = request.header(USER_AGENT, crate::net::http_client::USER_AGENT);
        let request = request.body(Full::new(Bytes::from(body))).map_err(|error| error.to_string())?;
        let url = request.uri().clone();
        let exchange = async {
            let (head, body) = self.0.send(request).await.map_err(|error| text::causes(&error))?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| text::causes(&*error))?;
            let body = body.to_bytes();
            let body =
                json::parse_rounding(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)).unwrap_or_default();
            Ok(ProviderResponse { status: head.status, body })
        };
        tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(|_| match self.0.route_note(&url) {
            Some(route) => Err(format!("the request timed out {route}")),
            None => Err("the request timed out".to_owned()),
        })
    }
}
