//! Reads a real server's tools and its description of itself, for a lock file.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::json;

use super::operator_client::{Logs, OperatorClient, Shown};
use crate::caller::Caller;
use crate::catalog::pins::LockFile;
use crate::catalog::{Catalog, Coverage, ServerDescription, Tool};
use crate::config::Config;
use crate::error::Error;
use crate::mcp::Revision;
use crate::mcp::capabilities::ClientFeature;
use crate::upstream::FailureKind;

/// The first revision in which a client can name its modes of elicitation.
const FIRST_WITH_ELICITATION_MODES: Revision = Revision::V2025_11_25;

pub(crate) struct Reading {
    pub lock: LockFile,
    /// The revision that the server chose in its handshake, if it also refused `server/discover`.
    pub older_revision: Option<Revision>,
}

/// All that the server has shown so far. Where two kinds of client are shown different things, the first counts.
#[derive(Default)]
struct Collected {
    server: ServerDescription,
    tools: IndexMap<String, Arc<Tool>>,
    has_other_server_info: bool,
    /// The tools that a later client was shown with another definition.
    differing_tools: BTreeSet<String>,
}

/// `login_port` is where the operator's browser comes back to if the server has a login, or 0 for any port.
pub(crate) async fn read_tools(config: &Config, name: &str, caller: Caller, login_port: u16) -> Result<Reading, Error> {
    let client = OperatorClient::new(config, name, caller, login_port).await?;
    let reading = read_with(&client, config, name).await;
    client.log_out().await;
    reading
}

/// Asks as several kinds of client, because some servers list more tools for one than for another.
///
/// In each protocol generation, the first client offers an empty `elicitation`, which means forms in every revision.
/// Older Java servers refuse a client that names a mode, so a second client names the modes only once the server has
/// agreed on a revision that has them.
async fn read_with(client: &OperatorClient<'_>, config: &Config, name: &str) -> Result<Reading, Error> {
    let settings = &config.upstreams[name];
    let may_elicit = settings.client_features().contains(&ClientFeature::Elicitation);
    let may_be_stateless = settings.revision().is_none_or(|newest| newest.is_stateless());
    let offers = [Revision::LAST_HANDSHAKE].into_iter().chain(may_be_stateless.then_some(Revision::STATELESS));

    let mut collected = Collected::default();
    let mut agreed = None;
    let mut failures = Vec::new();
    for offer in offers {
        // Once the server is known to work, its complaints about `server/discover` are of no use to the operator.
        let logs = if agreed.is_some() { Logs::Silenced } else { Logs::Printed };
        let shown = match client.visit(offer, json!({}), logs).await? {
            Ok(shown) => shown,
            Err(failure) => {
                failures.push(failure);
                continue;
            }
        };
        let revision = shown.info.text("protocolVersion").and_then(|name| Revision::parse(&name)).unwrap_or(offer);
        agreed = Some(revision);
        if may_elicit && revision >= FIRST_WITH_ELICITATION_MODES {
            match client.visit(offer, json!({ "form": {}, "url": {} }), Logs::Silenced).await? {
                // What the most capable client is shown is pinned, so it is added first.
                Ok(shown_with_modes) => collected.add(name, shown_with_modes),
                Err(failure) => tracing::warn!(
                    cause = client.cause(&failure),
                    "the server could not be read by a client that names its modes of elicitation"
                ),
            }
        }
        collected.add(name, shown);
    }

    // A generation mismatch is the less useful of two causes.
    failures.sort_by_key(|failure| failure.kind == FailureKind::GenerationMismatch);
    let mut older_revision = None;
    match (failures.first(), agreed) {
        (None, _) => {}
        (Some(failure), None) => return Err(client.error(failure)),
        (Some(failure), Some(revision)) if failure.kind == FailureKind::GenerationMismatch => {
            older_revision = (!revision.is_stateless()).then_some(revision);
        }
        (Some(failure), Some(revision)) if revision.is_stateless() => {
            tracing::warn!(cause = client.cause(failure), "the server could be read only under MCP 2026-07-28");
        }
        (Some(failure), Some(revision)) => tracing::warn!(
            cause = client.cause(failure),
            "the server could not be read under MCP 2026-07-28; if it never can, give the upstream `revision: {}`",
            revision.as_str()
        ),
    }
    Ok(Reading { lock: collected.into_lock(), older_revision })
}

impl Collected {
    fn add(&mut self, upstream: &str, mut shown: Shown) {
        self.server.add(&shown.info);
        self.has_other_server_info |= self.server.withhold_differences(&mut shown.info, upstream);
        for tool in Catalog::new(upstream, &shown.tools).iter() {
            let first = self.tools.entry(tool.name.clone()).or_insert(tool.clone());
            if first.pin(Coverage::Full) != tool.pin(Coverage::Full) {
                self.differing_tools.insert(tool.name.clone());
            }
        }
    }

    /// Warns of what the lock file cannot hold.
    fn into_lock(self) -> LockFile {
        let who = "clients of another revision or with other capabilities";
        if self.has_other_server_info {
            tracing::warn!("{who} get other instructions or server info, which are not pinned");
        }
        for tool in &self.differing_tools {
            tracing::warn!(tool, "{who} get another definition, which is not pinned");
        }
        LockFile::of(Some(self.server), self.tools.values().map(|tool| &tool.definition))
    }
}
