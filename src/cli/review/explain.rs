//! `toolgate explain`.

use std::path::Path;

use serde_json::{Value, json};

use super::caller::{CallerFlags, parse_name_value};
use crate::cli::output::{self, FAILURE, FormatFlag, NOTE, SUCCESS};
use crate::error::Error;
use crate::json;
use crate::json::ParsedObject;
use crate::offline::{self, ConfirmAnswer, OfflineCall, Project};
use crate::policy::TargetKind;

/// Show how each rule decides one call, and why
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  toolgate explain files read_text_file --role reader --args '{\"path\": \"/data/a.md\"}'"
)]
pub(crate) struct ExplainCommand {
    upstream: String,
    /// The name of the tool
    name: String,
    /// NAME is a prompt
    #[arg(long)]
    prompt: bool,
    /// NAME is the URI of a resource
    #[arg(long, conflicts_with = "prompt")]
    resource: bool,
    /// The arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_object)]
    args: ParsedObject,
    /// The time of the call (RFC 3339)
    #[arg(long, value_name = "TIME", value_parser = chrono::DateTime::parse_from_rfc3339)]
    now: Option<chrono::DateTime<chrono::FixedOffset>>,
    /// The amount already spent from a budget; repeat for several
    #[arg(long, value_name = "ID=AMOUNT", value_parser = parse_amount)]
    spent: Vec<(String, f64)>,
    /// The person's answer, if the call needs a confirmation. `accept` also adds the argument that `with: flag` wants
    #[arg(long)]
    confirm: Option<ConfirmAnswer>,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    caller: CallerFlags,
}

impl ExplainCommand {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let project = Project::open(config)?;
        let policy = project.policy(&self.upstream)?;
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
        };
        let decision = offline::decide_call(&project, policy, &call);
        let rules = offline::explain_rules(policy, &call, &decision);
        let limits = offline::explain_limits(policy, &call, &decision);
        if self.format.json {
            return Ok(output::json(&json!({ "decision": decision, "rules": rules, "limits": limits }))?);
        }
        if rules.is_empty() {
            output::text("No rule names this tool, prompt or resource.")?;
        } else {
            output::table(&["rule", "kind", "result", "source", "why"], &rows(&rules))?;
        }
        if !limits.is_empty() {
            output::text("")?;
            output::table(&["limit", "kind", "result", "source", "why"], &rows(&limits))?;
        }
        output::text("")?;
        for assumption in &decision.assumptions {
            output::line(NOTE, "assumed", &format!(": {assumption}"))?;
        }
        Ok(output::line(if decision.is_allowed() { SUCCESS } else { FAILURE }, &decision.to_string(), "")?)
    }
}

fn rows(items: &[impl serde::Serialize]) -> Vec<Value> {
    items.iter().map(|item| json!(item)).collect()
}

/// The text is kept, because the gateway refuses a number with more digits than the parsed value holds.
fn parse_object(text: &str) -> Result<ParsedObject, String> {
    match json::parse(text.as_bytes()).map_err(|error| error.to_string())? {
        Value::Object(object) => Ok(ParsedObject::new(object, text.trim().to_owned().into())),
        _ => Err("it must be a JSON object".to_owned()),
    }
}

fn parse_amount(text: &str) -> Result<(String, f64), &'static str> {
    let (id, amount) = parse_name_value(text)?;
    Ok((id, amount.as_f64().ok_or("the amount must be a number")?))
}
