//! `toolgate pin`.

use std::path::Path;

use serde_json::json;

use super::caller::CallerFlags;
use super::files::replace;
use super::output::{
    BAD, Format, GOOD, NOTE, PLAIN, STRONG, count, {self},
};
use crate::catalog::pins::LockFile;
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::offline::{
    Change, {self},
};
use crate::yaml::Problems;

/// Record a server's tool definitions as reviewed, or show how they have changed
///
/// The caller flags matter only where the upstream's credential depends on the caller.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  toolgate pin orders --check   Read what has changed\n  toolgate pin orders           Accept it"
)]
pub(crate) struct Pin {
    /// The upstream [default: all]
    name: Option<String>,
    /// Write nothing, and fail if a tool has changed
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    caller: CallerFlags,
}

impl Pin {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let mut problems = Problems::default();
        let config = Config::load(config, Environment::Optional, &mut problems);
        let (config, person) = (problems.or_fail(config)?, self.caller.person());
        if let Some(name) = self.name.as_ref().filter(|name| !config.upstreams.contains_key(*name)) {
            return Err(offline::unknown_upstream(&config, name).into());
        }
        let (mut report, mut is_current) = (Vec::new(), true);
        for name in config.upstreams.keys().filter(|name| self.name.as_ref().is_none_or(|only| only == *name)) {
            let path = LockFile::path(&config, name);
            let old = LockFile::read(&path)?;
            let new = offline::read_tools(&config, name, person.clone().into_caller(&config)).await?;
            let changes = offline::changes(old.as_ref(), &new);
            let differs = old.is_none() || !changes.is_empty();
            if differs && !self.check {
                replace(&path, &new.to_text())?;
            }
            is_current &= !differs;
            if !self.format.json {
                print(&changes)?;
                let (style, verdict) = match (differs, self.check) {
                    (false, _) => (GOOD, "as reviewed in".to_owned()),
                    (true, true) => (BAD, format!("{} against", count(changes.len(), "change"))),
                    (true, false) => (GOOD, format!("{} written to", count(changes.len(), "change"))),
                };
                output::line(style, name, &format!(": {verdict} {}", path.display()))?;
            }
            report.push(json!({ "upstream": name, "file": path.to_string_lossy(), "changes": changes }));
        }
        if self.format.json {
            output::json(&report.into())?;
        }
        if is_current || !self.check { Ok(()) } else { Err(Error::Failed) }
    }
}

fn print(changes: &[Change]) -> std::io::Result<()> {
    for Change { tool, change, diff } in changes {
        output::line(if *change == "changed" { NOTE } else { STRONG }, change, &format!(" {tool}"))?;
        for line in diff {
            let style = [('+', GOOD), ('-', BAD)].into_iter().find(|(sign, _)| line.starts_with(*sign));
            output::line(style.map_or(PLAIN, |(_, style)| style), &format!("  {line}"), "")?;
        }
    }
    Ok(())
}
