//! `toolgate callers`.

use std::path::Path;

use serde_json::Value;

use super::client;
use crate::admin::{AdminCommand, BlockRequest, LabelTarget};
use crate::blocks::Target;
use crate::cli::output::{self, FormatFlag, NOTE, SUCCESS};
use crate::config::Config;
use crate::error::Error;
use crate::text::quoted;
use crate::yaml::Problems;

#[derive(clap::Subcommand)]
pub(crate) enum CallersCommand {
    /// Refuse all of a caller's requests, on every replica
    #[command(after_help = "Example:\n  toolgate callers block nightly-report --note 'its key was leaked'")]
    Block {
        #[command(flatten)]
        arguments: ChangeArguments,
        /// Take the subject as it is, also with spaces at its ends or invisible characters
        #[arg(long)]
        exact: bool,
    },
    /// Lift a caller's block
    Unblock(ChangeArguments),
    /// List the blocked callers
    List {
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Show the labels that rules see for a caller, and the call that set each
    Labels {
        /// The caller's subject, exactly as the audit log has it
        subject: String,
        /// Only under this issuer, by the name that policies use. Default: under every issuer
        #[arg(long, value_name = "NAME")]
        issuer: Option<String>,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Clear a caller's labels, on every replica. Do it once the agent has started a new conversation
    #[command(after_help = "Example:\n  toolgate callers clear research-agent --note 'its context was reset'")]
    Clear(ChangeArguments),
}

#[derive(clap::Args)]
pub(crate) struct ChangeArguments {
    /// The caller's subject, exactly as the audit log has it
    subject: String,
    /// Only under this issuer, by the name that policies use. Default: under every issuer
    #[arg(long, value_name = "NAME")]
    issuer: Option<String>,
    /// The reason, for the audit log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    format: FormatFlag,
}

impl CallersCommand {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let config = client::load_config(config)?;
        match self {
            Self::Block { arguments, exact } => {
                if arguments.issuer.is_some() {
                    require_issuers_filled(&config)?;
                }
                let request = BlockRequest::new(&arguments.subject, arguments.issuer.as_deref(), exact, &config)?;
                let command = AdminCommand::Block { request, note: arguments.redacted_note(&config) };
                arguments.report("Blocked ", &client::execute(&config, command).await?)
            }
            Self::Unblock(arguments) => {
                let target = Target::new(&arguments.subject, arguments.issuer.as_deref(), &config.auth);
                let command = AdminCommand::Unblock { target, note: arguments.redacted_note(&config) };
                arguments.report("Unblocked ", &client::execute(&config, command).await?)
            }
            Self::Labels { subject, issuer, format } => {
                let target = label_target(&subject, issuer.as_deref(), &config)?;
                match client::execute(&config, AdminCommand::Labels(target)).await? {
                    Value::Array(rows) if !format.json && rows.is_empty() => {
                        let rest = format!(": {} has none. A subject must match exactly.", quoted(&subject));
                        Ok(output::line(NOTE, "No labels", &rest)?)
                    }
                    Value::Array(rows) if !format.json => {
                        let columns =
                            ["issuer", "by", "label", "upstream", "name", "request_id", "set_at", "expires_at"];
                        Ok(output::table(&columns, &rows)?)
                    }
                    rows => Ok(output::json(&rows)?),
                }
            }
            Self::Clear(arguments) => {
                let target = label_target(&arguments.subject, arguments.issuer.as_deref(), &config)?;
                let command = AdminCommand::ClearLabels { target, note: arguments.redacted_note(&config) };
                arguments.report_clearing(&client::execute(&config, command).await?)
            }
            Self::List { format } => match client::execute(&config, AdminCommand::Blocks).await? {
                Value::Array(mut blocks) if !format.json => {
                    for block in &mut blocks {
                        if block["issuer"].is_null() {
                            block["issuer"] = "(every)".into();
                        }
                        block["subject"] = show_ends(block["subject"].as_str().unwrap_or_default()).into();
                    }
                    Ok(output::table(&["subject", "issuer", "blocked_at", "by", "by_issuer", "note"], &blocks)?)
                }
                blocks => Ok(output::json(&blocks)?),
            },
        }
    }
}

impl ChangeArguments {
    fn redacted_note(&self, config: &Config) -> Option<String> {
        self.note.as_ref().map(|note| client::redactor(config).text(note).into_owned())
    }

    fn report_clearing(&self, change: &Value) -> Result<(), Error> {
        if self.format.json {
            return Ok(output::json(change)?);
        }
        let cleared = Vec::from_iter(change["cleared"].as_array().into_iter().flatten().filter_map(Value::as_str));
        let subject = quoted(&self.subject);
        Ok(if cleared.is_empty() {
            output::line(NOTE, "Nothing to clear", &format!(": {subject} has no labels. A subject must match exactly."))
        } else {
            output::line(SUCCESS, "Cleared ", &format!("the labels of {subject}: {}.", cleared.join(", ")))
        }?)
    }

    fn report(&self, verb: &str, change: &Value) -> Result<(), Error> {
        if let Some(warning) = change["warning"].as_str() {
            output::note(warning);
        }
        if self.format.json {
            return Ok(output::json(change)?);
        }
        let issuer = self.issuer.as_deref().map_or("every issuer".to_owned(), quoted);
        let rest = format!(
            "{} under {issuer}. Gateways of this version follow within 2 seconds; older ones ignore blocks.",
            quoted(&self.subject)
        );
        Ok(output::line(SUCCESS, verb, &rest)?)
    }
}

/// A list of labels is found by its issuer's identifier.
fn label_target(subject: &str, issuer: Option<&str>, config: &Config) -> Result<LabelTarget, Error> {
    require_issuers_filled(config)?;
    Ok(LabelTarget::new(subject, issuer, &config.auth)?)
}

/// A table would hide a space at either end of a subject, so such a subject is put in quotes. So is one that starts with a
/// quote, which could otherwise pass for it.
fn show_ends(subject: &str) -> String {
    if subject.trim() != subject || subject.starts_with('"') { format!("\"{subject}\"") } else { subject.to_owned() }
}

/// A block keeps its issuer's name and identifier, so neither may depend on a variable that is not set.
fn require_issuers_filled(config: &Config) -> Result<(), Error> {
    let jwt = (0..config.auth.jwt.len()).map(|index| format!("/auth/jwt/{index}"));
    let providers = jwt.chain(["/auth/introspection".to_owned()]);
    let keys = Vec::from_iter(providers.flat_map(|at| [format!("{at}/issuer"), format!("{at}/name")]));
    let mut problems = Problems::default();
    config.require_filled(&Vec::from_iter(keys.iter().map(String::as_str)), &mut problems);
    Ok(problems.or_fail(Some(()))?)
}
