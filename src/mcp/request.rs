//! What a client posts: exactly one JSON-RPC message, with nothing ambiguous in it.

use serde_json::Value;

use super::{Method, Reply, RpcError, meta};
use crate::json::{
    Fields, Lookup, Object, lookalike, {self},
};
use crate::text::quoted;

#[derive(Debug)]
pub(crate) enum ClientMessage {
    Request(Request),
    Notification { method: String, params: Object },
    Response { id: Value, reply: Reply },
}

#[derive(Debug)]
pub(crate) struct Request {
    pub id: Value,
    pub method: String,
    pub params: Object,
}

/// A message that was refused, with its id where that could be read.
#[derive(Debug)]
pub(crate) struct Malformed {
    pub id: Option<Value>,
    pub error: Box<RpcError>,
}

const ENVELOPE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

/// The keys that the protocol gives a meaning to in `params`, and in the objects directly under it.
const PARAMS_KEYS: &[&str] = &[
    "_meta",
    "name",
    "arguments",
    "uri",
    "cursor",
    "task",
    "inputResponses",
    "requestState",
    "ref",
    "argument",
    "context",
    "level",
    "notifications",
    "protocolVersion",
    "capabilities",
    "clientInfo",
    "requestId",
];
const NESTED_KEYS: &[(&str, &[&str])] = &[
    (
        "_meta",
        &[
            meta::PROGRESS_TOKEN,
            meta::PROTOCOL_VERSION,
            meta::CLIENT_CAPABILITIES,
            meta::CLIENT_INFO,
            meta::LOG_LEVEL,
            meta::RELATED_TASK,
        ],
    ),
    ("ref", &["type", "name", "uri"]),
    ("argument", &["name", "value"]),
    ("context", &["arguments"]),
];

impl ClientMessage {
    pub(crate) fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let anonymous = |error| Malformed { id: None, error: Box::new(error) };
        let envelope = json::parse_fields(body, ENVELOPE_KEYS).map_err(|error| {
            anonymous(RpcError::new(RpcError::PARSE, format!("The body is not acceptable JSON: {error}.")))
        })?;
        let Some(envelope) = envelope else {
            return Err(anonymous(invalid("The body must be one JSON-RPC message. Batches are not accepted.")));
        };
        let [_, id, ..] = &envelope.known;
        if id.as_ref().is_some_and(|id| !id.is_string() && !id.is_i64() && !id.is_u64()) {
            return Err(anonymous(invalid("The id must be a string or an integer.")));
        }
        let id = id.clone();
        Self::classify(envelope).map_err(|error| Malformed { id, error: Box::new(error) })
    }

    fn classify(envelope: Fields<6>) -> Result<Self, RpcError> {
        unambiguous(&envelope.others, &ENVELOPE_KEYS)?;
        let [version, id, method, given, result, error] = envelope.known;
        if version.is_none_or(|version| version != "2.0") {
            return Err(invalid("`jsonrpc` must be \"2.0\"."));
        }
        let params = params(given)?;
        match (id, method, result, error) {
            (Some(id), Some(Value::String(method)), None, None) => Ok(Self::Request(Request { id, method, params })),
            (None, Some(Value::String(method)), None, None) => match method.starts_with("notifications/") {
                true => Ok(Self::Notification { method, params }),
                false => Err(invalid(format!("{} is a request and needs an id.", quoted(&method)))),
            },
            (Some(id), None, Some(Value::Object(result)), None) => {
                Ok(Self::Response { id, reply: Reply::Result(result.into()) })
            }
            (Some(id), None, None, Some(error)) => match RpcError::parse(&error.to_string().into()) {
                Some(error) => Ok(Self::Response { id, reply: Reply::Error(error) }),
                None => Err(invalid("`error` needs an integer `code`.")),
            },
            _ => Err(invalid("The message is neither a request, a notification nor a response.")),
        }
    }
}

impl Request {
    pub(crate) fn meta(&self, key: &str) -> Option<&Value> {
        self.params.member("_meta")?.member(key)
    }

    /// The tool, prompt or resource that the request is about.
    pub(crate) fn name(&self) -> Option<&str> {
        self.params.member(Method::parse(&self.method)?.name_key()?)?.as_str()
    }

    /// Takes `arguments`, and leaves null in their place. None at all are an empty object.
    pub(crate) fn take_arguments(&mut self) -> Result<Object, RpcError> {
        match self.params.member_mut("arguments").map(Value::take) {
            None | Some(Value::Null) => Ok(Object::new()),
            Some(Value::Object(arguments)) => Ok(arguments),
            Some(_) => Err(RpcError::invalid_params("`arguments` must be an object.")),
        }
    }
}

fn params(params: Option<Value>) -> Result<Object, RpcError> {
    let mut params = match params {
        None | Some(Value::Null) => return Ok(Object::new()),
        Some(Value::Object(params)) => params,
        Some(_) => return Err(invalid("`params` must be an object.")),
    };
    unambiguous(&params, PARAMS_KEYS)?;
    for (key, known) in NESTED_KEYS {
        match params.member(key) {
            None => {}
            Some(Value::Null) => drop(params.shift_remove(*key)),
            Some(Value::Object(nested)) => unambiguous(nested, known)?,
            Some(_) => return Err(invalid(format!("`{key}` must be an object."))),
        }
    }
    Ok(params)
}

fn unambiguous(object: &Object, known: &[&str]) -> Result<(), RpcError> {
    object.keys().try_for_each(|key| match lookalike::find(key, known.iter().copied()) {
        Some(name) => Err(invalid(format!("The key {} could be mistaken for `{name}`.", quoted(key)))),
        None => Ok(()),
    })
}

fn invalid(message: impl Into<String>) -> RpcError {
    RpcError::new(RpcError::INVALID_REQUEST, message)
}
