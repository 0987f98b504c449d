//! Reads a request's body within bounds of size and time, and parses queries, forms and JSON.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use crate::console::error::{ConsoleError, Result};
use crate::json;
use crate::text::{closest, quoted, truncate};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Of a body that is too large, this much is read and dropped. Closing on a client that is still sending would reset
/// the connection before the client has read the refusal.
const MAX_DISCARDED_BYTES: usize = 4 << 20;
const MIN_ID_BYTES: usize = 32;

/// The query parameters or the members that a route of the API takes. Any other is refused, because a misspelled filter
/// or guard would otherwise be left out unnoticed.
#[derive(Default)]
pub(in crate::console) struct KnownNames(Vec<String>);

impl KnownNames {
    /// The names that the OpenAPI document lists for this input.
    pub(in crate::console) fn of<T: JsonSchema>() -> Self {
        let schema = schemars::schema_for!(T);
        let properties = schema.get("properties").and_then(|properties| properties.as_object());
        Self(properties.into_iter().flatten().map(|(name, _)| name.clone()).collect())
    }

    pub(in crate::console) fn check_query(&self, query: &str) -> Result<()> {
        form_urlencoded::parse(query.as_bytes()).try_for_each(|(name, _)| self.check("query parameter", &name))
    }

    fn check(&self, kind: &str, name: &str) -> Result<()> {
        let known = || self.0.iter().map(String::as_str);
        if known().any(|known| known == name) {
            return Ok(());
        }
        let meant = closest(&truncate(name, 100), known()).map(|meant| format!(" Did you mean `{meant}`?"));
        let message = format!("This route takes no {kind} {}.{}", quoted(name), meant.unwrap_or_default());
        Err(ConsoleError::invalid(message))
    }
}

pub(in crate::console) async fn read_body(mut body: Incoming, limit: usize) -> Result<Bytes> {
    let read = async {
        let (mut whole, mut length) = (Vec::new(), 0);
        while length <= MAX_DISCARDED_BYTES
            && let Some(frame) = body.frame().await
        {
            let part = frame.map_err(|_| ConsoleError::invalid("The body broke off."))?.into_data().unwrap_or_default();
            length += part.len();
            if length <= limit {
                whole.extend_from_slice(&part);
            }
        }
        if length > limit {
            let message = format!("The body is larger than {} KiB.", limit >> 10);
            return Err(ConsoleError::new(StatusCode::PAYLOAD_TOO_LARGE, "TOO_LARGE", message));
        }
        Ok(whole.into())
    };
    let too_slow = |_| ConsoleError::new(StatusCode::REQUEST_TIMEOUT, "TIMEOUT", "The body took too long to arrive.");
    tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(too_slow)?
}

/// Parses a query or a form. A field that was left empty counts as absent, and a line ends in a line feed alone.
pub(in crate::console) fn parse_fields<T: DeserializeOwned>(encoded: &[u8]) -> Result<T> {
    let filled = form_urlencoded::parse(encoded).filter(|(_, value)| !value.is_empty());
    let fields = filled.map(|(name, value)| (name, value.replace("\r\n", "\n")));
    let encoded = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    serde_urlencoded::from_str(&encoded).map_err(not_understood)
}

/// An empty body counts as an empty object.
pub(in crate::console) fn parse_json<T: DeserializeOwned>(body: &[u8], names: &KnownNames) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    let text = if body.is_empty() { b"{}" } else { body };
    let value = json::parse(text).map_err(not_understood)?;
    let members = value.as_object().ok_or_else(|| not_understood("the body must be a JSON object"))?;
    members.keys().try_for_each(|name| names.check("member", name))?;
    // The text is read again, so that a handler can keep a part of it as it was written.
    serde_json::from_slice(text).map_err(not_understood)
}

/// Checks that `after` is a position in a list: a number of this many digits, a hyphen and an id.
pub(in crate::console) fn check_after(after: Option<&str>, digits: usize) -> Result<()> {
    let is_position = |(number, id): (&str, &str)| {
        let is_number = number.len() == digits && number.bytes().all(|byte| byte.is_ascii_digit());
        is_number && id.len() >= MIN_ID_BYTES && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    if after.is_none_or(|after| after.split_once('-').is_some_and(is_position)) {
        return Ok(());
    }
    Err(ConsoleError::invalid("`after` is not the `next` of a page."))
}

fn not_understood(cause: impl ToString) -> ConsoleError {
    ConsoleError::invalid(format!("The request is not understood: {}.", truncate(&cause.to_string(), 300)))
}
