//! The first files for a server: its place in the config, a policy that grants only reads, and tests.

mod config;
mod policy;
mod tests_file;
mod tools;

pub(crate) use self::config::{NewCallers, NewUpstream, Scaffold};
