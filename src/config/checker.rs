//! Collects what is wrong in a config of the right shape.

use super::{Config, Template};
use crate::yaml::{HumanDuration, Location, Problems};

pub(super) struct Checker<'a> {
    pub(super) config: &'a Config,
    pub(super) problems: &'a mut Problems,
}

impl Checker<'_> {
    pub(super) fn error(&mut self, at: &Location, message: impl Into<String>) {
        if !self.config.unfilled.contains(&at.pointer) {
            self.problems.push(at.error(message));
        }
    }

    pub(super) fn value<T>(&mut self, at: &Location, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.error(at, message)).ok()
    }

    pub(super) fn template(&mut self, at: &Location, template: &Template) {
        if let Some(problem) = self.config.unknown_secret(at, template) {
            self.problems.push(problem);
        }
    }

    /// A credential of the gateway's own, which is needed before any caller is known.
    pub(super) fn own_credential(&mut self, at: &Location, template: Option<&Template>) {
        let Some(template) = template else { return };
        self.template(at, template);
        let stored =
            |name| self.config.secrets.get(name).is_none_or(|secret| secret.env.is_some() || secret.file.is_some());
        if template.reads_caller() || !template.secrets().all(stored) {
            self.error(at, "only a secret from `env` or `file` can stand here");
        }
    }

    pub(super) fn positive(&mut self, at: &Location, span: Option<HumanDuration>) {
        if span.is_some_and(|span| span.0.as_millis() == 0) {
            self.error(at, "must be at least 1ms");
        }
    }
}
