//! `toolgate api-key`.

use serde_json::json;

use crate::auth::GeneratedApiKey;
use crate::cli::output::{self, FormatFlag};
use crate::error::Error;
use crate::yaml::splice::flow;

/// Make an API key, and print the config entry that holds its hash
#[derive(clap::Args)]
#[command(after_help = "Example:\n  toolgate api-key nightly-report --role reporting --expires 2030-01-01T00:00:00Z")]
pub(crate) struct ApiKeyCommand {
    /// The subject that the key authenticates
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    subject: String,
    /// A role of the caller; repeat for several
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<String>,
    /// A scope of the caller; repeat for several
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// When the key stops working (RFC 3339)
    #[arg(long, value_name = "TIME", value_parser = chrono::DateTime::parse_from_rfc3339)]
    expires: Option<chrono::DateTime<chrono::FixedOffset>>,
    /// Make a key for the console and its API, which opens no MCP endpoint
    #[arg(long)]
    console: bool,
    /// The issuer whose subject the console key stands for, as policies name it [default: api-key]
    #[arg(long, requires = "console")]
    issuer: Option<String>,
    #[command(flatten)]
    format: FormatFlag,
}

impl ApiKeyCommand {
    pub(crate) fn run(self) -> Result<(), Error> {
        let generate = if self.console { GeneratedApiKey::for_console } else { GeneratedApiKey::new };
        let GeneratedApiKey { key, mut entry } = generate(&self.subject, &self.roles, &self.scopes);
        if let Some(issuer) = self.issuer {
            entry["issuer"] = json!(issuer);
        }
        if let Some(expires) = self.expires {
            entry["expires"] = json!(expires.to_rfc3339());
        }
        if self.format.json {
            return Ok(output::json(&json!({ "key": key, "entry": entry }))?);
        }
        let entry = flow(&entry);
        let (usage, section) = if self.console {
            ("Sign in to the console with it, or send it to the API as a bearer token", "console")
        } else {
            ("Clients send it as a bearer token", "auth")
        };
        Ok(output::text(&format!(
            "The key, which is shown only now. {usage}:\n\n  {key}\n\n\
             Add this under `{section}.api_keys` in the config:\n\n  - {entry}"
        ))?)
    }
}
