//! The rules for a config's values that its JSON Schema cannot express, with one file for each section.

mod approvals;
mod auth;
mod checker;
mod console;
mod endpoint;
mod gateway;
mod labels;
mod proxy;
mod secret;
mod store;
mod upstream;

use self::checker::Checker;
use super::ConfigFile;
use crate::yaml::{Document, Problems};

/// Adds every mistake to `problems`, except in the strings at the pointers in `unfilled`.
pub(super) fn check_values(config: &ConfigFile, document: &Document, unfilled: &[String], problems: &mut Problems) {
    let mut checker = Checker { config, document, unfilled, problems };
    gateway::check(&mut checker);
    proxy::check(&mut checker);
    auth::check(&mut checker);
    approvals::check(&mut checker);
    labels::check(&mut checker);
    console::check(&mut checker);
    secret::check(&mut checker);
    store::check(&mut checker);
    upstream::check(&mut checker);
    endpoint::check(&mut checker);
}
