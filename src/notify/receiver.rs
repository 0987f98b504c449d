//! One entry of `approvals.notify`, and the delivery of a notification to it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::Full;
use secrecy::ExposeSecret;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::message::Notification;
use super::signature::SigningKey;
use crate::clock::{Backoff, now_ms};
use crate::config::approvals::Notify;
use crate::config::{Config, Template, provider_url, proxy};
use crate::credentials::Secrets;
use crate::net::http_client::{self, HttpClient};
use crate::net::tls;
use crate::text;
use crate::yaml::Problems;

const TIMEOUT: Duration = Duration::from_secs(15);
/// With the pauses below, the last attempt comes about half an hour after the first.
const MAX_ATTEMPTS: usize = 15;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How many notifications may be on their way to one receiver, and how many of them may be in a request.
const MAX_WAITING: usize = 4096;
const MAX_SENDING: usize = 8;

pub(crate) struct Receiver {
    url: Template,
    /// `None` for Slack.
    secret: Option<Template>,
    /// Read at each attempt, so that a rotated file takes effect.
    secrets: Arc<Secrets>,
    client: HttpClient,
    waiting: Semaphore,
    sending: Semaphore,
}

impl Receiver {
    /// The config's receivers. One whose URL or secret cannot work is reported now, and not at the first request.
    pub(crate) fn all(config: &Config, secrets: &Arc<Secrets>, problems: &mut Problems) -> Vec<Arc<Self>> {
        let mut receivers = Vec::new();
        for (index, settings) in config.approvals.notify.iter().enumerate() {
            let receiver = Self::new(config, settings, secrets.clone());
            let receiver = receiver.map_err(|cause| config.at("/approvals/notify").key(index).error(cause));
            receivers.extend(problems.ok_or_record(receiver).map(Arc::new));
        }
        receivers
    }

    fn new(config: &Config, settings: &Notify, secrets: Arc<Secrets>) -> Result<Self, String> {
        let ca_file = settings.ca_file.as_ref().map(|path| config.path(path));
        let tls = tls::client(ca_file.as_deref(), None)?;
        let receiver = Self {
            url: settings.webhook.clone().or(settings.slack.clone()).ok_or("it has no URL")?,
            secret: settings.secret.clone(),
            secrets,
            client: HttpClient::with_proxies(Some(tls), proxy::rules(config.proxy.as_ref())?),
            waiting: Semaphore::new(MAX_WAITING),
            sending: Semaphore::new(MAX_SENDING),
        };
        receiver.url()?;
        receiver.signing_key()?;
        Ok(receiver)
    }

    /// The metric label.
    pub(crate) fn kind(&self) -> &'static str {
        if self.secret.is_some() { "webhook" } else { "slack" }
    }

    /// Tries until the receiver answers 2xx or 410, the attempts are used up, or `stopping` fires. The error gives the
    /// last cause. It never has the URL, which may be a secret.
    pub(crate) async fn deliver(
        &self,
        notification: &Notification,
        stopping: &CancellationToken,
    ) -> Result<(), String> {
        let _place = self.waiting.try_acquire().map_err(|_| "too many notifications are waiting for this receiver")?;
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let mut attempts = 0;
        loop {
            let cause = match self.attempt(notification).await {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(StatusCode::GONE) => return Err("the receiver answered 410 Gone".to_owned()),
                Ok(status) => format!("the receiver answered {status}"),
                Err(cause) => cause,
            };
            attempts += 1;
            if attempts == 1 {
                let (approval_id, receiver) = (&notification.id, self.kind());
                tracing::warn!(approval_id, receiver, cause, "a notification failed, and is tried again");
            }
            if attempts == MAX_ATTEMPTS || stopping.run_until_cancelled(backoff.wait()).await.is_none() {
                return Err(cause);
            }
        }
    }

    async fn attempt(&self, notification: &Notification) -> Result<StatusCode, String> {
        let _turn = self.sending.acquire().await;
        let response = tokio::time::timeout(TIMEOUT, self.client.send(self.request(notification)?)).await;
        let response = response.map_err(|_| "the request timed out")?;
        let redact = |cause: String| self.secrets.redactor(None).text(&cause).into_owned();
        Ok(response.map_err(|error| redact(text::causes(&error)))?.status())
    }

    fn request(&self, notification: &Notification) -> Result<Request<Full<Bytes>>, String> {
        let mut request = Request::post(self.url()?)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, http_client::USER_AGENT);
        let body = match self.signing_key()? {
            None => notification.to_slack_message().to_string(),
            Some(key) => {
                let body = notification.to_event().to_string();
                // Every attempt has the same id, so that the receiver can drop a duplicate.
                let id = format!("msg_{}", notification.id);
                let timestamp = now_ms() / 1000;
                request = request
                    .header("webhook-signature", key.sign(&id, timestamp, &body))
                    .header("webhook-id", id)
                    .header("webhook-timestamp", timestamp);
                body
            }
        };
        request.body(Full::new(body.into())).map_err(|error| error.to_string())
    }

    fn url(&self) -> Result<String, String> {
        let url = self.secrets.render_own(&self.url).map_err(|missing| missing.to_string())?;
        provider_url(url.expose_secret()).map(String::from).map_err(|cause| format!("its URL {cause}"))
    }

    fn signing_key(&self) -> Result<Option<SigningKey>, String> {
        let Some(secret) = &self.secret else { return Ok(None) };
        let secret = self.secrets.render_own(secret).map_err(|missing| missing.to_string())?;
        SigningKey::new(secret.expose_secret()).map(Some)
    }
}
