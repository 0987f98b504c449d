//! Finds the Redis primary, and opens authenticated connections to it.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates,
};
use secrecy::ExposeSecret;

use super::connection::RedisConnection;
use crate::config::store::{RedisSettings, Sentinel};
use crate::config::{Config, Template};
use crate::credentials::Secrets;
use crate::net::tls;
use crate::store::{Result, StoreError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Connector {
    pub prefix: String,
    settings: RedisSettings,
    certificates: Option<TlsCertificates>,
    /// Read for each new connection, so that a rotated password is picked up.
    secrets: Arc<Secrets>,
}

/// The address of the primary, as the sentinels report it.
#[derive(Clone, PartialEq)]
pub(crate) struct PrimaryAddress(ConnectionAddr);

impl Connector {
    pub(crate) fn new(
        config: &Config,
        settings: &RedisSettings,
        secrets: Arc<Secrets>,
    ) -> std::result::Result<Self, String> {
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

    pub(crate) fn wait_replicas(&self) -> u8 {
        self.settings.wait_replicas
    }

    /// Asks the sentinels in turn for the primary's address. `None` if the config has no sentinels.
    pub(crate) async fn primary(&self) -> Result<Option<PrimaryAddress>> {
        let Some(sentinel) = &self.settings.sentinel else { return Ok(None) };
        let mut cause = String::new();
        for url in &sentinel.urls {
            match tokio::time::timeout(CONNECT_TIMEOUT, self.query_sentinel(sentinel, url)).await {
                Ok(Ok(primary)) => return Ok(Some(primary)),
                Ok(Err(error)) => cause = error.cause,
                Err(elapsed) => cause = elapsed.to_string(),
            }
        }
        Err(StoreError::new(format!("no sentinel reported the address of the Redis primary: {cause}")))
    }

    pub(crate) async fn connect(&self, primary: Option<&PrimaryAddress>) -> Result<RedisConnection> {
        let RedisSettings { url, cluster, username, password, .. } = &self.settings;
        if let Some(urls) = cluster {
            let nodes =
                urls.iter().map(|url| self.with_credentials(url.as_str().into_connection_info()?, username, password));
            let mut builder = ClusterClientBuilder::new(nodes.collect::<Result<Vec<_>>>()?)
                .connection_timeout(CONNECT_TIMEOUT)
                .response_timeout(CONNECT_TIMEOUT)
                .retries(3)
                .min_retry_wait(20)
                .max_retry_wait(200)
                .tcp_settings(TcpSettings::default().set_nodelay(true));
            if let Some(certificates) = &self.certificates {
                builder = builder.certs(certificates.clone());
            }
            return Ok(RedisConnection::Cluster(builder.build()?.get_async_connection().await?));
        }
        let info = match primary {
            Some(PrimaryAddress(address)) => address.clone().into_connection_info()?,
            None => url.as_deref().unwrap_or_default().into_connection_info()?,
        };
        self.connect_to_node(self.with_credentials(info, username, password)?).await.map(RedisConnection::Single)
    }

    async fn query_sentinel(&self, sentinel: &Sentinel, url: &str) -> Result<PrimaryAddress> {
        let info = self.with_credentials(url.into_connection_info()?, &sentinel.username, &sentinel.password)?;
        let secure = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(&sentinel.master);
        let address: Option<(String, u16)> = command.query_async(&mut self.connect_to_node(info).await?).await?;
        let (host, port) = address.ok_or_else(|| {
            StoreError::new(format!("the sentinel does not monitor a primary named `{}`", sentinel.master))
        })?;
        let address = if secure {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        } else {
            ConnectionAddr::Tcp(host, port)
        };
        Ok(PrimaryAddress(address))
    }

    fn with_credentials(
        &self,
        info: ConnectionInfo,
        username: &Option<Template>,
        password: &Option<Template>,
    ) -> Result<ConnectionInfo> {
        let render = |template| self.secrets.render_own(template).map_err(StoreError::new);
        let mut login = info.redis_settings().clone();
        if let Some(username) = username {
            login = login.set_username(render(username)?.expose_secret());
        }
        if let Some(password) = password {
            login = login.set_password(render(password)?.expose_secret());
        }
        Ok(info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true)))
    }

    async fn connect_to_node(&self, info: ConnectionInfo) -> Result<MultiplexedConnection> {
        let client = match &self.certificates {
            Some(certificates) => Client::build_with_tls(info, certificates.clone())?,
            None => Client::open(info)?,
        };
        let options = AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIMEOUT));
        Ok(client.get_multiplexed_async_connection_with_config(&options.set_response_timeout(None)).await?)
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
