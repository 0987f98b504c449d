//! Collects a config's errors, and holds the checks that several sections use.

use std::collections::HashSet;

use crate::config::upstream::ClientTls;
use crate::config::{ConfigFile, Template};
use crate::yaml::{Document, HumanDuration, Location, Problems};

pub(super) struct Checker<'a> {
    pub(super) config: &'a ConfigFile,
    pub(super) document: &'a Document,
    /// JSON pointers to strings that lack an environment variable. Their values cannot be checked.
    pub(super) unfilled: &'a [String],
    pub(super) problems: &'a mut Problems,
}

impl<'a> Checker<'a> {
    pub(super) fn at(&self, pointer: &str) -> Location<'a> {
        self.document.at(pointer)
    }

    pub(super) fn error(&mut self, at: &Location, message: impl Into<String>) {
        if !self.unfilled.contains(&at.pointer) {
            self.problems.push(at.error(message));
        }
    }

    /// Returns the parsed value, or reports why it could not be parsed.
    pub(super) fn parsed<T>(&mut self, at: &Location, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.error(at, message)).ok()
    }

    pub(super) fn check_secrets_exist(&mut self, at: &Location, template: &Template) {
        if let Some(problem) = self.config.unknown_secret(at, template) {
            self.problems.push(problem);
        }
    }

    /// The gateway needs its own credentials before any caller is known, so they must come from `env` or `file`.
    pub(super) fn check_gateway_credential(&mut self, at: &Location, template: Option<&Template>) {
        let Some(template) = template else { return };
        self.check_secrets_exist(at, template);
        let is_static =
            |name| self.config.secrets.get(name).is_none_or(|secret| secret.env.is_some() || secret.file.is_some());
        if template.reads_caller() || !template.secrets().all(is_static) {
            self.error(at, "only a secret from `env` or `file` can be used here");
        }
    }

    /// `listed` has the hashes of the earlier keys in the same list.
    pub(super) fn check_key_hash(&mut self, at: &Location, sha256: &str, listed: &mut HashSet<String>) {
        if const_hex::decode_to_slice(sha256, &mut [0; 32]).is_err() {
            self.error(at, "must be 64 hexadecimal digits; `toolgate api-key` prints them");
        } else if !listed.insert(sha256.to_lowercase()) {
            self.error(at, "this key is listed twice");
        }
    }

    pub(super) fn check_positive(&mut self, at: &Location, duration: Option<HumanDuration>) {
        if duration.is_some_and(|duration| duration.0.as_millis() == 0) {
            self.error(at, "must be at least 1ms");
        }
    }

    pub(super) fn check_client_tls(&mut self, parent: &Location, tls: Option<&ClientTls>) {
        if tls.is_some_and(|tls| tls.cert_file.is_some() != tls.key_file.is_some()) {
            self.error(&parent.key("tls"), "`cert_file` and `key_file` must be given together");
        }
    }
}
