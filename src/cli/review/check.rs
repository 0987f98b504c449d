//! `toolgate check`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use crate::cli::output::{self, FAILURE, FormatFlag, NOTE, SUCCESS, count};
use crate::error::Error;
use crate::offline::Project;
use crate::yaml::Problems;

/// Check the config and the policies, without a network or a secret
#[derive(clap::Args)]
#[command(after_help = "Example:\n  toolgate check --strict")]
pub(crate) struct CheckCommand {
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: FormatFlag,
}

impl CheckCommand {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let mut problems = Problems::default();
        let project = Project::load(config, &mut problems);
        if let Some(project) = &project {
            project.lint(&mut problems);
        }
        let found: Vec<_> = problems.sorted().into_iter().map(|problem| problem.to_json()).collect();
        let errors = found.iter().filter(|problem| problem["severity"] == "error").count();
        let warnings = found.len() - errors;
        let ok = if self.strict { found.is_empty() } else { errors == 0 };
        if self.format.json {
            let policies = project.iter().flat_map(|project| &project.policies.by_upstream);
            let digests = BTreeMap::from_iter(policies.map(|(upstream, policy)| (upstream, &policy.digest)));
            output::json(
                &json!({ "ok": ok, "errors": errors, "warnings": warnings, "problems": found, "policies": digests }),
            )?;
        } else {
            output::problems(&mut anstream::stdout(), &problems)?;
            if let Some(project) = &project {
                note_missing_lock_files(project)?;
            }
            let files = count(project.map_or(0, |project| project.policies.files), "policy file");
            let summary =
                format!(": {}, {} in the config and {files}", count(errors, "error"), count(warnings, "warning"));
            output::line(if ok { SUCCESS } else { FAILURE }, if ok { "ok" } else { "failed" }, &summary)?;
        }
        if ok { Ok(()) } else { Err(Error::Failed) }
    }
}

fn note_missing_lock_files(project: &Project) -> std::io::Result<()> {
    for name in project.config.upstreams.keys().filter(|name| !project.is_pinned(name)) {
        let note = format!(": `{name}` has no lock file, so its tool names go unchecked; run `toolgate pin {name}`");
        output::line(NOTE, "note", &note)?;
    }
    Ok(())
}
