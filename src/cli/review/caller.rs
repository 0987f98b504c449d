//! Flags that describe a caller.

use serde_json::Value;

use crate::json;
use crate::offline::CallerSpec;

#[derive(clap::Args)]
#[command(next_help_heading = "Caller")]
pub(crate) struct CallerFlags {
    /// The caller's subject
    #[arg(long)]
    subject: Option<String>,
    /// The caller's issuer, as policies name it [default: the config's first]
    #[arg(long)]
    issuer: Option<String>,
    /// A role; repeat for several
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<String>,
    /// A scope; repeat for several
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// A claim; its value is read as JSON if it is valid JSON, and otherwise as text; repeat for several
    #[arg(long = "claim", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    claims: Vec<(String, Value)>,
}

impl CallerFlags {
    pub(crate) fn are_given(&self) -> bool {
        self.subject.is_some()
            || self.issuer.is_some()
            || !self.roles.is_empty()
            || !self.scopes.is_empty()
            || !self.claims.is_empty()
    }

    pub(crate) fn into_spec(self) -> CallerSpec {
        let Self { subject, issuer, roles, scopes, claims } = self;
        CallerSpec { issuer, subject, roles, scopes, claims: claims.into_iter().collect() }
    }
}

pub(crate) fn parse_name_value(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE")?;
    Ok((name.to_owned(), json::parse(value.as_bytes()).unwrap_or_else(|_| value.into())))
}
