//! `toolgate pin`.

use std::path::Path;

use serde_json::json;

use super::caller::CallerFlags;
use crate::catalog::pins::LockFile;
use crate::cli::atomic_write::write_atomically;
use crate::cli::output::{self, BOLD, FAILURE, FormatFlag, NOTE, PLAIN, SUCCESS, count};
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::offline::{self, ToolChange};
use crate::yaml::Problems;

/// Record a server's tool definitions as reviewed, or show how they have changed
///
/// The caller flags matter only where the upstream's credential depends on the caller.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  toolgate pin orders --check   Show what has changed
  toolgate pin orders           Accept the changes")]
pub(crate) struct PinCommand {
    /// The upstream [default: all]
    name: Option<String>,
    /// Write nothing, and fail if a tool has changed
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    caller: CallerFlags,
}

impl PinCommand {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let mut problems = Problems::default();
        let config = Config::load(config, Environment::Optional, &mut problems);
        let config = problems.or_fail(config)?;
        let caller = self.caller.into_spec();
        if let Some(name) = self.name.as_ref().filter(|name| !config.upstreams.contains_key(*name)) {
            return Err(offline::unknown_upstream(&config, name).into());
        }
        let mut report = Vec::new();
        let mut any_differs = false;
        for name in config.upstreams.keys().filter(|name| self.name.as_ref().is_none_or(|only| only == *name)) {
            let path = LockFile::path(&config, name);
            let old = LockFile::read(&path)?;
            let new = offline::read_tools(&config, name, caller.clone().into_caller(&config)).await?;
            let changes = offline::tool_changes(old.as_ref(), &new);
            let differs = old.is_none() || !changes.is_empty();
            if differs && !self.check {
                write_atomically(&path, &new.to_text())?;
            }
            any_differs |= differs;
            if !self.format.json {
                print(&changes)?;
                let (style, summary) = match (differs, self.check) {
                    (false, _) => (SUCCESS, "as reviewed in".to_owned()),
                    (true, true) => (FAILURE, format!("{} against", count(changes.len(), "change"))),
                    (true, false) => (SUCCESS, format!("{} written to", count(changes.len(), "change"))),
                };
                output::line(style, name, &format!(": {summary} {}", path.display()))?;
            }
            report.push(json!({ "upstream": name, "file": path.to_string_lossy(), "changes": changes }));
        }
        if self.format.json {
            output::json(&report.into())?;
        }
        if self.check && any_differs { Err(Error::Failed) } else { Ok(()) }
    }
}

fn print(changes: &[ToolChange]) -> std::io::Result<()> {
    for ToolChange { tool, change, diff } in changes {
        output::line(if *change == "changed" { NOTE } else { BOLD }, change, &format!(" {tool}"))?;
        for line in diff {
            let style = match line.chars().next() {
                Some('+') => SUCCESS,
                Some('-') => FAILURE,
                _ => PLAIN,
            };
            output::line(style, &format!("  {line}"), "")?;
        }
    }
    Ok(())
}
