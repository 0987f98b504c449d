//! `toolgate test`.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::cli::output::{self, FAILURE, FormatFlag, NOTE, SUCCESS, count};
use crate::error::Error;
use crate::offline::{self, Project, TestReport};
use crate::yaml::Problems;

/// Run the policy tests, without a network or a secret
#[derive(clap::Args)]
#[command(after_help = "Example:\n  toolgate test --junit report.xml")]
pub(crate) struct TestCommand {
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    format: FormatFlag,
}

impl TestCommand {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let project = Project::open(config)?;
        let mut problems = Problems::default();
        let report = offline::run_tests(&project, &mut problems);
        let report = problems.or_fail(Some(report))?;
        if report.tests.is_empty() {
            let folder = project.config.policy_path();
            return Err(format!("found no tests; they go in NAME.test.yaml at {}", folder.display()).into());
        }
        if let Some(path) = &self.junit {
            std::fs::write(path, report.junit())
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        if self.format.json {
            output::json(&json!(report))?;
        } else {
            print(&report)?;
        }
        if report.failures() == 0 { Ok(()) } else { Err(Error::Failed) }
    }
}

fn print(report: &TestReport) -> std::io::Result<()> {
    for test in &report.tests {
        if test.passed {
            output::line(SUCCESS, "ok    ", &test.name)?;
        } else {
            output::line(FAILURE, "FAIL  ", &format!("{} ({})", test.name, test.source))?;
            output::line(FAILURE, "", &format!("        expected  {}", test.expectation()))?;
            let but = if test.mismatches.is_empty() { "" } else { ", and" };
            output::line(FAILURE, "", &format!("        actual    {}{but}", test.actual))?;
            for mismatch in &test.mismatches {
                output::line(FAILURE, "", &format!("        {mismatch}"))?;
            }
        }
    }
    for (assumption, tests) in report.assumptions() {
        output::line(NOTE, "note  ", &format!("assumed in {}: {assumption}", count(tests, "test")))?;
    }
    for unexercised in &report.unexercised {
        output::line(NOTE, "note  ", &format!("no test exercises `{}` ({})", unexercised.rule, unexercised.source))?;
    }
    let failures = report.failures();
    let summary = format!("{} passed, {failures} failed", report.tests.len() - failures);
    output::line(if failures == 0 { SUCCESS } else { FAILURE }, &summary, "")
}
