//! toolgate is an authenticating reverse proxy that makes a third-party MCP server safe to hand to an agent.
//!
//! It is a program, and this library is only its body. The README says how to use it, and
//! CONTRIBUTING.md how it is built.

mod activity;
mod admin;
mod auth;
mod blocks;
mod buffers;
mod cache;
mod caller;
mod catalog;
mod clearance;
mod cli;
mod clock;
mod config;
mod console;
mod credentials;
mod crypto;
mod demo;
mod error;
mod front;
mod gateway;
mod idempotency;
mod json;
mod labels;
mod limits;
mod login;
mod mask;
mod mcp;
mod names;
mod net;
mod notify;
mod offline;
mod policy;
mod process;
mod redact;
mod sandbox;
mod schema;
mod sensitive;
mod server;
mod sql;
mod store;
mod telemetry;
#[cfg(test)]
mod testing;
mod text;
mod upstream;
mod yaml;

/// Runs the `toolgate` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
