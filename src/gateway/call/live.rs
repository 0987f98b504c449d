//! The environment in which the running gateway decides: real counters, the server's own tool list, and real secrets.

use std::sync::{Arc, OnceLock};

use chrono::{DateTime, FixedOffset};
use tokio::time::Instant;

use super::decide::Environment;
use crate::caller::Caller;
use crate::catalog::pins::LockFile;
use crate::catalog::{Freshness, Tool};
use crate::config::Template;
use crate::config::gateway::UnlistedTools;
use crate::credentials::SentTokens;
use crate::gateway::refusal::{RequestError, messages};
use crate::gateway::request::RequestContext;
use crate::idempotency::claims_digest;
use crate::labels::LabelList;
use crate::limits::{Cause, CountRate, StoreBackedRates};
use crate::names::UpstreamName;
use crate::policy::{Authorized, Holder, RateLimit, TargetKind, TargetPolicy};
use crate::redact::Redactor;
use crate::text::quoted;
use crate::upstream::{Failure, Peer};

pub(in crate::gateway) struct LiveEnvironment<'a> {
    pub(super) context: RequestContext<'a>,
    pub(super) caller: Arc<Caller>,
    /// When the decision began.
    pub(super) started: Instant,
    /// Made once, for both the tool list and the call.
    peer: OnceLock<Peer>,
    /// The caller's list of labels, once a rule has read it.
    pub(super) label_list: OnceLock<Box<LabelList>>,
}

impl<'a> LiveEnvironment<'a> {
    pub(in crate::gateway) fn new(context: RequestContext<'a>, caller: Arc<Caller>) -> Self {
        Self { context, caller, started: Instant::now(), peer: OnceLock::new(), label_list: OnceLock::new() }
    }

    pub(in crate::gateway) fn now(&self) -> DateTime<FixedOffset> {
        chrono::Utc::now().fixed_offset()
    }

    pub(in crate::gateway) fn peer(&self, authorized: &Authorized) -> &Peer {
        self.peer.get_or_init(|| self.context.peer(&authorized.into(), &self.caller))
    }

    async fn find_tool(&self, authorized: &Authorized) -> Result<Arc<Tool>, RequestError> {
        let name = &authorized.target().name;
        for freshness in [Freshness::Usable, Freshness::Recent] {
            let catalog = self.context.backend().catalog(self.peer(authorized), freshness).await?;
            if let Some(tool) = catalog.get(name) {
                return Ok(tool.clone());
            }
        }
        Err(match self.context.route.snapshot.config.unlisted_tools {
            UnlistedTools::ToolError => messages::unknown_tool(name).into(),
            UnlistedTools::Http403 => RequestError::invalid_params(format!("Unknown tool: {}", quoted(name))),
        })
    }

    /// For a tool, fetching the tool list shows the same.
    async fn check_credentials(&self) -> Result<(), RequestError> {
        for template in self.context.backend().settings().templates() {
            self.render(template, &mut Redactor::default()).await?;
        }
        Ok(())
    }
}

impl CountRate for LiveEnvironment<'_> {
    async fn count(&self, rate: &RateLimit, holder: Holder<'_>) -> Result<(), Cause> {
        let gateway = self.context.gateway;
        let caller = self.caller.identity;
        StoreBackedRates { local: &gateway.rates, store: &gateway.store, upstream: self.upstream(), caller }
            .count(rate, holder)
            .await
    }
}

impl Environment for LiveEnvironment<'_> {
    fn upstream(&self) -> &UpstreamName {
        &self.context.backend().name
    }

    fn policy_for(&self, kind: TargetKind, name: &str) -> Arc<TargetPolicy> {
        self.context.backend().policy.for_target(kind, name)
    }

    fn policy_for_operation(&self, tool: &TargetPolicy, operation: &str) -> Arc<TargetPolicy> {
        self.context.backend().policy.operation(tool, operation)
    }

    fn lock_file(&self) -> Option<&LockFile> {
        self.context.backend().lock.as_ref()
    }

    async fn find_definition(&self, target: &Authorized) -> Result<Option<Arc<Tool>>, RequestError> {
        // A tool list may be cached, and nobody should be asked to confirm or approve a call that cannot be sent.
        if let Some(connections) = &self.context.backend().login {
            Box::pin(connections.require(&self.caller, &self.context.route.snapshot.secrets))
                .await
                .map_err(Failure::from)?;
        }
        if target.target().kind != TargetKind::Tool {
            return Box::pin(self.check_credentials()).await.map(|()| None);
        }
        tokio::select! {
            biased;
            tool = self.find_tool(target) => tool.map(Some),
            () = self.context.client.cancellation().cancelled() => Err(RequestError::Cancelled),
        }
    }

    async fn render(&self, template: &Template, redactor: &mut Redactor) -> Result<String, RequestError> {
        let secrets = &self.context.route.snapshot.secrets;
        let rendered = secrets.render(template, &self.caller, redactor, &mut SentTokens::default()).await;
        Ok(rendered.map_err(Failure::from)?)
    }

    fn claims_digest(&self, policy: &TargetPolicy) -> Option<String> {
        claims_digest(&self.context.route.snapshot.config, self.upstream().as_str(), policy, &self.caller)
    }
}
