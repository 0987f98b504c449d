//! The errors of `toolgate check` that do not keep the files from loading, such as a deny on a misspelled tool.
//!
//! A gateway that is not `strict` starts with them, so that a restart does not take it down. A reload may not add one.

use std::collections::HashMap;

use crate::offline::{PinnedTools, Project};
use crate::yaml::{Problem, Problems};

pub(super) struct CheckErrors {
    errors: Vec<Problem>,
    /// Of names that may match nothing, such as an operation of a tool that lacks the `operation` setting.
    warnings: Vec<Problem>,
    /// The tools of the lock files that the policies were checked against.
    pinned: PinnedTools,
}

/// An error's file and message. Its line is left out, since an edit elsewhere in the file changes that.
type ErrorKey = (String, String);

impl CheckErrors {
    /// Finds the errors of `project`, and adds those that keep it from being served to `problems`. `in_force` has the
    /// errors of the files that are being served, and is `None` at start-up.
    pub(super) fn find(project: &mut Project, in_force: Option<&Self>, problems: &mut Problems) -> Self {
        let pinned = project.pinned.clone();
        // Losing a lock file must not let in the errors that it has kept out.
        for (upstream, tools) in in_force.iter().flat_map(|in_force| &in_force.pinned) {
            project.pinned.entry(upstream.clone()).or_insert_with(|| tools.clone());
        }
        let mut findings = Problems::default();
        project.check_names(&mut findings);
        let (errors, warnings) = findings.sorted().into_iter().cloned().partition(Problem::is_error);
        let found = Self { errors, warnings, pinned };
        let refused = match in_force {
            _ if project.config.strict => found.errors.iter().collect(),
            Some(in_force) => found.added_since(in_force),
            None => Vec::new(),
        };
        for error in refused {
            problems.push(error.clone());
        }
        found
    }

    pub(super) fn log(&self) {
        for problem in &self.errors {
            tracing::error!(%problem, "the policy is in force with an error, and may not guard what it should");
        }
        for problem in &self.warnings {
            tracing::warn!(%problem, "a name in the policy may match nothing");
        }
    }

    /// Where a file has the same error more often than before, all its places are given.
    fn added_since(&self, earlier: &Self) -> Vec<&Problem> {
        let before = earlier.counts();
        let now = self.counts();
        let is_added = |error: &&Problem| {
            let key = key_of(error);
            now.get(&key) > before.get(&key)
        };
        self.errors.iter().filter(is_added).collect()
    }

    fn counts(&self) -> HashMap<ErrorKey, usize> {
        let mut counts = HashMap::new();
        for error in &self.errors {
            *counts.entry(key_of(error)).or_default() += 1;
        }
        counts
    }
}

fn key_of(error: &Problem) -> ErrorKey {
    let fields = error.to_json();
    (fields["file"].to_string(), fields["message"].to_string())
}
