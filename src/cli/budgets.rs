//! `toolgate budgets`.

use std::path::Path;

use serde_json::{Value, json};

use super::order;
use super::output::{
    Format, GOOD, {self},
};
use crate::admin::{AdminCommand, Counters};
use crate::error::Error;
use crate::policy::Policies;
use crate::yaml::Problems;

#[derive(clap::Subcommand)]
pub(crate) enum Budgets {
    /// Show what has been spent
    Show {
        /// Only this upstream's budgets
        upstream: Option<String>,
        /// Only the budget with this id
        id: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Set a budget's counter back to zero
    #[command(after_help = "Example:\n  toolgate budgets reset orders refund-total --holder alice")]
    Reset {
        upstream: String,
        /// The budget's id in the policy
        id: String,
        /// Whose counter, as `show` prints its holder or its key
        #[arg(long, required_unless_present = "all")]
        holder: Option<String>,
        /// Every holder's
        #[arg(long, conflicts_with = "holder")]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
}

impl Budgets {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let config = order::config(config)?;
        match self {
            Self::Show { upstream, id, format } => {
                let mut counters =
                    order::give(&config, AdminCommand::Budgets(Counters { upstream, id, holder: None })).await?;
                let policies = Policies::load(&config, &mut Problems::default());
                counters.as_array_mut().into_iter().flatten().for_each(|counter| add_bounds(counter, &policies));
                match counters.as_array().filter(|_| !format.json) {
                    Some(rows) => output::table(&["upstream", "id", "holder", "spent", "max", "per", "key"], rows)?,
                    None => output::json(&counters)?,
                }
            }
            Self::Reset { upstream, id, holder, format, .. } => {
                let counters = Counters { upstream: Some(upstream), id: Some(id), holder };
                let reset = order::give(&config, AdminCommand::Reset(counters)).await?;
                match reset.as_array().map_or(0, Vec::len) {
                    0 => return Err("no counter matches; `toolgate budgets show` lists them".to_owned().into()),
                    _ if format.json => output::json(&reset)?,
                    count => output::line(GOOD, "Reset ", &output::count(count, "counter"))?,
                }
            }
        }
        Ok(())
    }
}

/// A counter outlives its budget's removal from the policy, and then has none.
fn add_bounds(counter: &mut Value, policies: &Policies) {
    let policy = counter["upstream"].as_str().and_then(|name| policies.by_upstream.get(name));
    let budget = policy.and_then(|policy| policy.budgets.iter().find(|budget| counter["id"] == budget.limit.id));
    counter["max"] = json!(budget.map(|budget| budget.max));
    counter["per"] = json!(budget.map(|budget| humantime::format_duration(budget.limit.per).to_string()));
}
