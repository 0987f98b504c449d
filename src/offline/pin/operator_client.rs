//! Connects to an upstream for the operator, as one kind of client at a time.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use tracing::subscriber::NoSubscriber;

use super::loopback_login::OperatorLogin;
use crate::caller::Caller;
use crate::config::Config;
use crate::credentials::{LiveSecrets, Secrets};
use crate::error::Error;
use crate::json::RawObject;
use crate::login::{LoginTokens, Provider};
use crate::mcp::{Method, Revision, capabilities};
use crate::policy::UpstreamAccess;
use crate::upstream::{ChildProcesses, ClientProfile, Credentials, Failure, FailureKind, Upstream, UpstreamSession};
use crate::yaml::{Problem, Problems};

const SANDBOX_HINT: &str = "\nIt runs in a sandbox. If its own lines above say that something was denied, grant that under \
    `sandbox`, or give `init` --read, --write or --network. Variables reach it only through `env` or --env.";
const ENVIRONMENT_HINT: &str = "\nA command inherits only a few environment variables. If it needs another, such as one for \
    a proxy or a CA, add it to the upstream's `env`. For a new upstream, give `init --env VARIABLE`. With `init --from`, \
    add it to the server's `env` in the imported file, as in \"SSL_CERT_FILE\": \"/etc/ssl/ca.pem\".";
const CALLER_HINT: &str =
    "\nThe upstream's settings depend on the caller. Describe one with `--claim NAME=VALUE` or `--subject NAME`.";

pub(super) struct OperatorClient<'a> {
    config: &'a Config,
    name: &'a str,
    caller: Arc<Caller>,
    secrets: Arc<Secrets>,
    login: Option<OperatorLogin>,
}

/// What a server shows one kind of client.
pub(super) struct Shown {
    /// The result of `initialize` or `server/discover`.
    pub info: RawObject,
    pub tools: Vec<Bytes>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Logs {
    Printed,
    /// Nothing is logged, not even what the process prints. This holds for one thread, so the runtime must have only one.
    Silenced,
}

impl<'a> OperatorClient<'a> {
    /// Reads the secrets that the upstream needs, and no others. If the server has a login, this waits for the operator
    /// to come back from it to `login_port`.
    pub(super) async fn new(config: &'a Config, name: &'a str, caller: Caller, login_port: u16) -> Result<Self, Error> {
        let settings = &config.upstreams[name];
        let mut problems = Problems::default();
        config.require_filled(&[&format!("/upstreams/{name}"), "/secrets"], &mut problems);
        if let Some(folder) = settings.cwd.as_ref().map(|cwd| config.path(cwd)).filter(|folder| !folder.is_dir()) {
            let at = config.at("/upstreams").key(name).key("cwd");
            problems.push(at.error(format!("the folder {} does not exist", folder.display())));
        }
        let client_secret = settings.login.iter().flat_map(|login| &login.client_secret);
        let used: Vec<_> = settings.templates().chain(client_secret).flat_map(|template| template.secrets()).collect();
        let needed = |secret: &str| {
            used.iter().any(|used| *used == secret || config.secrets[*used].secrets().any(|nested| nested == secret))
        };
        let secrets = Secrets::load(config, needed, &mut problems);
        let secrets = Arc::new(problems.or_fail(Some(secrets))?);
        let login = match Provider::of(config, settings)? {
            Some(provider) => Some(OperatorLogin::start(name, provider, &secrets, login_port).await?),
            None => None,
        };
        Ok(Self { config, name, caller: Arc::new(caller), secrets, login })
    }

    pub(super) async fn log_out(self) {
        let has_own_client = self.config.upstreams[self.name].login.as_ref().is_some_and(|it| it.client_id.is_none());
        if let Some(login) = self.login {
            login.end(&self.secrets, has_own_client).await;
        }
    }

    /// Asks as a client of `revision` that has all the client features which the upstream may use. Each visit has its
    /// own process, which has ended when this returns. The outer error is a mistake in the config.
    pub(super) async fn visit(
        &self,
        revision: Revision,
        elicitation: Value,
        logs: Logs,
    ) -> Result<Result<Shown, Failure>, Problem> {
        // This holds for one thread, which is all that the command's runtime has.
        let _silence = (logs == Logs::Silenced).then(|| tracing::subscriber::set_default(NoSubscriber::default()));
        let children = ChildProcesses::default();
        let credentials = Credentials {
            secrets: self.secrets.clone(),
            live_secrets: LiveSecrets::new(self.secrets.clone()),
            login: self.login.as_ref().map(|login| LoginTokens::Fixed(Arc::new(login.tokens.access.as_str().into()))),
        };
        let upstream = Upstream::new(self.config, self.name, credentials, &children)?;
        let shown = self.read(&upstream, revision, elicitation).await;
        children.stop().await;
        Ok(shown)
    }

    /// The failure's cause, without secrets.
    pub(super) fn cause(&self, failure: &Failure) -> String {
        self.secrets.redactor(Some(&self.caller)).text(&failure.cause).into_owned()
    }

    /// The error of a command that could not read the server at all.
    pub(super) fn error(&self, failure: &Failure) -> Error {
        let hint = match failure.kind {
            FailureKind::NoCredential => CALLER_HINT,
            FailureKind::CredentialUnavailable | FailureKind::NoConnection => "",
            _ if self.config.upstreams[self.name].sandbox.is_some() => SANDBOX_HINT,
            _ if self.config.upstreams[self.name].command.is_some() => ENVIRONMENT_HINT,
            _ => "",
        };
        format!("cannot read the tools of `{}`: {}{hint}", self.name, self.cause(failure)).into()
    }

    async fn read(&self, upstream: &Upstream, revision: Revision, elicitation: Value) -> Result<Shown, Failure> {
        let all_capabilities = json!({ "elicitation": elicitation, "sampling": {}, "roots": {} });
        let offered = capabilities::of_client(Some(&all_capabilities), upstream.settings.client_features());
        let session = (!revision.is_stateless()).then(|| Arc::new(UpstreamSession::new()));
        let client = Arc::new(ClientProfile::new(revision, offered, None));
        #[expect(clippy::disallowed_methods, reason = "the operator runs this command, and no caller is served")]
        let access = UpstreamAccess::for_operator();
        let peer = upstream.peer(&access, self.caller.clone(), client.clone(), session.clone()).without_translation();
        let reading = async {
            let info = upstream.server_info(&peer).await?;
            Ok(Shown { info, tools: upstream.list(&peer, Method::ListTools, "tools").await?.items })
        };
        let shown = reading.await;
        if let Some(session) = session {
            upstream.close(self.caller.clone(), client, session).await;
        }
        shown
    }
}
