//! The HTTP headers that mirror a request's body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::{Method, Request, Revision, RpcError, meta};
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
    let body_meta = request.map(|request| &request.params.meta);
    let in_body = body_meta.filter(|body_meta| body_meta.raw(meta::PROTOCOL_VERSION).is_some());
    if in_body.is_some_and(|body_meta| header.is_none() || body_meta.text(meta::PROTOCOL_VERSION).as_deref() != header)
    {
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
    let has_capabilities =
        request.params.meta.raw(meta::CLIENT_CAPABILITIES).is_some_and(|declared| declared.starts_with(b"{"));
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
    match Method::parse(&request.method).and_then(|method| request.params.name(method)) {
        Some(name) => check(headers, &NAME, Some(&name), required),
        None => Ok(()),
    }
}

/// An argument that a tool wants repeated in a header (`x-mcp-header`).
#[derive(Debug)]
pub(crate) struct ParamHeader {
    pub name: HeaderName,
    pub path: Vec<String>,
}

/// The copies of arguments that a client sent beside its request, in `Mcp-Param-*` headers. Which arguments must
/// have one is known only once the tool's schema is.
#[derive(Clone, Default)]
pub(crate) struct ParamCopies {
    headers: HeaderMap,
    are_required: bool,
}

impl ParamCopies {
    pub(crate) fn new(headers: &HeaderMap, revision: Revision) -> Self {
        let copies = headers.iter().filter(|(name, _)| name.as_str().starts_with("mcp-param-"));
        let mut headers = HeaderMap::new();
        for (name, value) in copies {
            headers.append(name, value.clone());
        }
        Self { headers, are_required: revision.is_stateless() }
    }

    /// Refuses a copy that differs from its argument, or is missing though the client's revision requires it.
    pub(crate) fn check(&self, wanted: &[ParamHeader], arguments: &Object) -> Result<(), RpcError> {
        for param in wanted {
            if !param.has_same_integer(&self.headers, arguments)? {
                check(&self.headers, &param.name, param.text(arguments).as_deref(), self.are_required)?;
            }
        }
        Ok(())
    }
}

impl ParamHeader {
    /// Integers are compared by value, so that `42.0` matches `42`.
    fn has_same_integer(&self, headers: &HeaderMap, arguments: &Object) -> Result<bool, RpcError> {
        let in_header = single(headers, &self.name)?.and_then(|text| json::integer(&text.parse().ok()?));
        let in_body = self.find(arguments).and_then(Value::as_number).and_then(json::integer);
        Ok(in_header.is_some() && in_header == in_body)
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
