//! `toolgate simulate`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::cli::output::{self, BOLD, FormatFlag, NOTE};
use crate::error::Error;
use crate::offline::{self, Project, Simulation};

/// Replay an audit log against the current policies
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  toolgate simulate audit.jsonl\n  zcat audit.jsonl.gz | toolgate simulate -")]
pub(crate) struct SimulateCommand {
    /// The audit log, or - for standard input
    log: PathBuf,
    #[command(flatten)]
    format: FormatFlag,
}

impl SimulateCommand {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let project = Project::open(config)?;
        let simulation = if self.log.as_os_str() == "-" {
            offline::simulate(&project, std::io::stdin().lock())
        } else {
            File::open(&self.log)
                .map_err(|error| error.to_string())
                .and_then(|log| offline::simulate(&project, BufReader::new(log)))
        };
        let simulation = simulation.map_err(|cause| format!("{}: {cause}", self.log.display()))?;
        if self.format.json {
            output::json(&json!(simulation))?;
        } else {
            print(&simulation, project.config.audit.arguments && project.config.audit.claims)?;
        }
        Ok(())
    }
}

fn print(simulation: &Simulation, records_everything: bool) -> std::io::Result<()> {
    let Simulation { unchanged, skipped, findings, unreadable, unreadable_lines } = simulation;
    if !findings.is_empty() {
        let rows: Vec<_> = findings.iter().map(|group| json!(group)).collect();
        output::table(&["change", "requests", "upstream", "name", "subject", "was", "now"], &rows)?;
        output::text("")?;
    }
    let total =
        |change| findings.iter().filter(|group| group.change == change).map(|group| group.requests).sum::<usize>();
    let changes = ["newly allowed", "newly refused", "cannot tell"].map(|change| format!("{} {change}", total(change)));
    output::line(BOLD, &changes.join(", "), &format!(", {unchanged} unchanged, {skipped} not decided by a policy"))?;
    if *unreadable > 0 {
        output::line(NOTE, &output::count(*unreadable, "unreadable line"), " left out")?;
        for line in unreadable_lines {
            output::text(&format!("  {line}"))?;
        }
    }
    if total("cannot tell") > 0 && !records_everything {
        output::text("To record more, set `audit.arguments` and `audit.claims` in the config.")?;
    }
    Ok(())
}
