//! The JSON-RPC messages that a server sends.

use std::fmt;

use bytes::Bytes;
use serde::Serialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;

use crate::json::{
    Key, Members, Object, RawObject, Rounded, {self},
};

/// What a server sends.
#[derive(Clone, Debug)]
pub(crate) enum Message {
    Request {
        id: Value,
        method: String,
        params: Object,
    },
    Notification {
        method: String,
        params: Object,
    },
    /// `id` is null where the server could not read the request's.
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

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RpcError {
    pub code: i64,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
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

    pub(super) fn from_value(value: Value) -> Option<Self> {
        let mut object = json::into_object(value);
        Some(Self {
            code: object.get("code")?.as_i64()?,
            message: object.get("message").and_then(Value::as_str).unwrap_or_default().to_owned(),
            data: object.swap_remove("data"),
        })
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

    /// The request is not finished: the server wants something from the client first.
    pub(crate) fn wants_input(&self, revision: super::Revision) -> bool {
        match self {
            Self::Result(result) => result.get("resultType").is_some_and(|kind| kind == "input_required"),
            Self::Error(error) => {
                error.code == RpcError::URL_ELICITATION_REQUIRED && revision == super::Revision::V2025_11_25
            }
        }
    }
}

impl Message {
    pub(crate) fn parse(bytes: &Bytes) -> Result<Self, serde_json::Error> {
        let text = simdutf8::basic::from_utf8(bytes).map_err(serde_json::Error::custom)?;
        let mut reader = serde_json::Deserializer::from_str(text);
        let message = reader.deserialize_map(Envelope(bytes))?;
        reader.end().map(|()| message)
    }
}

struct Envelope<'a>(&'a Bytes);

impl<'de> Visitor<'de> for Envelope<'_> {
    type Value = Message;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Message, A::Error> {
        let [mut id, mut method, mut params, mut error] = [const { Value::Null }; 4];
        let mut result = None;
        while let Some(Key(key)) = access.next_key()? {
            match &*key {
                "id" => Rounded(id) = access.next_value()?,
                "method" => Rounded(method) = access.next_value()?,
                "params" => Rounded(params) = access.next_value()?,
                "error" => Rounded(error) = access.next_value()?,
                "result" => result = access.next_value_seed(OrNull(Members(self.0)))?,
                _ => Rounded(_) = access.next_value()?,
            }
        }
        let params = json::into_object(params);
        match (method, result, RpcError::from_value(error)) {
            (Value::String(method), None, None) if id.is_null() => Ok(Message::Notification { method, params }),
            (Value::String(method), None, None) => Ok(Message::Request { id, method, params }),
            (Value::Null, Some(result), None) => Ok(Message::Response { id, reply: Reply::Result(result) }),
            (Value::Null, None, Some(error)) => Ok(Message::Response { id, reply: Reply::Error(error) }),
            _ => Err(A::Error::custom("neither a request, a notification nor a response")),
        }
    }
}

/// Some servers write `"result": null` beside an error.
struct OrNull<'a>(Members<'a>);

impl<'de> DeserializeSeed<'de> for OrNull<'_> {
    type Value = Option<RawObject>;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for OrNull<'_> {
    type Value = Option<RawObject>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or null")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        self.0.deserialize(reader).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_is_not_used_is_read_as_strictly_as_the_others() {
        let parse = |extra: &str| Message::parse(&format!(r#"{{"id":1,"result":{{}},"extra":{extra}}}"#).into());
        assert!(parse(r#"{"a":1}"#).is_ok());
        for extra in [r#"{"a":1,"a":2}"#, "1e999", &("[".repeat(65) + &"]".repeat(65))] {
            assert!(parse(extra).is_err(), "{extra}");
        }
    }
}
