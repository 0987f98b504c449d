//! Writes JSON-RPC messages.

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;

use super::message::Reply;
use crate::json::RawObject;

/// A member of a result that is larger than this is shared instead of copied.
const MAX_COPIED_BYTES: usize = 4096;

pub(crate) fn encode_request(id: &Value, method: &str, params: &RawObject) -> Bytes {
    encode_call(Some(id), method, params)
}

pub(crate) fn encode_notification(method: &str, params: &RawObject) -> Bytes {
    encode_call(None, method, params)
}

/// Without an `id`, the response is to a request whose id could not be read.
pub(crate) fn encode_response(id: Option<&Value>, reply: &Reply) -> Bytes {
    let mut out = start_message(id);
    match reply {
        Reply::Result(result) => {
            out.reserve(result.size() + 16);
            out.extend_from_slice(br#""result":"#);
            result.write(&mut out);
        }
        Reply::Error(error) => {
            out.extend_from_slice(br#""error":"#);
            out.extend_from_slice(&error.to_bytes());
        }
    }
    out.push(b'}');
    out.into()
}

/// The same bytes as [`encode_response`], with a result's large members shared instead of copied.
///
/// The last part is small. So when it is asked for, the rest has been sent and its memory is free.
pub(crate) fn response_parts(id: Option<&Value>, reply: &Reply) -> Vec<Bytes> {
    let Reply::Result(result) = reply else {
        let mut response = encode_response(id, reply);
        let end =
            response.split_off(if response.len() > MAX_COPIED_BYTES { response.len() - 1 } else { response.len() });
        return Vec::from_iter([response, end].into_iter().filter(|part| !part.is_empty()));
    };
    let mut parts = Vec::new();
    let mut out = start_message(id);
    out.extend_from_slice(br#""result":"#);
    result.write_with(&mut out, |out, value| {
        if value.len() > MAX_COPIED_BYTES {
            parts.extend([std::mem::take(out).into(), value.clone()]);
        } else {
            out.extend_from_slice(value);
        }
    });
    out.push(b'}');
    parts.push(out.into());
    parts
}

fn encode_call(id: Option<&Value>, method: &str, params: &RawObject) -> Bytes {
    let mut out = start_message(id);
    out.extend_from_slice(br#""method":"#);
    write_json(&mut out, method);
    out.extend_from_slice(br#","params":"#);
    out.reserve(params.size() + 1);
    params.write(&mut out);
    out.push(b'}');
    out.into()
}

fn start_message(id: Option<&Value>) -> Vec<u8> {
    let mut out = Vec::with_capacity(512);
    out.extend_from_slice(br#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        out.extend_from_slice(br#""id":"#);
        write_json(&mut out, id);
        out.push(b',');
    }
    out
}

/// Appends `value` as JSON text.
pub(crate) fn write_json<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    serde_json::to_writer(out, value).expect("JSON values can be written to memory");
}
