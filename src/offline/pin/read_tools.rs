//! Reads a real server's tools and its description of itself, for a lock file.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::json;

use crate::caller::Caller;
use crate::catalog::pins::LockFile;
use crate::catalog::{Catalog, Coverage, ServerDescription, Tool};
use crate::config::Config;
use crate::credentials::{LiveSecrets, Secrets};
use crate::error::Error;
use crate::json::RawObject;
use crate::mcp::{Method, Revision, capabilities};
use crate::policy::UpstreamAccess;
use crate::upstream::{ChildProcesses, ClientProfile, Failure, FailureKind, Upstream, UpstreamSession};
use crate::yaml::Problems;

const ENVIRONMENT_HINT: &str = "\nA command inherits only a few environment variables. If it needs another, such as one for \
    a proxy or a CA, give it with `init --env VARIABLE` or under the upstream's `env`.";

/// Asks in both protocol generations and as a client with every capability, because some servers
/// list more tools for one client than for another.
pub(crate) async fn read_tools(config: &Config, name: &str, caller: Caller) -> Result<LockFile, Error> {
    let mut problems = Problems::default();
    config.require_filled(&[&format!("/upstreams/{name}"), "/secrets"], &mut problems);
    let used: Vec<_> = config.upstreams[name].templates().flat_map(|template| template.secrets()).collect();
    let needed = |secret: &str| {
        used.iter().any(|used| *used == secret || config.secrets[*used].secrets().any(|nested| nested == secret))
    };
    let secrets = Secrets::load(config, needed, &mut problems);
    let secrets = Arc::new(problems.or_fail(Some(secrets))?);
    let children = ChildProcesses::default();
    let caller = Arc::new(caller);
    let upstream = Upstream::new(config, name, secrets.clone(), LiveSecrets::new(secrets.clone()), &children)?;

    let mut tools = IndexMap::<String, Arc<Tool>>::new();
    let mut server = ServerDescription::default();
    let mut failures = Vec::new();
    for revision in [Revision::LAST_HANDSHAKE, Revision::STATELESS] {
        let (mut info, catalog) = match read(&upstream, caller.clone(), revision).await {
            Ok(found) => found,
            Err(failure) => {
                failures.push(failure);
                continue;
            }
        };
        server.add(&info);
        if server.withhold_differences(&mut info, name) {
            tracing::warn!("MCP 2026-07-28 clients get other instructions or server info, which are not pinned");
        }
        for tool in catalog.iter() {
            let first = tools.entry(tool.name.clone()).or_insert(tool.clone());
            if first.pin(Coverage::Full) != tool.pin(Coverage::Full) {
                tracing::warn!(tool = tool.name, "MCP 2026-07-28 clients get another definition, which is not pinned");
            }
        }
    }
    children.stop().await;
    // Reading fails only if both generations failed. A generation mismatch is the less useful of two causes.
    failures.sort_by_key(|failure| failure.kind == FailureKind::GenerationMismatch);
    match failures.as_slice() {
        [failure, _] => {
            let cause = secrets.redactor(Some(&caller)).text(&failure.cause).into_owned();
            let help = if upstream.settings.command.is_some() { ENVIRONMENT_HINT } else { "" };
            Err(format!("cannot read the tools of `{name}`: {cause}{help}").into())
        }
        _ => Ok(LockFile::of(Some(server), tools.values().map(|tool| &tool.definition))),
    }
}

/// The result of `initialize` or `server/discover`, and the tools.
async fn read(upstream: &Upstream, caller: Arc<Caller>, revision: Revision) -> Result<(RawObject, Catalog), Failure> {
    let all_capabilities = json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {} });
    let offered = capabilities::of_client(Some(&all_capabilities), upstream.settings.client_features());
    let session = (!revision.is_stateless()).then(|| Arc::new(UpstreamSession::new()));
    let client = Arc::new(ClientProfile::new(revision, offered, None));
    #[expect(clippy::disallowed_methods, reason = "the operator runs this command, and no caller is served")]
    let access = UpstreamAccess::for_operator();
    let peer = upstream.peer(&access, caller.clone(), client.clone(), session.clone());
    let reading = async {
        let info = upstream.server_info(&peer).await?;
        let definitions = upstream.list(&peer, Method::ListTools, "tools").await?.items;
        Ok((info, Catalog::new(&upstream.name, &definitions)))
    };
    let found = reading.await;
    if let Some(session) = session {
        upstream.close(caller, client, session).await;
    }
    found
}
