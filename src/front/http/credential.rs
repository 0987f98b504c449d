//! What a request presents to prove who is calling.

use std::sync::Arc;

use http::HeaderMap;
use rustls::pki_types::CertificateDer;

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

impl Credential {
    pub(in crate::front) async fn check(&self, route: &Route) -> Result<Arc<Caller>, Rejection> {
        route.snapshot.auth.authenticate(&self.headers, self.certificate.as_deref(), route.endpoint.name.as_str()).await
    }
}
