//! The listener's certificate, read again when its files change.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;

use super::changes::stamp;
use crate::config::Config;
use crate::crypto::digest::Digest;
use crate::net::tls;

pub(crate) struct Tls {
    files: Files,
    current: Mutex<(Digest, Arc<ServerConfig>)>,
}

struct Files {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

impl Tls {
    pub(crate) fn load(config: &Config) -> Result<Option<Self>, String> {
        let Some(settings) = &config.tls else { return Ok(None) };
        let files = Files {
            certificate: config.path(&settings.cert_file),
            key: config.path(&settings.key_file),
            client_ca: config.auth.client_certificates.as_ref().map(|clients| config.path(&clients.ca_file)),
        };
        Ok(Some(Self { current: Mutex::new((files.stamp(), files.read()?)), files }))
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.current.lock().1.clone().into()
    }

    /// A certificate that does not go with its key, as halfway through a renewal, is not taken up.
    pub(crate) fn refresh(&self) {
        let stamp = self.files.stamp();
        if std::mem::replace(&mut self.current.lock().0, stamp) == stamp {
            return;
        }
        match self.files.read() {
            Ok(renewed) => {
                self.current.lock().1 = renewed;
                tracing::info!("the TLS certificate was read again");
            }
            Err(cause) => tracing::warn!(cause, "the old TLS certificate stays in use"),
        }
    }
}

impl Files {
    fn stamp(&self) -> Digest {
        stamp([&self.certificate, &self.key].into_iter().chain(&self.client_ca))
    }

    fn read(&self) -> Result<Arc<ServerConfig>, String> {
        // A client without a certificate may still have a token.
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => WebPkiClientVerifier::builder_with_provider(Arc::new(tls::roots(ca)?), tls::provider())
                .allow_unauthenticated()
                .build()
                .map_err(|error| format!("{}: {error}", ca.display()))?,
        };
        let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let mut config = builder
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(clients)
            .with_single_cert(tls::certificates(&self.certificate)?, tls::private_key(&self.key)?)
            .map_err(|error| {
                format!("{} does not go with {}: {error}", self.key.display(), self.certificate.display())
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}
