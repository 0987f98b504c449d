//! Servers that are reached over HTTP, on TCP or a Unix socket.

mod connect;
mod legacy;
mod reader;
mod status;
pub(super) mod streamable;
mod target;

pub(in crate::upstream) use self::connect::HttpTransport;
pub(in crate::upstream) use self::legacy::LegacyStream;
pub(super) use self::target::HttpTarget;
