//! Reads a server's tools and compares them with its lock file.

mod diff;
mod loopback_login;
mod operator_client;
mod read_tools;

pub(crate) use self::diff::{ToolChange, server_diff, tool_changes};
pub(crate) use self::read_tools::{Reading, read_tools};
