//! Serves several upstreams as one server.
//!
//! A request about one tool, prompt or resource is resolved to its member, and from there on is served as at that
//! upstream's own endpoint. Only the greeting and the lists are put together from all members.

mod greeting;
mod lists;
mod requests;
mod resolve;

pub(super) use self::requests::{is_for_one_member, serve};
pub(super) use self::resolve::resolve;
