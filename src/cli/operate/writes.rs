//! `toolgate writes`.

use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::client;
use crate::admin::{AdminCommand, Resolution};
use crate::cli::output::{self, BOLD, FormatFlag, SUCCESS};
use crate::error::Error;
use crate::store::{RecordFilter, RecordId, RecordState};

#[derive(clap::Subcommand)]
pub(crate) enum WritesCommand {
    /// List write records, oldest first
    #[command(after_help = "Example:\n  toolgate writes list --state unknown")]
    List {
        /// Only records in this state
        #[arg(long, value_parser = state_parser())]
        state: Option<RecordState>,
        /// Only writes to this upstream
        #[arg(long)]
        upstream: Option<String>,
        /// Only writes with this tool
        #[arg(long)]
        tool: Option<String>,
        /// Only writes by this caller
        #[arg(long)]
        subject: Option<String>,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Show one record and its result
    Show {
        /// A record's id, or the requestId of a call that used it
        #[arg(value_parser = parse_record_id)]
        id: RecordId,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Settle a record, once you know whether its write took effect
    #[command(after_help = "Example:\n  toolgate writes resolve REQUEST_ID --done --note 'refund found in the ledger'")]
    Resolve {
        /// A record's id, or the requestId of a call that used it
        #[arg(value_parser = parse_record_id)]
        id: RecordId,
        #[command(flatten)]
        flags: ResolutionFlags,
        /// Act only if the record still has this owner, as `show` printed it
        #[arg(long)]
        owner: Option<String>,
        /// The reason, for the audit log
        #[arg(long)]
        note: Option<String>,
        #[command(flatten)]
        format: FormatFlag,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct ResolutionFlags {
    /// The write took effect: retries get ALREADY_DONE
    #[arg(long)]
    done: bool,
    /// The write did not take effect: the next retry runs it
    #[arg(long)]
    not_run: bool,
    /// The write failed with the stored error and had no effect: the next retry runs it
    #[arg(long)]
    clear_error: bool,
}

impl WritesCommand {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let config = client::load_config(config)?;
        match self {
            Self::List { state, upstream, tool, subject, format } => {
                let filter = RecordFilter { state, upstream, tool, subject };
                let records = client::list(&config, AdminCommand::List(filter)).await?;
                if format.json {
                    output::json_array(records.iter())?;
                } else {
                    output::long_table(&["id", "state", "claimed_at", "upstream", "tool", "subject"], records.iter())?;
                }
            }
            Self::Show { id, format } => match client::execute(&config, AdminCommand::Show(id)).await? {
                serde_json::Value::Object(record) if !format.json => {
                    for (key, value) in &record {
                        output::line(BOLD, &format!("{key:12}"), &output::cell(value))?;
                    }
                }
                record => output::json(&record)?,
            },
            Self::Resolve { id, flags, owner, note, format } => {
                let (resolution, consequence) = match flags {
                    ResolutionFlags { done: true, .. } => (Resolution::Done, "Retries get ALREADY_DONE."),
                    ResolutionFlags { not_run: true, .. } => (Resolution::NotRun, "The next retry runs the write."),
                    _ => (Resolution::ClearError, "The next retry runs the write."),
                };
                let note = note.map(|note| client::redactor(&config).text(&note).into_owned());
                let settled = client::execute(&config, AdminCommand::Resolve { id, resolution, owner, note }).await?;
                if format.json {
                    output::json(&settled)?;
                } else {
                    output::line(SUCCESS, "Settled. ", consequence)?;
                }
            }
        }
        Ok(())
    }
}

fn state_parser() -> impl TypedValueParser<Value = RecordState> {
    PossibleValuesParser::new(
        [RecordState::Running, RecordState::Waiting, RecordState::Unknown, RecordState::Done].map(RecordState::as_str),
    )
    .try_map(|name| serde_json::from_value(name.into()))
}

/// A keyed write's request id ends in its record's id.
fn parse_record_id(text: &str) -> Result<RecordId, &'static str> {
    RecordId::parse(text.trim().rsplit('.').next().unwrap_or_default())
        .ok_or("this is not the id of a write record; a call without an idempotency key appears only in the audit log")
}
