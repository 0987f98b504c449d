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
    /// Only this upstream, or this endpoint with the names that clients see there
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
        let endpoint = self.upstream.as_ref().map_or(Ok(None), |name| project.endpoint(name))?;
        let mut rows = Vec::new();
        if let Some(endpoint) = endpoint {
            rows = offline::endpoint_access_rows(&project, endpoint, caller.as_ref())?;
        } else {
            let is_wanted = |name: &&String| self.upstream.as_ref().is_none_or(|wanted| wanted == *name);
            for name in project.config.upstreams.keys().filter(is_wanted) {
                rows.extend(offline::access_rows(&project, name, project.policy(name)?, caller.as_ref()));
            }
        }
        if self.format.json {
            output::json(&rows.into())?;
        } else {
            let name = if endpoint.is_some() { "listed_name" } else { "name" };
            output::table(&["upstream", name, "effect", "who", "rule", "conditions"], &rows)?;
        }
        Ok(())
    }
}
