//! `toolgate approvals`. It goes through the console's API and not to the store, so that a key proves who decides.

mod api;
mod print;

use std::path::Path;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use self::api::{Address, ConsoleApi};
use crate::cli::output;
use crate::error::Error;
use crate::gateway::approvals::{ApprovalAction, ApprovalState};

const TIMEOUT: Duration = Duration::from_secs(60);

/// List and decide approval requests, with the console key in TOOLGATE_CONSOLE_KEY
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  toolgate approvals list --url https://mcp.example.com
  toolgate approvals show ID
  toolgate approvals deny ID --note 'The order was refunded last week.'")]
pub(crate) struct ApprovalsCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    address: Address,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the requests that you may decide or have asked for, newest first
    List {
        /// Only those in this state
        #[arg(long, default_value = "pending")]
        state: ApprovalState,
        /// Those in every state
        #[arg(long, conflicts_with = "state")]
        all: bool,
    },
    /// Show a request with all its arguments
    Show(Request),
    /// Approve a request. The call runs when its agent next sends it
    Approve(Decision),
    /// Deny a request. The agent is told the note
    Deny(Decision),
    /// Take back a request that is pending, or approved and unused
    Revoke(Decision),
}

#[derive(clap::Args)]
struct Request {
    /// The request's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
}

#[derive(clap::Args)]
struct Decision {
    #[command(flatten)]
    request: Request,
    /// The reason, for the audit log and the request's page
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl ApprovalsCommand {
    pub(crate) async fn run(self, config: &Path) -> Result<(), Error> {
        let mut api = ConsoleApi::new(self.address, config)?;
        let answer = tokio::time::timeout(TIMEOUT, self.action.send(&mut api)).await.map_err(|_| {
            let seconds = TIMEOUT.as_secs();
            format!("the gateway has not answered in {seconds} s; if this was a decision, it may have taken effect")
        })??;
        Ok(match self.action {
            _ if self.json => output::json(&answer),
            Action::List { .. } => print::list(&answer),
            Action::Show(_) => print::request(&answer),
            Action::Approve(_) | Action::Deny(_) | Action::Revoke(_) => print::outcome(&answer),
        }?)
    }
}

impl Action {
    async fn send(&self, api: &mut ConsoleApi) -> Result<Value, String> {
        let (action, Decision { request, note }) = match self {
            Self::List { state, all } => return list(api, Some(*state).filter(|_| !all)).await,
            Self::Show(request) => return request.send(api, "", None).await,
            Self::Approve(decision) => (ApprovalAction::Approve, decision),
            Self::Deny(decision) => (ApprovalAction::Deny, decision),
            Self::Revoke(decision) => (ApprovalAction::Revoke, decision),
        };
        request.send(api, &format!("/{}", action.as_str()), Some(json!({ "note": note }))).await
    }
}

impl Request {
    /// `route` is what follows the id in the path.
    async fn send(&self, api: &mut ConsoleApi, route: &str, body: Option<Value>) -> Result<Value, String> {
        let id = self.id.trim();
        let answer = api.send(&format!("/approvals/{}{route}", encoded(id)), body).await?;
        if answer["id"] == id { Ok(answer) } else { Err("the answer is not the request with this id".to_owned()) }
    }
}

/// Reads every page.
async fn list(api: &mut ConsoleApi, state: Option<ApprovalState>) -> Result<Value, String> {
    let state = state.map_or("", ApprovalState::as_str);
    let (mut requests, mut after) = (Vec::new(), String::new());
    loop {
        let mut page = api.send(&format!("/approvals?state={state}&after={after}"), None).await?;
        requests.append(page["approvals"].as_array_mut().ok_or("the answer is not a list of requests")?);
        match page["next"].as_str() {
            Some(next) => after = encoded(next),
            None => return Ok(requests.into()),
        }
    }
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
