//! Gives a new upstream a `login`, and the config a console in which the agent's owner can connect an account.

use serde_json::json;

use super::config::Scaffold;
use crate::auth::GeneratedApiKey;
use crate::config::login::UpstreamLogin;
use crate::error::Error;
use crate::login::Provider;
use crate::yaml::splice::{append, flow, scalar};

/// An app that the operator has registered at the provider.
#[derive(Clone)]
pub(crate) struct RegisteredApp {
    pub client_id: Option<String>,
    /// The variable that holds its secret.
    pub secret_env: Option<String>,
}

impl Scaffold {
    /// Whether the upstream has no credential, and its server answers with the way to log in.
    pub(crate) async fn needs_login(&self) -> bool {
        let upstream = &self.config.upstreams[&self.name];
        let has_token = upstream.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        if upstream.login.is_some() || upstream.socket.is_some() || upstream.command.is_some() || has_token {
            return false;
        }
        match Provider::new(&self.config, upstream, UpstreamLogin::default()) {
            Ok(provider) => provider.demands_login().await,
            Err(_) => false,
        }
    }

    /// Returns the new console key. It has the identity of the agent's API key, and there is none without that, or if
    /// an earlier run has made both.
    pub(crate) fn add_login(&mut self, app: &RegisteredApp) -> Result<Option<String>, Error> {
        let name = &self.name;
        let mut text = self.config.source().text().to_owned();
        let mut settings = Vec::from_iter(app.client_id.as_ref().map(|id| format!("client_id: {}", flow(&json!(id)))));
        if let Some(variable) = &app.secret_env {
            let secret = format!("{name}_client_secret");
            text = append(&text, &["secrets"], &format!("{}: {}", scalar(&secret), flow(&json!({ "env": variable }))));
            settings.push(format!("client_secret: {}", scalar(&format!("${{secrets.{secret}}}"))));
        }
        let settings = if settings.is_empty() { "{}".to_owned() } else { format!("{{ {} }}", settings.join(", ")) };
        text =
            append(&text, &["upstreams", name], &format!("login: {settings} # each person connects their own account"));

        let console_keys = self.config.source().value()["console"]["api_keys"].as_array();
        let can_sign_in = |subject: &str| console_keys.into_iter().flatten().any(|key| key["subject"] == subject);
        let subject = self.subject.as_deref().filter(|subject| self.key.is_some() || !can_sign_in(subject));
        let console_key = subject.map(|subject| GeneratedApiKey::for_console(subject, &[], &[]));
        match &console_key {
            Some(key) => text = append(&text, &["console", "api_keys"], &format!("- {}", flow(&key.entry))),
            None if self.config.console.is_none() => {
                return Err(format!(
                    "`{name}` has its own login, and people connect their accounts in the console\n\
                     Add a `console` with a `login` to the config, or run this again with `--api-key`."
                )
                .into());
            }
            None => {}
        }
        let damaged = || "cannot add `login` to the config: write `upstreams` and `console` as blocks".to_owned();
        self.config = self.extended(text).ok_or_else(damaged)??;
        Ok(console_key.map(|key| key.key))
    }
}
