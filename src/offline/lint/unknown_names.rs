//! Names that are valid in themselves and still belong to nothing in the config.

use crate::catalog::pins::LockFile;
use crate::offline::project::Project;
use crate::policy::Rule;
use crate::text::closest;
use crate::yaml::{Problem, Problems};

impl Project {
    /// Where API keys are the only callers, a name that is nearly one of theirs is a typo.
    pub(super) fn lint_callers<'a>(&self, rules: impl Iterator<Item = &'a Rule>, problems: &mut Problems) {
        let auth = &self.config.auth;
        if !auth.providers().is_empty() || auth.client_certificates.is_some() {
            return;
        }
        let roles: Vec<_> = auth.api_keys.iter().flat_map(|key| &key.roles).map(String::as_str).collect();
        let subjects: Vec<_> = auth.api_keys.iter().map(|key| key.subject.as_str()).collect();
        let lists = rules.flat_map(|rule| {
            let to = rule.audience.callers();
            [(rule, "roles", &to.roles, &roles), (rule, "subjects", &to.subjects, &subjects)]
        });
        for (rule, key, named, known) in lists {
            for (index, name) in named.iter().enumerate().filter(|(_, name)| !known.contains(&name.as_str())) {
                if closest(name, known.iter().copied())
                    .is_some_and(|meant| strsim::damerau_levenshtein(name, meant) <= 2)
                {
                    let problem =
                        rule.source.at().key("to").key(key).key(index).error(format!("no API key has `{name}`"));
                    problems.push(problem.suggest(name, known.iter().copied()).warning());
                }
            }
        }
    }

    /// A lock file under another name pins nothing.
    pub(super) fn lint_lock_files(&self, problems: &mut Problems) {
        let folder = LockFile::path(&self.config, "any").with_file_name(".");
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let file = entry.file_name().to_string_lossy().into_owned();
            if let Some(name) =
                file.strip_suffix(".lock.json").filter(|name| !self.config.upstreams.contains_key(*name))
            {
                let problem = Problem::in_file(
                    &entry.path(),
                    format!("the config has no upstream `{name}`, so this pins nothing"),
                );
                problems.push(problem.suggest(name, self.config.upstreams.keys().map(String::as_str)).warning());
            }
        }
    }
}
