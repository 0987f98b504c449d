//! `toolgate budgets`.

use std::path::Path;

use serde_json::{Value, json};

use super::client;
use crate::admin::{AdminCommand, BudgetFilter};
use crate::cli::output::{self, FormatFlag, SUCCESS};
use crate::config::Config;
use crate::error::Error;
use crate::policy::Policies;
use crate::yaml::Problems;

#[derive(clap::Subcommand)]
pub(crate) enum BudgetsCommand {
    /// Show what has been spent
    Show {
        /// Only this upstream's budgets
        upstream: Option<String>,
        /// Only the budget with this id
        id: Option<String>,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Set a budget's counter back to zero
    #[command(after_help = "Example:\n  toolgate budgets reset orders refund-total --holder alice")]
    Reset {
        upstream: String,
        /// The budget's id in the policy
        id: String,
        /// The counter's holder or key, as `show` prints it
        #[arg(long, required_unless_present = "all")]
        holder: Option<String>,
        /// Reset the counters of all holders
        #[arg(long, conflicts_with = "holder")]
        all: bool,
        #[command(flatten)]
        format: FormatFlag,
    },
}

impl BudgetsCommand {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let config = client::load_config(config)?;
        match self {
            Self::Show { upstream, id, format } => {
                let mut counters =
                    client::execute(&config, AdminCommand::Budgets(BudgetFilter { upstream, id, holder: None }))
                        .await?;
                redact_holders(&mut counters, &config);
                let policies = Policies::load(&config, &mut Problems::default());
                for counter in counters.as_array_mut().into_iter().flatten() {
                    add_limits(counter, &policies);
                }
                match counters.as_array().filter(|_| !format.json) {
                    Some(rows) => output::table(&["upstream", "id", "holder", "spent", "max", "per", "key"], rows)?,
                    None => output::json(&counters)?,
                }
            }
            Self::Reset { upstream, id, holder, format, .. } => {
                let filter = BudgetFilter { upstream: Some(upstream), id: Some(id), holder };
                let mut reset = client::execute(&config, AdminCommand::Reset(filter)).await?;
                redact_holders(&mut reset, &config);
                let count = reset.as_array().map_or(0, Vec::len);
                if count == 0 {
                    return Err("no counter matches; `toolgate budgets show` lists them".to_owned().into());
                }
                if format.json {
                    output::json(&reset)?;
                } else {
                    output::line(SUCCESS, "Reset ", &output::count(count, "counter"))?;
                }
            }
        }
        Ok(())
    }
}

/// A holder is redacted before it is stored, but it may have been stored before its value was known as a secret.
fn redact_holders(counters: &mut Value, config: &Config) {
    let redactor = client::redactor(config);
    for counter in counters.as_array_mut().into_iter().flatten() {
        if let Some(holder) = counter["holder"].as_str() {
            counter["holder"] = redactor.truncated_text(holder).into();
        }
    }
}

/// Adds the budget's `max` and `per` to a counter. Both are null if the budget has been removed from the policy.
fn add_limits(counter: &mut Value, policies: &Policies) {
    let policy = counter["upstream"].as_str().and_then(|name| policies.by_upstream.get(name));
    let budget = policy.and_then(|policy| policy.budgets.iter().find(|budget| counter["id"] == budget.limit.id));
    counter["max"] = json!(budget.map(|budget| budget.max));
    counter["per"] = json!(budget.map(|budget| humantime::format_duration(budget.limit.per).to_string()));
}
