//! Reads the caller from a client certificate that the TLS handshake has verified.

use rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::rejection::Rejection;
use crate::caller::Caller;
use crate::clock::millis;
use crate::config::auth::{CERTIFICATE_ISSUER, ClientCertificates, San};

pub(super) fn caller(der: &CertificateDer, settings: &ClientCertificates) -> Result<Caller, Rejection> {
    let unreadable = |error| Rejection::invalid(format!("the client certificate cannot be read: {error}"));
    let certificate = Certificate::from_der(der).map_err(unreadable)?;
    let body = certificate.tbs_certificate();
    let names =
        body.get_extension::<SubjectAltName>().map_err(unreadable)?.map(|(_, names)| names.0).unwrap_or_default();
    let mut subjects = names.iter().filter_map(|name| match (settings.san, name) {
        (San::Uri, GeneralName::UniformResourceIdentifier(name))
        | (San::Dns, GeneralName::DnsName(name))
        | (San::Email, GeneralName::Rfc822Name(name)) => Some(name.as_str()),
        _ => None,
    });
    let (Some(subject), None) = (subjects.next(), subjects.next()) else {
        return Err(Rejection::invalid(format!("the client certificate needs exactly one {:?} name", settings.san)));
    };
    Ok(Caller {
        roles: settings.roles.get(subject).cloned().unwrap_or_default(),
        // Expiry is checked on each request, because a connection can stay open after it.
        expires: Some(millis(body.validity().not_after.to_unix_duration())),
        ..Caller::new(CERTIFICATE_ISSUER, subject)
    })
}
