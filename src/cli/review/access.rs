//! `toolgate access`.

use std::path::Path;

use super::caller::CallerFlags;
use crate::cli::output::{self, FormatFlag};
use crate::error::Error;
use crate::offline::{self, Project};

/// Print who may call what
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  toolgate access\n  toolgate access orders --role support")]
pub(crate) struct AccessCommand {
    /// Only this upstream
    upstream: Option<String>,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    caller: CallerFlags,
}

impl AccessCommand {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let project = Project::open(config)?;
        let caller = self.caller.are_given().then(|| self.caller.into_spec().into_caller(&project.config));
        let names = match self.upstream {
            Some(name) => vec![name],
            None => project.config.upstreams.keys().cloned().collect(),
        };
        let mut rows = Vec::new();
        for name in names {
            rows.extend(offline::access_rows(&project, &name, project.policy(&name)?, caller.as_ref()));
        }
        if self.format.json {
            output::json(&rows.into())?;
        } else {
            output::table(&["upstream", "name", "effect", "who", "rule", "conditions"], &rows)?;
        }
        Ok(())
    }
}
