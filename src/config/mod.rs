//! Reads `toolgate.yaml` into checked types. Nothing here opens a socket or reads a secret.
//!
//! `file` and the public modules define the settings, `check` holds the rules that their schema cannot
//! express, and `load` puts the steps together.

mod address;
pub(crate) mod approvals;
pub(crate) mod auth;
mod callers;
mod check;
pub(crate) mod console;
pub(crate) mod endpoint;
mod environment;
mod file;
pub(crate) mod gateway;
mod labels;
mod load;
pub(crate) mod login;
pub(crate) mod proxy;
pub(crate) mod sandbox;
pub(crate) mod secret;
pub(crate) mod store;
mod template;
pub(crate) mod upstream;

pub(crate) use self::address::{address, http_url, provider_url};
pub(crate) use self::callers::Callers;
pub(crate) use self::environment::Environment;
pub(crate) use self::file::ConfigFile;
pub(crate) use self::load::{Config, STATE_FOLDER_VARIABLE};
pub(crate) use self::template::{Template, TemplatePart};
