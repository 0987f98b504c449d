//! Reads the `Content-Type` header.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

/// Whether `Content-Type` names `media_type`, in any letter case and with any parameters.
pub(crate) fn has_media_type(headers: &HeaderMap, media_type: &str) -> bool {
    let found = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    found.is_some_and(|found| found.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes()))
}
