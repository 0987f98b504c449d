//! A server of a client's file, in terms that are the same for every client.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::variables::Declared;
use crate::config::Template;

pub(super) struct Server {
    pub transport: Transport,
    /// The environment variables that its entry refers to.
    pub variables: IndexMap<String, Declared>,
    /// The options of `init` that describe the app that the client logs in with.
    pub login_options: Vec<String>,
    pub notes: Vec<String>,
}

pub(super) enum Transport {
    Http { url: Template, headers: Vec<(String, Template)> },
    Stdio { command: Vec<Template>, env: IndexMap<String, Template>, cwd: Option<PathBuf> },
}
