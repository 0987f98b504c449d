//! `toolgate pin`.

use std::path::Path;

use serde_json::json;

use super::caller::CallerFlags;
use crate::catalog::Coverage;
use crate::catalog::pins::LockFile;
use crate::cli::atomic_write::write_atomically;
use crate::cli::output::{self, BOLD, FAILURE, FormatFlag, NOTE, PLAIN, SUCCESS, count};
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::offline::{self, ToolChange};
use crate::yaml::Problems;

const BASIC_COVERAGE_NOTE: &str = ": this file is of version 1, and pins neither the server's instructions nor a tool's \
    `_meta`, icons and unknown members; `toolgate pin` adds them";
const RUN_CHECK_NOTE: &str =
    ": run `toolgate check`; a running gateway refuses this file if a policy names a tool or an argument that it lacks";

/// Record a server's tool definitions and instructions as reviewed, or show how they have changed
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
    /// Write nothing, and fail if anything that is pinned has changed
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
            let mut new = offline::read_tools(&config, name, caller.clone().into_caller(&config)).await?;
            let is_basic = old.as_ref().is_some_and(|old| old.coverage() == Coverage::Basic);
            // A check asks what the gateway would withhold, which depends on the version of the file.
            if is_basic && self.check {
                new = new.to_basic();
            }
            let changes = offline::tool_changes(old.as_ref(), &new);
            let server_diff = offline::server_diff(old.as_ref(), &new);
            let changed = changes.len() + usize::from(!server_diff.is_empty());
            let differs = changed > 0 || old.is_none_or(|old| old.coverage() != new.coverage());
            if differs && !self.check {
                write_atomically(&path, &new.to_text())?;
            }
            any_differs |= differs;
            if !self.format.json {
                print(&server_diff, &changes)?;
                let (style, summary) = match (differs, self.check) {
                    (false, _) => (SUCCESS, "as reviewed in".to_owned()),
                    (true, true) => (FAILURE, format!("{} against", count(changed, "change"))),
                    (true, false) => (SUCCESS, format!("{} written to", count(changed, "change"))),
                };
                output::line(style, name, &format!(": {summary} {}", path.display()))?;
                if is_basic && self.check {
                    output::line(NOTE, "note", BASIC_COVERAGE_NOTE)?;
                }
                if !self.check && !changes.is_empty() {
                    output::line(NOTE, "note", RUN_CHECK_NOTE)?;
                }
            }
            report.push(
                json!({ "upstream": name, "file": path.to_string_lossy(), "changes": changes, "server": server_diff }),
            );
        }
        if self.format.json {
            output::json(&report.into())?;
        }
        if self.check && any_differs { Err(Error::Failed) } else { Ok(()) }
    }
}

fn print(server_diff: &[String], changes: &[ToolChange]) -> std::io::Result<()> {
    if !server_diff.is_empty() {
        output::line(NOTE, "what the server says of itself", "")?;
        print_diff(server_diff)?;
    }
    for ToolChange { tool, change, diff } in changes {
        output::line(if *change == "changed" { NOTE } else { BOLD }, change, &format!(" {tool}"))?;
        print_diff(diff)?;
    }
    Ok(())
}

fn print_diff(diff: &[String]) -> std::io::Result<()> {
    for line in diff {
        let style = match line.chars().next() {
            Some('+') => SUCCESS,
            Some('-') => FAILURE,
            _ => PLAIN,
        };
        output::line(style, &format!("  {line}"), "")?;
    }
    Ok(())
}
