//! `toolgate flows`.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::json;

use crate::cli::output::{self, FAILURE, FormatFlag, NOTE, SUCCESS};
use crate::error::Error;
use crate::offline::{self, FlowReport, FlowVerdict, Project};
use crate::text::count;
use crate::yaml::Problems;

/// Print the paths by which each role could leak data with no person asked
///
/// A path exists where one caller can reach something labelled untrusted, something private and something outbound.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  toolgate flows --check\n  toolgate flows --role support --role analyst")]
pub(crate) struct FlowsCommand {
    /// Exit with 1 if a path is open, or if nothing is labelled
    #[arg(long)]
    check: bool,
    /// Only for a caller with this role; repeat for one caller who holds several
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<String>,
    #[command(flatten)]
    format: FormatFlag,
}

impl FlowsCommand {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let project = Project::open(config)?;
        // A label on a misspelled tool would hide its paths.
        let mut problems = Problems::default();
        project.check_names(&mut problems);
        let project = problems.only_errors().or_fail(Some(project))?;
        let report = offline::find_flows(&project, &self.roles)?;
        let is_ok = report.open == 0 && !report.is_unlabelled();
        if self.format.json {
            let mut printed = json!(report);
            printed["ok"] = is_ok.into();
            output::json(&printed)?;
        } else if report.is_unlabelled() {
            let help = ": give tools the labels untrusted, private and outbound under `labels` in a policy";
            output::line(FAILURE, "nothing is labelled", help)?;
        } else {
            print_paths(&report)?;
            print_summary(&report)?;
        }
        if self.check && !is_ok { Err(Error::Failed) } else { Ok(()) }
    }
}

fn print_paths(report: &FlowReport) -> std::io::Result<()> {
    let mut rows = Vec::new();
    for flows in &report.audiences {
        if flows.outbound.is_empty() {
            rows.push(json!({ "audience": flows.audience, "verdict": "no path", "why": flows.why_no_path() }));
        }
        for exit in &flows.outbound {
            let mut row = json!(exit);
            row["audience"] = flows.audience.as_str().into();
            rows.push(row);
        }
    }
    output::table(&["audience", "upstream", "name", "verdict", "why"], &rows)?;
    output::text("")
}

fn print_summary(report: &FlowReport) -> std::io::Result<()> {
    let mut unlabelled = IndexMap::<&str, Vec<&str>>::new();
    for target in &report.unlabelled {
        unlabelled.entry(&target.upstream).or_default().push(&target.name);
    }
    for (upstream, names) in unlabelled {
        output::line(NOTE, "no label", &format!(" on `{upstream}`: {}", names.join(", ")))?;
    }
    for label in &report.missing {
        output::line(NOTE, "note", &format!(": nothing that is allowed has the label `{label}`, so there is no path"))?;
    }
    let exits = || report.audiences.iter().flat_map(|flows| &flows.outbound);
    let total = |verdict| exits().filter(|exit| exit.verdict == verdict).count();
    let others = format!(", {} conditional, {} closed", total(FlowVerdict::Conditional), total(FlowVerdict::Closed));
    output::line(if report.open == 0 { SUCCESS } else { FAILURE }, &count(report.open, "open path"), &others)
}
