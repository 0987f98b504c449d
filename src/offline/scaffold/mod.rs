//! The first files for a server: its place in the config, a policy that grants only reads, and tests.

mod config;
mod credential_hints;
mod import;
mod locations;
mod login;
mod policy;
mod settings;
mod tests_file;
mod tools;
mod upstream;
mod words;

pub(crate) use self::config::{NewCallers, Scaffold};
pub(crate) use self::import::{ClientFile, ConfigDraft, IMPORT_ENDPOINT, ImportPlan, NewServer, Planned};
pub(crate) use self::login::RegisteredApp;
pub(crate) use self::tools::why_unnameable;
pub(crate) use self::upstream::{Header, NewUpstream, SECRETS_FOLDER, SecretFile};
