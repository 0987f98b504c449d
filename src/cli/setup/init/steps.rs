//! The steps that `init` takes for each server, whether the command line or a client's file describes it.

use crate::catalog::pins::LockFile;
use crate::error::Error;
use crate::offline::{self, CallerSpec, Reading, RegisteredApp, Scaffold};
use crate::redact::MASK;
use crate::text::quoted;

/// How to log in to a server that has its own login.
#[derive(Clone)]
pub(super) struct Login {
    pub app: RegisteredApp,
    /// The port that the browser comes back to, or 0 for any.
    pub port: u16,
}

impl Login {
    /// A registered app shows that the server has a login. Returns the new console key, if there is one.
    pub(super) fn add_registered_app(&self, scaffold: &mut Scaffold) -> Result<Option<String>, Error> {
        if self.app.client_id.is_some() { scaffold.add_login(&self.app) } else { Ok(None) }
    }

    /// Reads the server, and logs in if it demands that. Also returns the new console key, if there is one.
    pub(super) async fn read_server(
        &self,
        scaffold: &mut Scaffold,
        caller: CallerSpec,
    ) -> Result<(Reading, Option<String>), Error> {
        let console_key = self.add_registered_app(scaffold)?;
        match read_server(scaffold, caller.clone(), self.port).await {
            Err(_) if scaffold.needs_login().await => {
                let console_key = scaffold.add_login(&self.app)?;
                Ok((read_server(scaffold, caller, self.port).await?, console_key))
            }
            reading => Ok((reading?, console_key)),
        }
    }
}

pub(super) async fn read_server(scaffold: &Scaffold, caller: CallerSpec, login_port: u16) -> Result<Reading, Error> {
    let config = &scaffold.config;
    std::fs::create_dir_all(config.path("."))?;
    offline::read_tools(config, &scaffold.name, caller.into_caller(config), login_port).await
}

/// Adds to the config what reading the server has shown, and returns the notes for the operator.
pub(super) fn apply_reading(scaffold: &mut Scaffold, reading: &Reading) -> Result<Vec<String>, String> {
    let lock = &reading.lock;
    refuse_redacted_names(scaffold, lock)?;
    let mut notes = Vec::new();
    if lock.to_text().contains(MASK) {
        notes.push(format!("the server's definitions hold the value of a secret, which clients will see as {MASK}"));
    }
    for (tool, _) in lock.definitions() {
        let left_out = |why| format!("the policy leaves out the tool {}, because its name {why}", quoted(tool));
        notes.extend(offline::why_unnameable(tool).map(left_out));
    }
    notes.extend(scaffold.notes_on_operations(lock));
    if let Some(revision) = reading.older_revision {
        let setting = format!("`revision: {}`", revision.as_str());
        let outcome = if scaffold.set_revision(revision) { "the upstream has" } else { "give the upstream" };
        notes.push(format!("the server does not speak MCP 2026-07-28, so {outcome} {setting}"));
    }
    Ok(notes)
}

/// A tool or an argument whose name is redacted cannot be used, because the server does not know it by that name.
fn refuse_redacted_names(scaffold: &Scaffold, lock: &LockFile) -> Result<(), String> {
    let Some(what) = lock.redacted_names().into_iter().next() else { return Ok(()) };
    let config = &scaffold.config;
    let used = config.upstreams[&scaffold.name].templates().flat_map(|template| template.secrets());
    let sources: Vec<_> = used.map(|secret| config.secrets[secret].env.as_deref().unwrap_or(secret)).collect();
    Err(format!(
        "the name of {what} holds the value of a secret (one of: {}), so it could never be used\n\
         Nothing was written for it. Give the credential a value that is not an ordinary word. If it is no credential, write \
         the upstream into the config with `${{env.VARIABLE}}` in place of the secret, and run `toolgate init {}`.",
        sources.join(", "),
        scaffold.name
    ))
}

pub(super) fn variable_names(scaffold: &Scaffold, is_secret: bool) -> Vec<&str> {
    let variables = scaffold.variables.iter().filter(|variable| variable.is_secret == is_secret);
    variables.map(|variable| variable.name.as_str()).collect()
}

/// It is empty unless the server has its own login.
pub(super) fn how_to_log_in(scaffold: &Scaffold, console_key: Option<&str>) -> String {
    if scaffold.config.upstreams[&scaffold.name].login.is_none() {
        return String::new();
    }
    let page = format!("{}/console/connect/{}", gateway_url(scaffold), scaffold.name);
    let text = format!("\n\nThe login just now was not kept. Once the gateway runs, connect an account at {page}");
    match console_key {
        Some(key) => format!(
            "{text}\nSign in there with this key, which is shown only now. Do not give it to the agent:\n  {key}"
        ),
        None => text,
    }
}

pub(super) fn gateway_url(scaffold: &Scaffold) -> String {
    let config = &scaffold.config;
    let base = config.public_url.clone().or(config.listen_address().ok().map(|address| format!("http://{address}")));
    base.unwrap_or_default().trim_end_matches('/').to_owned()
}
