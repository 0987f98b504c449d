//! The stylesheet, the script and the icon, which are built into the binary.

use std::sync::LazyLock;

use http::HeaderValue;
use http::header::CACHE_CONTROL;

use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, typed};
use crate::crypto::digest;

/// Each file's path, media type and content.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("/assets/console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// The query of every link to an asset. It changes when an asset does.
pub(super) static VERSION: LazyLock<String> =
    LazyLock::new(|| digest::short(&digest::of_fields(ASSETS.map(|(_, _, content)| content))));

pub(in crate::console) fn asset(path: &str, query: Option<&str>) -> Result<Response> {
    let found = ASSETS.into_iter().find(|(known, ..)| *known == path);
    let (_, media_type, content) = found.ok_or_else(|| ConsoleError::not_found("There is no such file."))?;
    let mut response = typed(media_type, content);
    // During an upgrade, a page of one version may get its assets from a replica of another. Those must not be kept.
    if query == Some(&VERSION) {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("max-age=31536000, immutable"));
    }
    Ok(response)
}
