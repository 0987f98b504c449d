//! `toolgate explain`.

use std::path::Path;

use serde_json::{Value, json};

use super::caller::{CallerFlags, pair};
use super::output::{
    BAD, Format, GOOD, {self},
};
use crate::error::Error;
use crate::json;
use crate::json::Object;
use crate::offline::{Answer, Kind, Trial, Workbench};

/// Show how each rule decides one call, and why
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  toolgate explain files read_text_file --role reader --args '{\"path\": \"/data/a.md\"}'"
)]
pub(crate) struct Explain {
    upstream: String,
    /// The tool
    name: String,
    /// NAME is a prompt
    #[arg(long)]
    prompt: bool,
    /// NAME is the URI of a resource
    #[arg(long, conflicts_with = "prompt")]
    resource: bool,
    /// The arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = object)]
    args: Object,
    /// The time of the call (RFC 3339)
    #[arg(long, value_name = "TIME", value_parser = chrono::DateTime::parse_from_rfc3339)]
    now: Option<chrono::DateTime<chrono::FixedOffset>>,
    /// What a budget has already counted; repeat for several
    #[arg(long, value_name = "ID=AMOUNT", value_parser = amount)]
    spent: Vec<(String, f64)>,
    /// What the person says, if asked
    #[arg(long)]
    confirm: Option<Answer>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    caller: CallerFlags,
}

impl Explain {
    pub(crate) fn run(self, config: &Path) -> Result<(), Error> {
        let workbench = Workbench::open(config)?;
        let policy = workbench.policy(&self.upstream)?;
        let trial = Trial {
            caller: self.caller.person().into_caller(&workbench.config),
            kind: [(self.prompt, Kind::Prompt), (self.resource, Kind::Resource)]
                .into_iter()
                .find(|it| it.0)
                .map_or(Kind::Tool, |it| it.1),
            upstream: self.upstream,
            name: self.name,
            arguments: self.args,
            now: self.now.unwrap_or_else(|| chrono::Utc::now().fixed_offset()),
            spent: self.spent.into_iter().collect(),
            answer: self.confirm,
        };
        let decision = workbench.decide(policy, &trial);
        let rules = trial.findings(policy, &decision);
        if self.format.json {
            return Ok(output::json(&json!({ "decision": decision, "rules": rules }))?);
        }
        match rules.is_empty() {
            true => output::text("No rule names it.")?,
            false => output::table(&["rule", "kind", "result", "source", "why"], &rules)?,
        }
        output::text("")?;
        Ok(output::line(if decision.outcome == "allow" { GOOD } else { BAD }, &decision.to_string(), "")?)
    }
}

fn object(text: &str) -> Result<Object, String> {
    match json::parse(text.as_bytes()).map_err(|error| error.to_string())? {
        Value::Object(object) => Ok(object),
        _ => Err("it must be a JSON object".to_owned()),
    }
}

fn amount(text: &str) -> Result<(String, f64), &'static str> {
    pair(text).and_then(|(id, amount)| Ok((id, amount.as_f64().ok_or("the amount must be a number")?)))
}
