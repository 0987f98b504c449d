//! Tells from the headers that a browser adds, and that no page can set, whether another site caused a request.

use http::header::ORIGIN;
use http::{HeaderMap, StatusCode};

use crate::console::error::ConsoleError;
use crate::console::site::Site;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::console) enum Provenance {
    OwnPage,
    /// This includes other hosts of the same domain, and the origins in `allowed_origins`.
    AnotherSite,
    /// The client is not a browser.
    Unstated,
}

pub(in crate::console) fn provenance(site: &Site, headers: &HeaderMap) -> Provenance {
    let is_own = match (headers.get("sec-fetch-site"), headers.get(ORIGIN)) {
        // This also holds where the gateway is opened under another name than that of `public_url`, such as localhost.
        (Some(relation), _) => relation == "same-origin",
        (None, Some(origin)) => origin.as_bytes().eq_ignore_ascii_case(site.snapshot.public_origin().as_bytes()),
        (None, None) => return Provenance::Unstated,
    };
    if is_own { Provenance::OwnPage } else { Provenance::AnotherSite }
}

pub(in crate::console) fn from_another_site() -> ConsoleError {
    let message = "This request did not come from a current page of the console, so nothing is changed.";
    ConsoleError::new(StatusCode::FORBIDDEN, "CROSS_SITE", message)
}
