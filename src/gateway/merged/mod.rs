//! Serves several upstreams as one server.
//!
//! A request about one tool, prompt or resource is resolved to its member, and from there on is served as at that
//! upstream's own endpoint. Only the server info and the lists are put together from all members.

mod lists;
mod requests;
mod resolve;
mod server_info;

pub(super) use self::requests::{is_for_one_member, serve};
pub(super) use self::resolve::resolve;
