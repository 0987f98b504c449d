//! The JSON-RPC messages that a server sends.

use std::fmt;

use bytes::Bytes;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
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

    /// Reads the `error` member of a response. `None` unless it is unambiguous JSON with an integer `code`.
    pub(crate) fn parse(bytes: &Bytes) -> Option<Self> {
        let error = json::parse_rounding(bytes).ok()?;
        Some(Self {
            code: error.get("code")?.as_i64()?,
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
        let text = simdutf8::basic::from_utf8(bytes).map_err(serde_json::Error::custom)?;
        let mut reader = serde_json::Deserializer::from_str(text);
        let message = reader.deserialize_map(EnvelopeVisitor(bytes))?;
        reader.end().map(|()| message)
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
    type Value = Message;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Message, A::Error> {
        let mut id = Value::Null;
        let mut method = Value::Null;
        let mut params = None;
        let mut error = None;
        let mut result = None;
        while let Some(Key(key)) = access.next_key()? {
            match &*key {
                "id" => Rounded(id) = access.next_value()?,
                "method" => Rounded(method) = access.next_value()?,
                "params" => params = Some(self.strict_bytes(access.next_value()?)?),
                "error" => error = Some(self.strict_bytes(access.next_value()?)?),
                // Some servers write `"result": null` beside an error.
                "result" => result = access.next_value_seed(OrNull(Members(self.0)))?,
                _ => Rounded(_) = access.next_value()?,
            }
        }
        let params = match params {
            Some(params) if params.starts_with(b"{") => RawObject::parse(&params).map_err(A::Error::custom)?,
            _ => RawObject::default(),
        };
        match (method, result, error.as_ref().and_then(RpcError::parse)) {
            (Value::String(method), None, None) if id.is_null() => Ok(Message::Notification { method, params }),
            (Value::String(method), None, None) => Ok(Message::Request { id, method, params }),
            (Value::Null, Some(result), None) => Ok(Message::Response { id, reply: Reply::Result(result) }),
            (Value::Null, None, Some(error)) => Ok(Message::Response { id, reply: Reply::Error(error) }),
            _ => Err(A::Error::custom("neither a request, a notification nor a response")),
        }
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
    fn a_member_that_is_not_used_is_read_as_strictly_as_the_others() {
        let parse = |extra: &str| Message::parse(&format!(r#"{{"id":1,"result":{{}},"extra":{extra}}}"#).into());
        assert!(parse(r#"{"a":1}"#).is_ok());
        for extra in [r#"{"a":1,"a":2}"#, "1e999", &("[".repeat(65) + &"]".repeat(65))] {
            assert!(parse(extra).is_err(), "{extra}");
        }
    }
}
