//! Servers that are reached over HTTP, on TCP or a Unix socket.

mod connect;
mod cookies;
mod health;
mod legacy;
mod reader;
mod session;
mod status;
pub(super) mod streamable;
mod target;

pub(in crate::upstream) use self::connect::HttpTransport;
pub(in crate::upstream) use self::cookies::CookieJar;
pub(in crate::upstream) use self::health::SessionHealth;
pub(in crate::upstream) use self::legacy::LegacyStream;
pub(super) use self::target::HttpTarget;
