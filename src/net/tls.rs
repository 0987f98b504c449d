//! Certificates and keys from PEM files.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::self_signed::CaFileVerifier;
use crate::text;

/// Makes aws-lc-rs the one crypto provider. A second call changes nothing.
pub(crate) fn install_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Trusts only `ca_file` if there is one, and otherwise the system's roots. `identity` is a certificate
/// file and its key file.
pub(crate) fn client(ca_file: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<ClientConfig, String> {
    static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let builder = match ca_file {
        Some(path) => builder.dangerous().with_custom_certificate_verifier(Arc::new(ca_file_verifier(path)?)),
        None => builder.with_root_certificates(SYSTEM.clone()),
    };
    match identity {
        None => Ok(builder.with_no_client_auth()),
        Some((cert, key)) => builder
            .with_client_auth_cert(certificates(cert)?, private_key(key)?)
            .map_err(|error| format!("{} does not match {}: {error}", key.display(), cert.display())),
    }
}

fn ca_file_verifier(path: &Path) -> Result<CaFileVerifier, String> {
    let webpki = WebPkiServerVerifier::builder_with_provider(Arc::new(roots(path)?), provider()).build();
    let webpki = webpki.map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(CaFileVerifier { webpki, trusted: certificates(path)? })
}

pub(crate) fn roots(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(roots)
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(format!("{} holds no PEM certificate", path.display())),
    }
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(&pem(path)?).map_err(|_| format!("{} holds no PEM private key", path.display()))
}

pub(crate) fn pem(path: &Path) -> Result<Vec<u8>, String> {
    text::read_pem(path).map(String::into_bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
}
