//! The JSON-RPC messages that a server sends.

use std::fmt;

use bytes::Bytes;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::{self, Key, Members, OrNull, RawObject, Rounded};

/// A message from a server. Parameters, results and error data stay bytes, so their numbers keep their digits.
#[derive(Clone, Debug)]
pub(crate) enum Message {
    Request {
        id: Value,
        method: String,
        params: RawObject,
    },
    Notification {
        method: String,
        params: RawObject,
    },
    /// `id` is null if the server could not read the request's id.
    Response {
        id: Value,
        reply: Reply,
    },
}

/// A message, and what its outer members say about it.
pub(crate) struct Envelope {
    pub message: Message,
    /// It has no `jsonrpc`, and has members that JSON-RPC does not define. A server's log may have such a line, with the
    /// id of a request and even a member named `result`.
    pub resembles_log_entry: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Result(RawObject),
    Error(RpcError),
}

#[derive(Clone, Debug)]
pub(crate) struct RpcError {
    pub code: i64,
    pub message: String,
    /// Valid JSON text.
    pub data: Option<Bytes>,
}

impl RpcError {
    pub(crate) const PARSE: i64 = -32700;
    pub(crate) const INVALID_REQUEST: i64 = -32600;
    pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const INTERNAL: i64 = -32603;
    /// Only the handshake revisions have this code.
    pub(crate) const RESOURCE_NOT_FOUND: i64 = -32002;
    pub(crate) const HEADER_MISMATCH: i64 = -32020;
    pub(crate) const MISSING_CAPABILITY: i64 = -32021;
    pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;
    pub(crate) const URL_ELICITATION_REQUIRED: i64 = -32042;

    pub(crate) fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub(crate) fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    /// `required` are the capabilities that the client would have to declare.
    pub(crate) fn missing_capabilities(required: &Value) -> Self {
        let data = Some(serde_json::json!({ "requiredCapabilities": required }).to_string().into());
        let message = "The server asks for input that this client has not declared support for.";
        Self { data, ..Self::new(Self::MISSING_CAPABILITY, message) }
    }

    /// Reads the `error` member of a response. `None` unless it is unambiguous JSON with an integer `code`.
    pub(crate) fn parse(bytes: &Bytes) -> Option<Self> {
        Self::parse_with(bytes, Value::as_i64)
    }

    /// Like [`Self::parse`], but the code may also be written as a float or as a string.
    fn parse_from_server(bytes: &Bytes) -> Option<Self> {
        let read_code = |code: &Value| match code {
            Value::Number(number) => json::integer(number)?.try_into().ok(),
            _ => code.as_str()?.parse().ok(),
        };
        Self::parse(bytes).or_else(|| Self::parse_with(bytes, read_code).filter(|error| !error.may_mean_not_run()))
    }

    fn may_mean_not_run(&self) -> bool {
        matches!(
            self.code,
            Self::HEADER_MISMATCH
                | Self::MISSING_CAPABILITY
                | Self::UNSUPPORTED_VERSION
                | Self::URL_ELICITATION_REQUIRED
        )
    }

    fn parse_with(bytes: &Bytes, read_code: fn(&Value) -> Option<i64>) -> Option<Self> {
        let error = json::parse_rounding(bytes).ok()?;
        Some(Self {
            code: read_code(error.get("code")?)?,
            message: error.get("message").and_then(Value::as_str).unwrap_or_default().to_owned(),
            data: RawObject::parse(bytes).ok()?.remove("data"),
        })
    }

    /// The `error` member of a response, as JSON text.
    pub(crate) fn to_bytes(&self) -> Bytes {
        let mut error = RawObject::default();
        error.set("code", self.code);
        error.set("message", self.message.as_str());
        if let Some(data) = &self.data {
            error.set_raw("data", data.clone());
        }
        error.to_bytes()
    }
}

impl Reply {
    pub(crate) fn empty() -> Self {
        Self::Result(RawObject::default())
    }

    /// Whether some revision reads this reply as saying that the server has not acted yet. A write may be sent again
    /// after such a reply, so it counts only if it is well-formed.
    pub(crate) fn may_mean_not_run(&self) -> bool {
        match self {
            Self::Result(result) => result.text("resultType").is_some_and(|kind| kind == "input_required"),
            Self::Error(error) => error.may_mean_not_run(),
        }
    }

    /// The parameters of each elicitation in an error that sends the user to URLs.
    pub(crate) fn url_elicitations(&self) -> Vec<RawObject> {
        let Self::Error(RpcError { data: Some(data), .. }) = self else { return Vec::new() };
        let elicitations = RawObject::parse(data).ok().and_then(|data| data.items("elicitations")).unwrap_or_default();
        elicitations.iter().filter_map(|params| RawObject::parse(params).ok()).collect()
    }

    /// A JSON-RPC error, or a tool result that reports one.
    pub(crate) fn is_error(&self) -> bool {
        match self {
            Self::Result(result) => result.raw("isError").is_some_and(|flag| flag == "true"),
            Self::Error(_) => true,
        }
    }
}

impl Message {
    pub(crate) fn parse(bytes: &Bytes) -> Result<Self, serde_json::Error> {
        Envelope::parse(bytes).map(|envelope| envelope.message)
    }
}

impl Envelope {
    pub(crate) fn parse(bytes: &Bytes) -> Result<Self, serde_json::Error> {
        let text = simdutf8::basic::from_utf8(bytes).map_err(serde_json::Error::custom)?;
        let mut reader = serde_json::Deserializer::from_str(text);
        let envelope = reader.deserialize_map(EnvelopeVisitor(bytes))?;
        reader.end().map(|()| envelope)
    }
}

struct EnvelopeVisitor<'a>(&'a Bytes);

impl EnvelopeVisitor<'_> {
    /// The bytes of a member that the gateway acts on. A repeated key or excessive nesting in it is an error.
    fn strict_bytes<E: Error>(&self, member: &RawValue) -> Result<Bytes, E> {
        let bytes = member.get().as_bytes();
        json::parse_rounding(bytes).map_err(E::custom)?;
        Ok(self.0.slice_ref(bytes))
    }
}

impl<'de> Visitor<'de> for EnvelopeVisitor<'_> {
    type Value = Envelope;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Envelope, A::Error> {
        let mut id = Value::Null;
        let mut method = Value::Null;
        let mut params = None;
        let mut error = None;
        let mut result = None;
        let mut has_version = false;
        let mut has_other_members = false;
        while let Some(Key(key)) = access.next_key()? {
            match &*key {
                "id" => Rounded(id) = access.next_value()?,
                "method" => Rounded(method) = access.next_value()?,
                "params" => params = Some(self.strict_bytes(access.next_value()?)?),
                "error" => error = Some(self.strict_bytes(access.next_value()?)?),
                // Some servers write `"result": null` beside an error.
                "result" => result = access.next_value_seed(OrNull(Members(self.0)))?,
                other => {
                    has_version |= other == "jsonrpc";
                    has_other_members |= other != "jsonrpc";
                    access.next_value::<IgnoredAny>()?;
                }
            }
        }
        let params = match params {
            Some(params) if params.starts_with(b"{") => RawObject::parse(&params).map_err(A::Error::custom)?,
            _ => RawObject::default(),
        };
        let message = match (method, result, error.as_ref().and_then(RpcError::parse_from_server)) {
            (Value::String(method), None, None) if id.is_null() => Message::Notification { method, params },
            (Value::String(method), None, None) => Message::Request { id, method, params },
            (Value::Null, Some(result), None) => Message::Response { id, reply: Reply::Result(result) },
            (Value::Null, None, Some(error)) => Message::Response { id, reply: Reply::Error(error) },
            _ => return Err(A::Error::custom("neither a request, a notification nor a response")),
        };
        Ok(Envelope { message, resembles_log_entry: !has_version && has_other_members })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::{encode_notification, encode_response};

    #[test]
    fn numbers_in_parameters_and_error_data_keep_their_digits() {
        let notification = r#"{"jsonrpc":"2.0","method":"m","params":{"n":[1.000000000000000001]}}"#;
        let Ok(Message::Notification { method, params }) = Message::parse(&notification.into()) else { panic!() };
        assert_eq!(encode_notification(&method, &params), notification);

        let response = r#"{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"m","data":12345678901234567.89}}"#;
        let Ok(Message::Response { id, reply }) = Message::parse(&response.into()) else { panic!() };
        assert_eq!(encode_response(Some(&id), &reply), response);
    }

    #[test]
    fn parameters_and_errors_are_read_strictly_at_every_depth() {
        for message in [r#"{"method":"m","params":{"a":VALUE}}"#, r#"{"id":1,"error":{"code":1,"data":VALUE}}"#] {
            let parse = |value: &str| Message::parse(&message.replace("VALUE", value).into());
            assert!(parse(r#"{"a":1}"#).is_ok());
            for value in [r#"{"a":1,"a":2}"#, "1e999", &("[".repeat(65) + &"]".repeat(65))] {
                assert!(parse(value).is_err(), "{value}");
            }
        }
    }

    #[test]
    fn a_member_that_is_not_used_only_has_to_be_json() {
        let parse = |members: &str| Message::parse(&format!(r#"{{"id":1,"result":{{}},{members}}}"#).into());
        for extra in [r#"{"a":1,"a":2}"#, "1e999", &("[".repeat(999) + &"]".repeat(999))] {
            assert!(parse(&format!(r#""jsonrpc":"2.0","extra":{extra}"#)).is_ok(), "{extra}");
        }
        assert!(parse(r#""jsonrpc":"2.0","extra":oops"#).is_err());
    }

    #[test]
    fn a_clients_error_code_must_be_an_integer() {
        for code in ["1.0", r#""1""#] {
            let error = format!(r#"{{"code":{code}}}"#).into();
            assert!(RpcError::parse(&error).is_none() && RpcError::parse_from_server(&error).is_some());
        }
    }
}
