//! What a request presents to prove who is calling.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::auth::Rejection;
use crate::caller::Caller;
use crate::gateway::Route;

/// A client certificate that the TLS handshake has verified.
pub(crate) type Certificate = Arc<CertificateDer<'static>>;

/// It is kept for as long as its request lasts, and checked again after a wait or a reload.
#[derive(Clone)]
pub(in crate::front) struct Credential {
    pub(super) headers: HeaderMap,
    pub(super) certificate: Option<Certificate>,
}

/// A [`Credential`] on its way to another replica, which checks it again. It must be sealed.
#[derive(Serialize, Deserialize)]
pub(in crate::front) struct PortableCredential {
    authorization: Option<String>,
    /// DER, in hex.
    certificate: Option<String>,
}

impl PortableCredential {
    pub(in crate::front) fn into_credential(self) -> Option<Credential> {
        let mut headers = HeaderMap::new();
        if let Some(authorization) = self.authorization {
            headers.insert(AUTHORIZATION, authorization.parse().ok()?);
        }
        let certificate = self.certificate.map(const_hex::decode).transpose().ok()?;
        Some(Credential { headers, certificate: certificate.map(|der| Arc::new(der.into())) })
    }
}

impl Credential {
    pub(in crate::front) fn to_portable(&self) -> PortableCredential {
        let authorization = self.headers.get(AUTHORIZATION);
        PortableCredential {
            authorization: authorization.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()),
            certificate: self.certificate.as_deref().map(const_hex::encode),
        }
    }

    pub(in crate::front) async fn check(&self, route: &Route) -> Result<Arc<Caller>, Rejection> {
        route.snapshot.auth.authenticate(&self.headers, self.certificate.as_deref(), route.endpoint.name.as_str()).await
    }
}
