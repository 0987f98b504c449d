//! The console's side of HTTP: reading requests, writing responses, cookies, and requests from other sites.

mod cookies;
mod cross_site;
mod input;
mod response;

pub(super) use self::cookies::SealedCookie;
pub(super) use self::cross_site::{Provenance, from_another_site, provenance};
pub(super) use self::input::{KnownNames, check_after, parse_fields, parse_json, read_body};
pub(super) use self::response::{Response, add_security_headers, html, json, let_forms_leave, redirect, typed};
