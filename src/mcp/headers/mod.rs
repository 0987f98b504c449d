//! The HTTP headers that MCP defines. Most of them mirror a part of the request's body.

mod mirror;
mod names;
mod params;
mod version;

pub(crate) use self::mirror::{check_mirrors, encode};
pub(crate) use self::names::{Headers, LAST_EVENT_ID, METHOD, NAME, PROTOCOL_VERSION, SESSION_ID};
pub(crate) use self::params::{ParamCopies, ParamHeader};
pub(crate) use self::version::{revision, unsupported_version};
