//! `toolgate audit search`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};

use super::rows::{self, Table};
use crate::cli::output::{self, count};
use crate::error::Error;
use crate::gateway::Code;
use crate::offline::{self, AuditFiles, Filter};
use crate::text::{closest, quoted};

const WRITE_BUFFER_BYTES: usize = 64 << 10;
/// The outcomes that are not in [`Code::ALL`]: those of requests, then of reloads, then of the console.
const OTHER_OUTCOMES: [&str; 20] = [
    "ok",
    "tool_error",
    "replayed",
    "cancelled",
    "ignored",
    "PARSE_ERROR",
    "INVALID_REQUEST",
    "METHOD_NOT_FOUND",
    "INVALID_PARAMS",
    "HEADER_MISMATCH",
    "UNSUPPORTED_VERSION",
    "RELOAD_REFUSED",
    "CROSS_SITE",
    "NOT_FOUND",
    "METHOD_NOT_ALLOWED",
    "TIMEOUT",
    "TOO_LARGE",
    "CONFLICT",
    "INTERNAL_ERROR",
    "UNAVAILABLE",
];

/// Print the lines of an audit log that match all the filters
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  toolgate audit search audit.jsonl* --subject alice --since 24h
  toolgate audit search audit.jsonl --tool refund_order --outcome ok --csv > refunds.csv")]
pub(crate) struct SearchCommand {
    /// The log's files in any order, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only this caller or operator
    #[arg(long)]
    subject: Option<String>,
    /// Only this upstream, through whichever endpoint
    #[arg(long)]
    upstream: Option<String>,
    /// Only requests to this entry of the config's `endpoints`
    #[arg(long)]
    endpoint: Option<String>,
    /// Only this tool, TOOL#OPERATION, prompt or resource, by the upstream's own name for it
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only this outcome, such as ok or FORBIDDEN
    #[arg(long)]
    outcome: Option<String>,
    /// From this time on: RFC 3339, a date (at 00:00 UTC), or an age such as 24h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<DateTime<Utc>>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<DateTime<Utc>>,
    /// Print each line as it is in the log
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl SearchCommand {
    pub(super) fn run(self) -> Result<(), Error> {
        let Self { files, subject, upstream, endpoint, tool, outcome, since, until, json, csv } = self;
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            let message = "no line can match, because --since is not earlier than --until; \
                           a date means the start of that day, and an age counts back from now";
            return Err(message.to_owned().into());
        }
        let files = AuditFiles::in_order(files);
        let filter = Filter { subject, upstream, endpoint, name: tool, outcome, since, until };
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, io::stdout().lock());
        if csv {
            rows::write_csv_header(&mut out)?;
        }
        let mut table = Table::default();
        let mut has_match = false;
        let unreadable = offline::search(&files, &filter, |line| {
            has_match = true;
            match (json, csv) {
                (true, _) => rows::write_json(&mut out, line),
                (_, true) => rows::write_csv(&mut out, line),
                _ => table.add(&mut out, line),
            }
        });
        let is_table = !json && !csv;
        if is_table {
            table.finish(&mut out)?;
        }
        let unreadable = unreadable?;
        out.flush()?;
        if let Some(first) = unreadable.first.first() {
            output::note(&format!("{} left out; the first is {first}", count(unreadable.count, "unreadable line")));
        }
        // Another version may have written an outcome that this one does not know, so the log is searched first.
        if !has_match {
            filter.outcome.as_deref().map_or(Ok(()), require_known_outcome)?;
            if is_table {
                output::note("no line matches");
            }
        }
        Ok(())
    }
}

fn require_known_outcome(outcome: &str) -> Result<(), String> {
    let known = Vec::from_iter(OTHER_OUTCOMES.into_iter().chain(Code::ALL.iter().map(|code| code.as_str())));
    if known.iter().any(|name| name.eq_ignore_ascii_case(outcome)) {
        return Ok(());
    }
    let advice = match closest(outcome, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the outcomes are {}", known.join(", ")),
    };
    Err(format!("no line matches, because there is no outcome {}; {advice}", quoted(outcome)))
}

fn parse_time(text: &str) -> Result<DateTime<Utc>, String> {
    let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
    let age = || Utc::now().checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    let expected =
        "give a time with its zone, such as 2026-01-31T09:00:00Z, a date such as 2026-01-31, or an age such as 24h";
    text.parse().ok().or_else(date).or_else(age).ok_or_else(|| expected.to_owned())
}
