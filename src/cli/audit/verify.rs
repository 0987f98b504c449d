//! `toolgate audit verify`.

use std::io;
use std::path::PathBuf;

use anstyle::Style;
use serde_json::json;

use crate::cli::output::{self, FAILURE, FormatFlag, NOTE, SUCCESS, count};
use crate::error::Error;
use crate::offline::{self, AuditFiles, Remarks, Strictness, Verdict};
use crate::telemetry::VerifyingKey;

/// Check that no line of an audit log was changed, removed, added or moved
#[derive(clap::Args)]
#[command(after_help = "Example:\n  toolgate audit verify audit.jsonl* --key audit.pub")]
pub(crate) struct VerifyCommand {
    /// The log's files in any order, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A file of public keys that check the checkpoints. Repeat it if the key has been replaced
    #[arg(long, value_name = "PUBLIC_KEY_PEM")]
    key: Vec<PathBuf>,
    /// Pass lines that are in no chain, such as those of an earlier version
    #[arg(long)]
    allow_unchained: bool,
    /// Pass a chain whose first lines are not in these files
    #[arg(long)]
    allow_missing_start: bool,
    /// Pass lines that were written without the signing key
    #[arg(long, requires = "key")]
    allow_unsigned: bool,
    /// Fail unless a checkpoint vouches for every line, and every chain ends in a stop
    #[arg(long, requires = "key", conflicts_with_all = ["allow_unchained", "allow_unsigned"])]
    strict: bool,
    #[command(flatten)]
    format: FormatFlag,
}

impl VerifyCommand {
    pub(super) fn run(self) -> Result<(), Error> {
        let mut keys = Vec::new();
        for path in &self.key {
            keys.extend(VerifyingKey::read_all(path)?);
        }
        let strictness = Strictness {
            allows_unchained: self.allow_unchained,
            allows_missing_start: self.allow_missing_start,
            allows_unsigned: self.allow_unsigned,
            allows_unproved: !self.strict,
        };
        let verdict = offline::verify(&AuditFiles::in_order(self.files), &keys, strictness)?;
        if self.format.json {
            output::json(&json!(verdict))?;
        } else {
            print(&verdict)?;
        }
        if verdict.ok { Ok(()) } else { Err(Error::Failed) }
    }
}

fn print(verdict: &Verdict) -> io::Result<()> {
    print_remarks(FAILURE, "problem", &verdict.problems)?;
    print_remarks(NOTE, "note", &verdict.notes)?;
    let mut parts = vec![format!("{} in {}", count(verdict.lines, "line"), count(verdict.chains, "chain"))];
    if verdict.signatures_checked {
        parts.push(count(verdict.checkpoints, "checkpoint"));
        parts.push(count(verdict.unsigned, "unsigned line"));
    }
    if let Some(caveat) = verdict.caveat {
        output::line(NOTE, "note", &format!(": {caveat}"))?;
    }
    for (lines, noun) in [(verdict.unchained, "unchained line"), (verdict.torn, "torn line")] {
        if lines > 0 {
            parts.push(count(lines, noun));
        }
    }
    let summary = format!(": {}", parts.join(", "));
    match (verdict.ok, verdict.problems.count) {
        (true, _) => output::line(SUCCESS, "ok", &summary),
        (false, 0) => output::line(FAILURE, "failed", &format!(", because the log has no checkpoint{summary}")),
        (false, _) => output::line(FAILURE, "failed", &summary),
    }
}

fn print_remarks(style: Style, noun: &str, remarks: &Remarks) -> io::Result<()> {
    for remark in &remarks.first {
        output::line(style, noun, &format!(": {remark}"))?;
    }
    match remarks.count - remarks.first.len() {
        0 => Ok(()),
        more => output::text(&format!("and {}", count(more, &format!("more {noun}")))),
    }
}
