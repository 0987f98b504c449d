//! Turns the servers in an MCP client's config file into upstreams on one endpoint.
//!
//! Any value in such a file may be a credential, so the messages here name keys and places, and never quote a value.

mod client;
mod credentials;
mod draft;
mod entry;
mod env_file;
mod file;
mod jsonc;
mod mcp_remote;
mod names;
mod own_address;
mod plan;
mod server;
mod variables;

pub(crate) use self::draft::ConfigDraft;
pub(crate) use self::file::ClientFile;
pub(crate) use self::names::IMPORT_ENDPOINT;
pub(crate) use self::plan::{ImportPlan, NewServer, Planned};
