//! Opens authenticated connections to Redis servers and sentinels.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionInfo, ErrorKind, RedisResult, TlsCertificates};
use secrecy::ExposeSecret;

use crate::config::store::RedisSettings;
use crate::config::{Config, Template};
use crate::credentials::Secrets;
use crate::net::tls;
use crate::store::StoreError;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Connector {
    pub prefix: String,
    pub settings: RedisSettings,
    certificates: Option<TlsCertificates>,
    /// Read for each new connection, so that a rotated password is picked up.
    secrets: Arc<Secrets>,
}

impl Connector {
    pub(crate) fn new(config: &Config, settings: &RedisSettings, secrets: Arc<Secrets>) -> Result<Self, String> {
        tls::install_provider();
        let read = |path: &Option<_>| path.as_ref().map(|path| tls::pem(&config.path(path))).transpose();
        let certificates = match &settings.tls {
            None => None,
            Some(files) => {
                let identity = read(&files.cert_file)?.zip(read(&files.key_file)?);
                let client_tls = identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
                Some(TlsCertificates { client_tls, root_cert: read(&files.ca_file)? })
            }
        };
        let prefix = settings.prefix.clone().unwrap_or_else(|| "toolgate".to_owned());
        Ok(Self { prefix, settings: settings.clone(), certificates, secrets })
    }

    /// Connects to a server that holds data.
    pub(crate) async fn connect(&self, target: &ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        self.connect_as(target, &self.settings.username, &self.settings.password).await
    }

    pub(crate) async fn connect_as(
        &self,
        target: &ConnectionInfo,
        username: &Option<Template>,
        password: &Option<Template>,
    ) -> RedisResult<MultiplexedConnection> {
        let unreadable = |cause: String| (ErrorKind::InvalidClientConfig, "a credential cannot be read", cause);
        let render = |template| self.secrets.render_own(template).map_err(|cause| unreadable(cause.to_string()));
        let mut login = target.redis_settings().clone();
        if let Some(username) = username {
            login = login.set_username(render(username)?.expose_secret());
        }
        if let Some(password) = password {
            login = login.set_password(render(password)?.expose_secret());
        }
        let info = target.clone().set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match &self.certificates {
            Some(certificates) => Client::build_with_tls(info, certificates.clone())?,
            None => Client::open(info)?,
        };
        let options = AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIMEOUT));
        client.get_multiplexed_async_connection_with_config(&options.set_response_timeout(None)).await
    }
}

impl From<redis::RedisError> for StoreError {
    fn from(error: redis::RedisError) -> Self {
        let cause = format!("Redis: {error}");
        // The Redis client takes no verifier of ours, and passes on only the text of a TLS error.
        if cause.contains("CaUsedAsEndEntity") {
            return Self::new(format!("{cause}; its certificate is marked as a CA, so issue one with CA:FALSE"));
        }
        Self::new(cause)
    }
}
