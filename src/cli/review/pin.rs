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
use crate::offline::{self, CallerSpec, ToolChange};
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
    /// The port on loopback that a server's own login comes back to [default: any]
    #[arg(long, value_name = "PORT")]
    login_port: Option<u16>,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    caller: CallerFlags,
}

/// How one upstream differs from its lock file.
struct Comparison {
    changes: Vec<ToolChange>,
    server_diff: Vec<String>,
    /// Whether the file needs to be written. A missing file, or one of version 1, may need it without any change.
    differs: bool,
    was_basic: bool,
    /// The tools and arguments whose names hold the value of a secret.
    redacted_names: Vec<String>,
}

impl PinCommand {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let Self { name: only, check, login_port, format, caller } = self;
        let mut problems = Problems::default();
        let config = Config::load(config, Environment::Optional, &mut problems);
        let config = problems.or_fail(config)?;
        let caller = caller.into_spec();
        if let Some(name) = only.as_ref().filter(|name| !config.upstreams.contains_key(*name)) {
            return Err(offline::unknown_upstream(&config, name).into());
        }
        let mut report = Vec::new();
        let mut has_failed = false;
        for name in config.upstreams.keys().filter(|name| only.as_ref().is_none_or(|only| only == *name)) {
            let path = LockFile::path(&config, name);
            let mut entry = json!({ "upstream": name, "file": path.to_string_lossy(), "changes": [], "server": [] });
            match pin(&config, name, caller.clone(), check, login_port.unwrap_or(0)).await {
                Ok(comparison) => {
                    has_failed |= check && comparison.differs;
                    if !format.json {
                        comparison.print(name, &path, check)?;
                    }
                    entry["changes"] = json!(comparison.changes);
                    entry["server"] = json!(comparison.server_diff);
                }
                // One upstream that cannot be read must not hide the changes of the others.
                Err(error) => {
                    has_failed = true;
                    output::failure(&error);
                    if !format.json {
                        output::line(FAILURE, name, &format!(": not compared with {}", path.display()))?;
                    }
                    entry["error"] = json!(summary_of(&error));
                }
            }
            report.push(entry);
        }
        if format.json {
            output::json(&report.into())?;
        }
        if has_failed { Err(Error::Failed) } else { Ok(()) }
    }
}

/// Compares an upstream with its lock file. Unless this is only a check, it writes the file if they differ.
async fn pin(
    config: &Config,
    name: &str,
    caller: CallerSpec,
    is_check: bool,
    login_port: u16,
) -> Result<Comparison, Error> {
    let path = LockFile::path(config, name);
    let old = LockFile::read(&path)?;
    let mut new = offline::read_tools(config, name, caller.into_caller(config), login_port).await?.lock;
    let was_basic = old.as_ref().is_some_and(|old| old.coverage() == Coverage::Basic);
    // A check asks what the gateway would withhold, which depends on the version of the file.
    if was_basic && is_check {
        new = new.to_basic();
    }
    if let Some(old) = &old {
        new.keep_unchanged_from(old);
    }
    let changes = offline::tool_changes(old.as_ref(), &new);
    let server_diff = offline::server_diff(old.as_ref(), &new);
    // Capabilities are not pinned, so they fail no check.
    let needs_rewrite =
        |old: LockFile| old.coverage() != new.coverage() || (!is_check && old.capabilities() != new.capabilities());
    let differs = !changes.is_empty() || !server_diff.is_empty() || old.is_none_or(needs_rewrite);
    if differs && !is_check {
        write_atomically(&path, &new.to_text())?;
    }
    let redacted_names = new.redacted_names();
    Ok(Comparison { changes, server_diff, differs, was_basic, redacted_names })
}

impl Comparison {
    fn print(&self, name: &str, path: &Path, is_check: bool) -> std::io::Result<()> {
        print_changes(&self.server_diff, &self.changes)?;
        let changed = count(self.changes.len() + usize::from(!self.server_diff.is_empty()), "change");
        let (style, summary) = match (self.differs, is_check) {
            (false, _) => (SUCCESS, "as reviewed in".to_owned()),
            (true, true) => (FAILURE, format!("{changed} against")),
            (true, false) => (SUCCESS, format!("{changed} written to")),
        };
        output::line(style, name, &format!(": {summary} {}", path.display()))?;
        if self.was_basic && is_check {
            output::line(NOTE, "note", BASIC_COVERAGE_NOTE)?;
        }
        for what in &self.redacted_names {
            let note = format!(": the name of {what} holds the value of a secret, so it cannot be used");
            output::line(NOTE, "note", &note)?;
        }
        if !is_check && !self.changes.is_empty() {
            output::line(NOTE, "note", RUN_CHECK_NOTE)?;
        }
        Ok(())
    }
}

/// The error as plain text, for the JSON report.
fn summary_of(error: &Error) -> String {
    match error {
        Error::Files(problems) => {
            let messages = problems.sorted().into_iter().map(|problem| output::cell(&problem.to_json()["message"]));
            messages.collect::<Vec<_>>().join("; ")
        }
        Error::Message(message) => message.clone(),
        Error::Failed | Error::ClosedPipe => "the upstream could not be compared".to_owned(),
    }
}

fn print_changes(server_diff: &[String], changes: &[ToolChange]) -> std::io::Result<()> {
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
