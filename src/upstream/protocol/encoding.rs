//! Encodes a request for a server, under an id that the gateway chooses.

use bytes::Bytes;
use http::HeaderValue;

use super::client_profile::{ClientProfile, PROFILE_META_KEYS};
use super::request_id::{StreamId, next_request_id};
use crate::json::RawObject;
use crate::mcp::headers::{self, Headers};
use crate::mcp::{Method, meta, write_json};

/// Room for the JSON-RPC envelope, the id and a progress token.
const ENVELOPE_SIZE: usize = 128;

pub(crate) struct EncodedRequest {
    pub id: u64,
    pub method: Method,
    /// Running the request twice does no harm. A tool call counts as a write unless its sender says otherwise.
    pub is_repeatable: bool,
    pub body: Bytes,
    pub headers: Headers,
    /// Keeps `id` reserved, if the request opens a stream.
    _stream_id: Option<StreamId>,
}

impl EncodedRequest {
    /// One of the gateway's own requests under a handshake revision.
    pub(crate) fn new(method: Method, params: &RawObject) -> Self {
        Self::encode(method, params, &RawObject::default(), None)
    }

    /// Under the stateless revision, a request carries the client's profile in `_meta`, and repeats its method
    /// and name in headers.
    pub(crate) fn for_client(method: Method, params: &RawObject, meta: &RawObject, client: &ClientProfile) -> Self {
        if !client.revision.is_stateless() {
            return Self::encode(method, params, meta, None);
        }
        let mut request = Self::encode(method, params, meta, Some(client.meta_members()));
        request.headers.push((headers::METHOD, HeaderValue::from_static(method.as_str())));
        if let Some(name) = method.name_key().and_then(|key| params.text(key)) {
            request.headers.push((headers::NAME, headers::encode(&name)));
        }
        request
    }

    fn encode(method: Method, params: &RawObject, meta: &RawObject, profile: Option<&[u8]>) -> Self {
        let stream_id = (method == Method::Listen).then(StreamId::reserve);
        let id = stream_id.as_ref().map_or_else(next_request_id, StreamId::get);
        let mut body = Vec::with_capacity(ENVELOPE_SIZE + params.size() + meta.size() + profile.map_or(0, <[u8]>::len));
        body.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        write_json(&mut body, &id);
        body.extend_from_slice(br#","method":""#);
        body.extend_from_slice(method.as_str().as_bytes());
        body.extend_from_slice(br#"","params":{"#);
        for (key, value) in params.iter().filter(|(key, _)| *key != "_meta") {
            write_key(&mut body, key);
            body.extend_from_slice(value);
        }
        if profile.is_some() || !meta.is_empty() {
            write_key(&mut body, "_meta");
            write_meta(&mut body, id, meta, profile);
        }
        body.extend_from_slice(b"}}");
        Self {
            id,
            method,
            is_repeatable: method != Method::CallTool,
            body: body.into(),
            headers: Headers::new(),
            _stream_id: stream_id,
        }
    }
}

/// The profile replaces what the client declared, and the request's id replaces the client's progress token.
fn write_meta(body: &mut Vec<u8>, id: u64, members: &RawObject, profile: Option<&[u8]>) {
    body.push(b'{');
    body.extend_from_slice(profile.unwrap_or_default());
    for (key, value) in members.iter() {
        if profile.is_some() && PROFILE_META_KEYS.contains(&key) {
            continue;
        }
        write_key(body, key);
        if key == meta::PROGRESS_TOKEN {
            write_json(body, &id);
        } else {
            body.extend_from_slice(value);
        }
    }
    body.push(b'}');
}

/// Starts a member of the object that is open at the end of `body`.
fn write_key(body: &mut Vec<u8>, key: &str) {
    if body.last() != Some(&b'{') {
        body.push(b',');
    }
    write_json(body, key);
    body.push(b':');
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::json::{self, Object};
    use crate::mcp::Revision;

    fn raw(value: Value) -> RawObject {
        json::into_object(value).into()
    }

    #[test]
    fn the_profile_and_the_progress_token_replace_the_clients_and_other_members_stay() {
        let info = json!({ "name": "a\"", "version": "1" });
        let client = ClientProfile::new(Revision::STATELESS, Object::new(), Some(&info));
        let declared = raw(json!({
            meta::CLIENT_CAPABILITIES: { "roots": {} }, meta::CLIENT_INFO: 1, meta::PROGRESS_TOKEN: "p", "trace": "t",
        }));
        let request = EncodedRequest::for_client(Method::CallTool, &raw(json!({ "name": "t" })), &declared, &client);
        let expected = json!({
            meta::PROTOCOL_VERSION: "2026-07-28",
            meta::CLIENT_CAPABILITIES: {},
            meta::CLIENT_INFO: info,
            meta::PROGRESS_TOKEN: request.id,
            "trace": "t",
        });
        assert_eq!(json::parse(&request.body).unwrap()["params"], json!({ "name": "t", "_meta": expected }));
        assert_eq!(Vec::from_iter(request.headers.iter().map(|(_, value)| value)), ["tools/call", "t"]);
    }

    #[test]
    fn numbers_keep_their_digits_and_an_empty_meta_is_left_out() {
        let params = r#"{"name":"t","arguments":{"n":1.000000000000000001}}"#;
        let request = EncodedRequest::new(Method::CallTool, &RawObject::parse(&params.into()).unwrap());
        let id = request.id;
        assert_eq!(request.body, format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#));
    }
}
