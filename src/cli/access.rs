//! `toolgate access`.

use std::path::Path;

use super::caller::CallerFlags;
use super::output::{
    Format, {self},
};
use crate::error::Error;
use crate::offline::Workbench;

/// Print who may call what
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  toolgate access\n  toolgate access orders --role support")]
pub(crate) struct Access {
    /// Only this upstream
    upstream: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    caller: CallerFlags,
}

impl Access {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let workbench = Workbench::open(config)?;
        let caller = self.caller.are_given().then(|| self.caller.person().into_caller(&workbench.config));
        let mut rows = Vec::new();
        for name in self.upstream.map_or(workbench.config.upstreams.keys().cloned().collect(), |name| vec![name]) {
            rows.extend(workbench.access(&name, workbench.policy(&name)?, caller.as_ref()));
        }
        Ok(match self.format.json {
            true => output::json(&rows.into()),
            false => output::table(&["upstream", "name", "effect", "who", "rule", "conditions"], &rows),
        }?)
    }
}
