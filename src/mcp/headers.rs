//! The HTTP headers that mirror a request's body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::{Request, Revision, RpcError, meta};
use crate::json;
use crate::json::Object;

pub(crate) const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub(crate) const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub(crate) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// A few headers on their way to a server.
pub(crate) type Headers = Vec<(HeaderName, HeaderValue)>;

/// The revision that a request declares. One without a declaration is from before there was one.
pub(crate) fn revision(headers: &HeaderMap, request: Option<&Request>) -> Result<Revision, RpcError> {
    let header = single(headers, &PROTOCOL_VERSION)?;
    let in_body = request.and_then(|request| request.meta(meta::PROTOCOL_VERSION));
    if in_body.is_some_and(|declared| declared.as_str().is_none() || declared.as_str() != header) {
        return Err(mismatch(&PROTOCOL_VERSION));
    }
    let Some(header) = header else { return Ok(Revision::V2025_03_26) };
    let revision = match Revision::parse(header) {
        Some(revision) => revision,
        // `initialize` negotiates in its body, whatever the header hopes for.
        None if in_body.is_none() && request.is_some_and(|request| request.method == "initialize") => {
            Revision::LAST_HANDSHAKE
        }
        None => return Err(unsupported(header)),
    };
    let Some(request) = request else { return Ok(revision) };
    let has_capabilities = request.meta(meta::CLIENT_CAPABILITIES).is_some_and(Value::is_object);
    match (revision.is_stateless(), in_body.is_some()) {
        (true, true) if has_capabilities => Ok(revision),
        (true, _) => Err(RpcError::invalid_params(format!(
            "`_meta` needs `{}` and `{}`.",
            meta::PROTOCOL_VERSION,
            meta::CLIENT_CAPABILITIES
        ))),
        (false, true) => Err(unsupported(header)),
        (false, false) => Ok(revision),
    }
}

/// Checks `Mcp-Method` and `Mcp-Name` against the body. The stateless revision requires them; under
/// the others they may be absent but not wrong.
pub(crate) fn check_mirrors(headers: &HeaderMap, request: &Request, revision: Revision) -> Result<(), RpcError> {
    let required = revision.is_stateless();
    check(headers, &METHOD, Some(&request.method), required)?;
    match request.name() {
        Some(name) => check(headers, &NAME, Some(name), required),
        None => Ok(()),
    }
}

/// An argument that a tool wants repeated in a header (`x-mcp-header`).
#[derive(Debug)]
pub(crate) struct ParamHeader {
    pub name: HeaderName,
    pub path: Vec<String>,
}

impl ParamHeader {
    pub(crate) fn check(&self, headers: &HeaderMap, arguments: &Object, revision: Revision) -> Result<(), RpcError> {
        if let (Some(Value::Number(number)), Some(header)) = (self.find(arguments), single(headers, &self.name)?)
            && let Ok(sent) = header.parse::<serde_json::Number>()
            && json::integer(&sent).is_some_and(|sent| Some(sent) == json::integer(number))
        {
            return Ok(());
        }
        check(headers, &self.name, self.text(arguments).as_deref(), revision.is_stateless())
    }

    pub(crate) fn header(&self, arguments: &Object) -> Option<(HeaderName, HeaderValue)> {
        Some((self.name.clone(), encode(&self.text(arguments)?)))
    }

    fn find<'a>(&self, arguments: &'a Object) -> Option<&'a Value> {
        let (first, rest) = self.path.split_first()?;
        rest.iter().try_fold(arguments.get(first)?, |value, key| value.get(key))
    }

    fn text(&self, arguments: &Object) -> Option<String> {
        match self.find(arguments)? {
            Value::String(text) => Some(text.clone()),
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Number(number) => Some(json::integer(number).map_or(number.to_string(), |whole| whole.to_string())),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }
    }
}

/// Any text as a header value: as it is where that is safe, else in the Base64 form.
pub(crate) fn encode(text: &str) -> HeaderValue {
    let plain =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && encoded(text).is_none();
    let value = if plain { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    HeaderValue::try_from(value).expect("printable ASCII is a valid header value")
}

fn encoded(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn check(headers: &HeaderMap, name: &HeaderName, in_body: Option<&str>, required: bool) -> Result<(), RpcError> {
    let Some(value) = single(headers, name)? else {
        return match required && in_body.is_some() {
            true => Err(RpcError::new(RpcError::HEADER_MISMATCH, format!("The {name} header is missing."))),
            false => Ok(()),
        };
    };
    let sent: Cow<[u8]> = match encoded(value).filter(|_| name != METHOD) {
        Some(base64) => BASE64_STANDARD.decode(base64).map_err(|_| mismatch(name))?.into(),
        None => value.as_bytes().into(),
    };
    if in_body.map(str::as_bytes) == Some(&sent) { Ok(()) } else { Err(mismatch(name)) }
}

fn single<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a str>, RpcError> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(HeaderValue::to_str), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value)),
        _ => Err(RpcError::new(RpcError::HEADER_MISMATCH, format!("The {name} header must be one ASCII value."))),
    }
}

fn mismatch(name: &HeaderName) -> RpcError {
    RpcError::new(RpcError::HEADER_MISMATCH, format!("The {name} header does not match the body."))
}

fn unsupported(requested: &str) -> RpcError {
    let data = json!({ "supported": [Revision::STATELESS.as_str()], "requested": requested });
    RpcError {
        data: Some(data.to_string().into()),
        ..RpcError::new(RpcError::UNSUPPORTED_VERSION, "Unsupported protocol version")
    }
}
