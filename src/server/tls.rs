//! The listener's certificate, read again when its files change.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;

use super::file_changes::files_fingerprint;
use crate::config::Config;
use crate::crypto::digest::Digest;
use crate::net::tls;

pub(crate) struct ServerTls {
    files: TlsFiles,
    /// The fingerprint of the files when they were last read, whether or not they were valid.
    fingerprint: Mutex<Digest>,
    config: Mutex<Arc<ServerConfig>>,
}

struct TlsFiles {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

impl ServerTls {
    pub(crate) fn load(config: &Config) -> Result<Option<Self>, String> {
        let Some(settings) = &config.tls else { return Ok(None) };
        let files = TlsFiles {
            certificate: config.path(&settings.cert_file),
            key: config.path(&settings.key_file),
            client_ca: config.auth.client_certificates.as_ref().map(|clients| config.path(&clients.ca_file)),
        };
        Ok(Some(Self { fingerprint: Mutex::new(files.fingerprint()), config: Mutex::new(files.read()?), files }))
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.config.lock().clone().into()
    }

    /// Reads the files again if they have changed. If the certificate does not match the key, as happens
    /// halfway through a renewal, the old one stays in use.
    pub(crate) fn refresh(&self) {
        let fingerprint = self.files.fingerprint();
        if std::mem::replace(&mut *self.fingerprint.lock(), fingerprint) == fingerprint {
            return;
        }
        match self.files.read() {
            Ok(renewed) => {
                *self.config.lock() = renewed;
                tracing::info!("the TLS certificate was reloaded");
            }
            Err(cause) => {
                tracing::warn!(cause, "the changed TLS files are invalid, so the old certificate stays in use")
            }
        }
    }
}

impl TlsFiles {
    fn fingerprint(&self) -> Digest {
        files_fingerprint([&self.certificate, &self.key].into_iter().chain(&self.client_ca))
    }

    fn read(&self) -> Result<Arc<ServerConfig>, String> {
        // A client without a certificate may still have a token.
        let client_verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => WebPkiClientVerifier::builder_with_provider(Arc::new(tls::roots(ca)?), tls::provider())
                .allow_unauthenticated()
                .build()
                .map_err(|error| format!("{}: {error}", ca.display()))?,
        };
        let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let mut config = builder
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(client_verifier)
            .with_single_cert(tls::certificates(&self.certificate)?, tls::private_key(&self.key)?)
            .map_err(|error| {
                format!(
                    "the key {} cannot be used with the certificate {}: {error}",
                    self.key.display(),
                    self.certificate.display()
                )
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}
