//! `toolgate explain`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::caller::{CallerFlags, parse_name_value};
use crate::cli::output::{self, FAILURE, FormatFlag, NOTE, SUCCESS};
use crate::error::Error;
use crate::json::{self, ParsedObject};
use crate::offline::{self, ConfirmAnswer, GivenResult, OfflineCall, OfflineDecision, Project, Resolution};
use crate::policy::TargetKind;
use crate::text::quoted;

/// Show how each rule decides one call, and why
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  toolgate explain files read_text_file --role reader --args '{\"path\": \"/data/a.md\"}'"
)]
pub(crate) struct ExplainCommand {
    /// An upstream, or an endpoint
    upstream: String,
    /// The name of the tool as clients see it there, or TOOL#OPERATION
    name: String,
    /// NAME is a prompt
    #[arg(long)]
    prompt: bool,
    /// NAME is the URI of a resource
    #[arg(long, conflicts_with = "prompt")]
    resource: bool,
    /// The arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = offline::parse_arguments)]
    args: ParsedObject,
    /// The time of the call (RFC 3339)
    #[arg(long, value_name = "TIME", value_parser = chrono::DateTime::parse_from_rfc3339)]
    now: Option<chrono::DateTime<chrono::FixedOffset>>,
    /// The amount already spent from a budget; repeat for several
    #[arg(long, value_name = "ID=AMOUNT", value_parser = parse_amount)]
    spent: Vec<(String, f64)>,
    /// A label on the caller's earlier calls; repeat for several
    #[arg(long, value_name = "LABEL")]
    seen: Vec<String>,
    /// The value of a lookup, where null stands for an error of its tool; repeat for several
    #[arg(long = "lookup", value_name = "NAME=JSON", value_parser = parse_lookup)]
    lookups: Vec<(String, Value)>,
    /// The call is the retry of a write that was cut off at this time (RFC 3339), so `idempotency.verify` answers it
    #[arg(long, value_name = "TIME", value_parser = chrono::DateTime::parse_from_rfc3339)]
    write_started: Option<chrono::DateTime<chrono::FixedOffset>>,
    /// The person's answer, if the call needs a confirmation. `accept` also adds the argument that `with: flag` wants
    #[arg(long)]
    confirm: Option<ConfirmAnswer>,
    /// The approvers' decision, if the call needs an approval
    #[arg(long)]
    approve: Option<ConfirmAnswer>,
    /// A JSON file with the server's result, to print as the caller would get it
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    caller: CallerFlags,
}

impl ExplainCommand {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let project = Project::open(config)?;
        let is_endpoint = project.endpoint(&self.upstream)?.is_some();
        let kind = if self.prompt {
            TargetKind::Prompt
        } else if self.resource {
            TargetKind::Resource
        } else {
            TargetKind::Tool
        };
        let call = OfflineCall {
            caller: self.caller.into_spec().into_caller(&project.config).into(),
            kind,
            is_subscription: false,
            upstream: self.upstream,
            name: self.name,
            arguments: self.args,
            now: self.now.unwrap_or_else(|| chrono::Utc::now().fixed_offset()),
            spent: self.spent.into_iter().collect(),
            answer: self.confirm,
            approval: self.approve,
            given: offline::given_facts(self.seen, self.lookups, self.write_started),
        };
        let (call, policy) = match offline::resolve_call(&project, call)? {
            Resolution::Resolved(call, policy) => (call, policy),
            Resolution::Refused(decision) => return Ok(print_unresolved(&decision, self.format.json)?),
        };
        let call = call.with_named_operation(policy)?;
        offline::check_given(&project, policy, &call)?;
        let mut decision = offline::decide_call(&project, policy, &call);
        if let Some(path) = &self.result {
            offline::filter_result(&project, policy, &call, GivenResult::read(path)?, &mut decision);
        }
        let rules = offline::explain_rules(policy, &call, &decision);
        let limits = offline::explain_limits(policy, &call, &decision);
        let filters = offline::explain_filters(policy, &call, &decision);
        let labels = offline::explain_labels(policy, &call, &decision);
        if self.format.json {
            let mut explanation =
                json!({ "decision": decision, "rules": rules, "limits": limits, "filters": filters, "labels": labels });
            if is_endpoint {
                explanation["resolved"] = json!({ "upstream": call.upstream, "name": call.name });
            }
            return Ok(output::json(&explanation)?);
        }
        if is_endpoint {
            let target = format!("the {} {} of `{}`", kind.as_str(), quoted(&call.name), call.upstream);
            output::text(&format!("This resolves to {target}.\n"))?;
        }
        if rules.is_empty() {
            output::text("No rule names this tool, prompt or resource.")?;
        } else {
            output::table(&["rule", "kind", "result", "source", "why"], &rows(&rules))?;
        }
        print_further(&["lookup", "upstream", "tool", "arguments", "result", "why"], &decision.lookups)?;
        print_further(&["limit", "kind", "result", "source", "why"], &limits)?;
        print_further(&["filter", "result", "source", "why"], &filters)?;
        print_further(&["label", "result", "source", "why"], &labels)?;
        output::text("")?;
        if let Some(result) = &decision.result {
            output::json(result)?;
            output::text("")?;
        }
        for assumption in &decision.assumptions {
            output::line(NOTE, "assumed", &format!(": {assumption}"))?;
        }
        if let Some(name) = &decision.missing_lookup {
            output::line(NOTE, "help", &format!(": give the lookup's value with --lookup {name}=JSON"))?;
        }
        Ok(output::line(if decision.is_allowed() { SUCCESS } else { FAILURE }, &decision.to_string(), "")?)
    }
}

/// For a call that an endpoint refuses before any upstream's policy decides it.
fn print_unresolved(decision: &OfflineDecision, as_json: bool) -> std::io::Result<()> {
    if as_json {
        return output::json(
            &json!({ "decision": decision, "rules": [], "limits": [], "filters": [], "labels": [], "resolved": null }),
        );
    }
    output::line(FAILURE, &decision.to_string(), "")
}

/// Prints a table below the one before it, unless it would be empty.
fn print_further(columns: &[&str], items: &[impl serde::Serialize]) -> std::io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    output::text("")?;
    output::table(columns, &rows(items))
}

/// Unlike a claim, a value that is not valid JSON is refused. A condition would take it for a text, and fail.
fn parse_lookup(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=JSON")?;
    let value = json::parse_rounding(value.as_bytes())
        .map_err(|error| format!("the value is not JSON ({error}); a text needs double quotes"))?;
    Ok((name.to_owned(), value))
}

fn rows(items: &[impl serde::Serialize]) -> Vec<Value> {
    items.iter().map(|item| json!(item)).collect()
}

fn parse_amount(text: &str) -> Result<(String, f64), &'static str> {
    let (id, amount) = parse_name_value(text)?;
    Ok((id, amount.as_f64().ok_or("the amount must be a number")?))
}
