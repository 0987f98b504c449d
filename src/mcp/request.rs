//! What a client posts: exactly one JSON-RPC message, with nothing ambiguous in it.
//!
//! Every byte is read strictly, but only `arguments` becomes a tree. The rest is kept as the text that it came as.

use bytes::Bytes;
use serde::de::{DeserializeSeed, Error};
use serde_json::Value;

use super::message::{Reply, RpcError};
use super::meta;
use super::method::Method;
use crate::json::{self, Members, MembersAround, ParsedObject, RawObject, StrictReader, lookalike};
use crate::text::quoted;

pub(crate) enum ClientMessage {
    Request(Request),
    Notification { method: String, params: RawObject },
    Response { id: Value, reply: Reply },
}

pub(crate) struct Request {
    pub id: Value,
    /// As the client spelled it.
    pub method: String,
    pub params: Params,
}

/// A request's `params`, taken apart.
#[derive(Clone, Default)]
pub(crate) struct Params {
    /// Empty if there are none. Any `arguments` that are not an object are among [`Self::others`].
    pub arguments: ParsedObject,
    /// The members of `_meta`.
    pub meta: RawObject,
    pub others: RawObject,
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
const META_KEYS: &[&str] = &[
    meta::PROTOCOL_VERSION,
    meta::CLIENT_CAPABILITIES,
    meta::CLIENT_INFO,
    meta::PROGRESS_TOKEN,
    meta::LOG_LEVEL,
    meta::RELATED_TASK,
];
const NESTED_KEYS: &[(&str, &[&str])] =
    &[("ref", &["type", "name", "uri"]), ("argument", &["name", "value"]), ("context", &["arguments"])];

impl ClientMessage {
    pub(crate) fn parse(body: &Bytes) -> Result<Self, Malformed> {
        let envelope = Envelope::read(body).map_err(|error| explain_unreadable(body, error))?;
        let id = envelope.id.clone();
        if id.as_ref().is_some_and(|id| !is_valid_id(id)) {
            return Err(Malformed { id: None, error: Box::new(invalid("The id must be a string or an integer.")) });
        }
        envelope.classify().map_err(|error| Malformed { id, error: Box::new(error) })
    }
}

impl Params {
    /// The tool, prompt or resource that a request with this method is about.
    pub(crate) fn name(&self, method: Method) -> Option<std::borrow::Cow<'_, str>> {
        self.others.text(method.name_key()?)
    }
}

/// The members of a message, once all of it is known to be acceptable JSON.
#[derive(Default)]
struct Envelope {
    id: Option<Value>,
    /// All members but `id` and `params`.
    members: RawObject,
    params: Params,
}

impl Envelope {
    fn read(body: &Bytes) -> Result<Self, serde_json::Error> {
        let text = simdutf8::basic::from_utf8(body).map_err(serde_json::Error::custom)?;
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let params = MembersAround { source: body, key: "_meta", inner: Members(body) };
        let message = MembersAround { source: body, key: "params", inner: params };
        let (mut members, params) = message.deserialize(&mut deserializer)?;
        deserializer.end()?;
        let (mut others, meta) = params.unwrap_or_default();
        let meta = meta.unwrap_or_default();

        let reader = StrictReader::default();
        let id = members.remove("id").map(|id| reader.read(&id, 1)).transpose()?;
        let arguments = match remove_if_object(&mut others, "arguments") {
            Some(source) => ParsedObject::new(json::into_object(reader.read(&source, 2)?), source),
            None => ParsedObject::default(),
        };
        for (object, depth) in [(&members, 1), (&others, 2), (&meta, 3)] {
            for (_, value) in object.iter() {
                reader.check(value, depth)?;
            }
        }
        Ok(Self { id, members, params: Params { arguments, meta, others } })
    }

    fn classify(self) -> Result<ClientMessage, RpcError> {
        let Self { id, members, mut params } = self;
        unambiguous(&members, &ENVELOPE_KEYS)?;
        if members.text("jsonrpc").is_none_or(|version| version != "2.0") {
            return Err(invalid("`jsonrpc` must be \"2.0\"."));
        }
        check_params(&mut params)?;

        let method = members.raw("method").map(|_| members.text("method"));
        match (id, method, members.raw("result"), members.raw("error")) {
            (Some(id), Some(Some(method)), None, None) => {
                Ok(ClientMessage::Request(Request { id, method: method.into_owned(), params }))
            }
            (None, Some(Some(method)), None, None) if method.starts_with("notifications/") => {
                Ok(ClientMessage::Notification { method: method.into_owned(), params: params.others })
            }
            (None, Some(Some(method)), None, None) => {
                Err(invalid(format!("{} is a request and needs an id.", quoted(&method))))
            }
            (Some(id), None, Some(result), None) => {
                let result = RawObject::parse(result).map_err(|_| invalid("`result` must be an object."))?;
                Ok(ClientMessage::Response { id, reply: Reply::Result(result) })
            }
            (Some(id), None, None, Some(error)) => {
                let error = RpcError::parse(error).ok_or_else(|| invalid("`error` needs an integer `code`."))?;
                Ok(ClientMessage::Response { id, reply: Reply::Error(error) })
            }
            _ => Err(invalid("The message is neither a request, a notification nor a response.")),
        }
    }
}

fn remove_if_object(parent: &mut RawObject, key: &str) -> Option<Bytes> {
    if parent.raw(key)?.starts_with(b"{") { parent.remove(key) } else { None }
}

fn is_valid_id(id: &Value) -> bool {
    id.is_string() || id.is_i64() || id.is_u64()
}

/// Reads the body once more and as a whole, to tell bad JSON from a message of the wrong shape, and to give a position
/// in the body and not in a piece of it.
fn explain_unreadable(body: &Bytes, error: serde_json::Error) -> Malformed {
    let unparsed = |error| RpcError::new(RpcError::PARSE, format!("The body is not acceptable JSON: {error}."));
    let is_no_object = |member: &Value| !member.is_object() && !member.is_null();
    let whole = match json::parse(body) {
        Ok(whole) => whole,
        Err(error) => return Malformed { id: None, error: Box::new(unparsed(error)) },
    };
    let error = if !whole.is_object() {
        invalid("The body must be one JSON-RPC message. Batches are not accepted.")
    } else if is_no_object(&whole["params"]) {
        invalid("`params` must be an object.")
    } else if is_no_object(&whole["params"]["_meta"]) {
        invalid("`_meta` must be an object.")
    } else {
        unparsed(error)
    };
    Malformed { id: whole.get("id").filter(|id| is_valid_id(id)).cloned(), error: Box::new(error) }
}

/// Refuses what could be misread, and drops the objects that are null.
fn check_params(params: &mut Params) -> Result<(), RpcError> {
    let others = &mut params.others;
    unambiguous(others, PARAMS_KEYS)?;
    unambiguous(&params.meta, META_KEYS)?;
    if others.raw("arguments").is_some_and(|arguments| arguments == "null") {
        others.remove("arguments");
    }
    for (key, known) in NESTED_KEYS {
        let Some(nested) = others.raw(key) else { continue };
        if nested == "null" {
            others.remove(key);
        } else {
            let nested = RawObject::parse(nested).map_err(|_| invalid(format!("`{key}` must be an object.")))?;
            unambiguous(&nested, known)?;
        }
    }
    Ok(())
}

fn unambiguous(object: &RawObject, known: &[&str]) -> Result<(), RpcError> {
    for (key, _) in object.iter() {
        if let Some(name) = lookalike::find(key, known.iter().copied()) {
            return Err(invalid(format!("The key {} could be mistaken for `{name}`.", quoted(key))));
        }
    }
    Ok(())
}

fn invalid(message: impl Into<String>) -> RpcError {
    RpcError::new(RpcError::INVALID_REQUEST, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","x":["\u00e9",{"a":1,"b":2}],
        "params":{"name":"a","nbme":1e308,"arguments":{"a":[1.5,{"c":1,"d":"\ud83d\ude00"}]},"_meta":{"e":{},"f":0}}}"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, ..crate::testing::seeded() })]

        #[test]
        fn a_message_read_in_pieces_is_refused_exactly_when_the_whole_is(at in 0..CALL.len(), byte in 0x20..0x7f_u8) {
            let mut body = CALL.as_bytes().to_vec();
            body[at] = byte;
            let whole = json::parse(&body);
            let pieces = Envelope::read(&body.into());
            prop_assert_eq!(pieces.is_ok(), whole.is_ok());
            if let (Ok(envelope), Ok(whole)) = (pieces, whole) && whole["params"]["arguments"].is_object() {
                prop_assert_eq!(envelope.params.arguments.value(), &whole["params"]["arguments"]);
            }
        }
    }
}
