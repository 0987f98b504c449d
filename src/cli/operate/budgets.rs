//! `toolgate budgets`.

use std::path::Path;

use serde_json::{Value, json};

use super::client;
use crate::admin::{AdminCommand, BudgetFilter};
use crate::cli::output::{self, FormatFlag, SUCCESS};
use crate::error::Error;
use crate::names::UpstreamName;
use crate::policy::Policies;
use crate::redact::Redactor;
use crate::yaml::Problems;

#[derive(clap::Subcommand)]
pub(crate) enum BudgetsCommand {
    /// Show what has been spent
    Show {
        /// Only this upstream's budgets, with those that it shares
        upstream: Option<String>,
        /// Only the budget with this id
        id: Option<String>,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Set a budget's counter back to zero
    #[command(after_help = "Example:\n  toolgate budgets reset orders refund-total --holder alice")]
    Reset {
        /// An upstream that has the budget, or the file:PATH that `show` prints for a shared one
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
        if let Self::Show { upstream: Some(name), .. } | Self::Reset { upstream: name, .. } = &self
            && config.endpoints.contains_key(name)
        {
            return Err(
                format!("`{name}` is an endpoint, and budgets belong to upstreams; name one of its members").into()
            );
        }
        let redactor = client::redactor(&config);
        let policies = Policies::load(&config, &mut Problems::default());
        let shared_by = |upstream: &String| policies.by_upstream.get(upstream).map(|policy| policy.shared_budgets());
        match self {
            Self::Show { upstream, id, format } => {
                let shared = upstream.as_ref().and_then(shared_by).unwrap_or_default();
                let filter = BudgetFilter { upstream, id, holder: None, shared };
                let counters = client::list(&config, AdminCommand::Budgets(filter)).await?;
                let rows = counters.iter().map(|row| Ok(with_limits(redact_holder(row?, &redactor), &policies)));
                if format.json {
                    output::json_array(rows)?;
                } else {
                    output::long_table(&["upstream", "id", "holder", "spent", "max", "per", "key"], rows)?;
                }
            }
            Self::Reset { upstream, id, holder, format, .. } => {
                let shared = shared_by(&upstream).unwrap_or_default();
                let is_shared = shared.iter().any(|(_, shared_id)| *shared_id == id);
                let filter = BudgetFilter { upstream: Some(upstream), id: Some(id), holder, shared };
                let reset = client::list(&config, AdminCommand::Reset(filter)).await?;
                let count = reset.count();
                if count == 0 {
                    return Err("no counter matches; `toolgate budgets show` lists them".to_owned().into());
                }
                if format.json {
                    output::json_array(reset.iter().map(|row| Ok(redact_holder(row?, &redactor))))?;
                } else {
                    let reach = if is_shared { ", for all the upstreams that share the budget" } else { "" };
                    output::line(SUCCESS, "Reset ", &(output::count(count, "counter") + reach))?;
                }
            }
        }
        Ok(())
    }
}

/// A holder is redacted before it is stored, but it may have been stored before its value was known as a secret.
fn redact_holder(mut counter: Value, redactor: &Redactor) -> Value {
    if let Some(holder) = counter["holder"].as_str() {
        counter["holder"] = redactor.truncated_text(holder).into();
    }
    counter
}

/// Adds the budget's `max` and `per` to a counter. Both are null if the budget has been removed from the policy.
/// A counter that upstreams share also gets their names.
fn with_limits(mut counter: Value, policies: &Policies) -> Value {
    let [owner, id] = ["upstream", "id"].map(|member| counter[member].as_str().unwrap_or_default());
    let mut by_upstream = policies.by_upstream.iter();
    let budget = by_upstream.find_map(|(name, policy)| policy.budget_charging(&UpstreamName::new(name), owner, id));
    counter["max"] = json!(budget.map(|budget| budget.max));
    counter["per"] = json!(budget.map(|budget| humantime::format_duration(budget.limit.per).to_string()));
    if let Some(shared) = budget.and_then(|budget| budget.limit.shared.as_ref()) {
        counter["shared_by"] = json!(shared.upstreams);
    }
    counter
}
