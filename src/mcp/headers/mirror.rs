//! Encodes the headers that mirror a request's body, and compares them with the body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::names::{METHOD, NAME};
use crate::mcp::{Method, Request, Revision, RpcError};

/// Checks `Mcp-Method` and `Mcp-Name` against the body. The stateless revision requires them; under
/// the others they may be absent but not wrong.
pub(crate) fn check_mirrors(headers: &HeaderMap, request: &Request, revision: Revision) -> Result<(), RpcError> {
    let required = revision.is_stateless();
    check_header(headers, &METHOD, Some(&request.method), required)?;
    match Method::parse(&request.method).and_then(|method| request.params.name(method)) {
        Some(name) => check_header(headers, &NAME, Some(&name), required),
        None => Ok(()),
    }
}

/// Encodes any text as a header value: unchanged where that is safe, and otherwise as `=?base64?...?=`.
pub(crate) fn encode(text: &str) -> HeaderValue {
    let is_safe =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && base64_payload(text).is_none();
    let value = if is_safe { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    HeaderValue::try_from(value).expect("printable ASCII is a valid header value")
}

fn base64_payload(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Checks that the header equals `in_body`, after decoding. Only `Mcp-Method` has no Base64 form.
pub(super) fn check_header(
    headers: &HeaderMap,
    name: &HeaderName,
    in_body: Option<&str>,
    required: bool,
) -> Result<(), RpcError> {
    let Some(value) = single_value(headers, name)? else {
        if required && in_body.is_some() {
            return Err(RpcError::new(RpcError::HEADER_MISMATCH, format!("The {name} header is missing.")));
        }
        return Ok(());
    };
    let sent: Cow<[u8]> = match base64_payload(value).filter(|_| name != METHOD) {
        Some(base64) => BASE64_STANDARD.decode(base64).map_err(|_| mismatch(name))?.into(),
        None => value.as_bytes().into(),
    };
    if in_body.map(str::as_bytes) == Some(&sent) { Ok(()) } else { Err(mismatch(name)) }
}

/// The header's value. A header that is repeated or is not ASCII is an error.
pub(super) fn single_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a str>, RpcError> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(HeaderValue::to_str), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value)),
        _ => Err(RpcError::new(RpcError::HEADER_MISMATCH, format!("The {name} header must be one ASCII value."))),
    }
}

pub(super) fn mismatch(name: &HeaderName) -> RpcError {
    RpcError::new(RpcError::HEADER_MISMATCH, format!("The {name} header does not match the body."))
}
