//! Cuts what goes to a client down to what its caller may see.
//!
//! An upstream's messages are redacted as they arrive, because they are stored, cached and logged before they get
//! here. What comes from the store or a cache is redacted here once more, since secrets may have been added since.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::completions::{Completion, retain_suggestions};
use super::embedded::{self, WITHHELD_KEY};
use super::filtered::Filtered;
use crate::caller::Caller;
use crate::catalog::{Catalog, Tool};
use crate::credentials::LiveSecrets;
use crate::gateway::call::usable_schema;
use crate::gateway::refusal::{Refusal, messages};
use crate::gateway::request::Findings;
use crate::gateway::state::Backend;
use crate::idempotency;
use crate::json::{self, RawObject, lookalike};
use crate::mcp::capabilities::ClientFeature;
use crate::mcp::headers::ParamCopies;
use crate::mcp::{Reply, RpcError};
use crate::policy::{Embedding, Facts, Permitted, Target, TargetKind, TargetPolicy, Visibility};
use crate::schema::{self, ToolSignature};
use crate::upstream::{ListNotes, Listing, ServerEvent};

pub(in crate::gateway) struct Filter<'a> {
    backend: Cow<'a, Arc<Backend>>,
    secrets: &'a LiveSecrets,
    caller: &'a Caller,
}

impl<'a> Filter<'a> {
    pub(in crate::gateway) fn new(
        backend: Cow<'a, Arc<Backend>>,
        secrets: &'a LiveSecrets,
        caller: &'a Caller,
    ) -> Self {
        Self { backend, secrets, caller }
    }

    /// A reply that has just come from the upstream, or that the gateway made.
    pub(in crate::gateway) fn reply(&self, mut reply: Reply, findings: &mut Findings) -> Filtered<Reply> {
        match &mut reply {
            Reply::Result(result) => self.filter_result(result, findings),
            Reply::Error(error) => {
                if let Some(data) = &mut error.data {
                    self.withhold_embedded(data, findings);
                }
            }
        }
        Filtered(reply)
    }

    /// A reply from the store or from a cache.
    pub(in crate::gateway) fn stored_reply(&self, reply: Reply, findings: &mut Findings) -> Filtered<Reply> {
        let redactor = self.secrets.redactor(self.caller);
        let redacted = match reply {
            Reply::Result(result) => RawObject::parse(&redactor.json(result.to_bytes())).ok().map(Reply::Result),
            Reply::Error(error) => RpcError::parse(&redactor.json(error.to_bytes())).map(Reply::Error),
        };
        // Redaction can turn two keys into the same one.
        let unreadable = || Reply::Error(RpcError::new(RpcError::INTERNAL, "The result cannot be shown."));
        self.reply(redacted.unwrap_or_else(unreadable), findings)
    }

    /// The stored reply of a write. It is filtered first, since marking it as a replay turns an error into text.
    pub(in crate::gateway) fn replay(&self, reply: Reply, first_ran: u64, findings: &mut Findings) -> Filtered<Reply> {
        Filtered(idempotency::replay(self.stored_reply(reply, findings).0, first_ran))
    }

    /// A result that asks for input, from the server, the store or the gateway itself.
    pub(in crate::gateway) fn questions(&self, mut result: RawObject, findings: &mut Findings) -> Filtered<RawObject> {
        result.remove("requestState");
        match self.stored_reply(Reply::Result(result), findings).0 {
            Reply::Result(result) => Filtered(result),
            Reply::Error(_) => Filtered(RawObject::default()),
        }
    }

    /// The reply to a read of `uri`, which was `permitted`. A server may return other resources along with it. If
    /// nothing is left of them it is refused, since an empty list would say that the resource has no contents.
    pub(in crate::gateway) fn resource(
        &self,
        mut reply: Reply,
        uri: &str,
        permitted: &Permitted,
        findings: &mut Findings,
    ) -> Result<Filtered<Reply>, Box<Refusal>> {
        if let Reply::Result(result) = &mut reply
            && result.raw("contents").is_some()
        {
            let mut contents = result.items("contents").unwrap_or_default();
            let returned = contents.len();
            let may_show = |found: String| found == uri || self.may_read_along_with(&found, permitted);
            contents.retain(|content| RawObject::text_in(content, "uri").is_some_and(may_show));
            findings.withheld += returned - contents.len();
            if returned > 0 && contents.is_empty() {
                return Err(messages::all_contents_withheld());
            }
            result.set_items("contents", &contents);
        }
        Ok(self.reply(reply, findings))
    }

    /// The tools that the caller may use, each with its schema tightened by the policy.
    pub(in crate::gateway) fn tools(&self, catalog: Option<&Catalog>, param_copies: &ParamCopies) -> Filtered<Reply> {
        let tools = catalog.into_iter().flat_map(Catalog::iter);
        let notes = catalog.map(|catalog| &catalog.notes);
        self.page("tools", notes, &Vec::from_iter(tools.filter_map(|tool| self.show_tool(tool, param_copies))))
    }

    /// The prompts, resources or templates that the caller may use, under `key`. Each item is named by its `name_key`.
    pub(in crate::gateway) fn list(
        &self,
        kind: TargetKind,
        key: &str,
        name_key: &str,
        Listing { mut items, notes }: Listing,
    ) -> Filtered<Reply> {
        let is_listed = |name: String| {
            let rules = self.backend.policy.rules_for(kind, &name);
            matches!(rules.visibility(Facts::new(self.caller, kind, &name)), Visibility::Listed)
        };
        items.retain(|item| RawObject::text_in(item, name_key).is_some_and(is_listed));
        self.page(key, Some(&notes), &items)
    }

    /// Leaves out the suggestions with which the caller could not get the prompt or read the resource. The name of
    /// `target` is that of a prompt, or a resource template.
    pub(in crate::gateway) fn completions(
        &self,
        mut reply: Reply,
        target: &Target,
        completion: &Completion,
        findings: &mut Findings,
    ) -> Filtered<Reply> {
        let policy = &self.backend.policy;
        if let Reply::Result(result) = &mut reply {
            if target.kind == TargetKind::Resource {
                let may_read = |uri: &str| policy.may_read(self.caller, uri);
                retain_suggestions(result, |value| completion.is_readable(&target.name, value, may_read));
            } else {
                let prompt = policy.for_target(target.kind, &target.name);
                retain_suggestions(result, |value| self.may_get_prompt(&prompt, completion, value));
            }
        }
        self.reply(reply, findings)
    }

    /// `None` for an event that the client must not get. A question that is dropped is answered with an error.
    pub(in crate::gateway) fn event(
        &self,
        mut event: ServerEvent,
        findings: &mut Findings,
    ) -> Option<Filtered<ServerEvent>> {
        let params = match &mut event {
            ServerEvent::Notification { method, params } => {
                let may_read = |uri: Cow<str>| self.backend.policy.may_read(self.caller, &uri);
                if method == "notifications/resources/updated" && !params.text("uri").is_some_and(may_read) {
                    return None;
                }
                params
            }
            ServerEvent::Question(question) => {
                let feature = ClientFeature::of_method(&question.method)?;
                if !self.backend.settings().client_features().contains(&feature) {
                    return None;
                }
                question.params.remove("task");
                &mut question.params
            }
        };
        self.filter_result(params, findings);
        Some(Filtered(event))
    }

    fn page(&self, key: &str, notes: Option<&ListNotes>, items: &[Bytes]) -> Filtered<Reply> {
        let mut page = RawObject::default();
        page.set_items(key, items);
        if let Some(ttl_ms) = notes.and_then(|notes| notes.ttl_ms) {
            page.set("ttlMs", ttl_ms);
        }
        if let Some(meta) = notes.and_then(|notes| notes.meta.clone()) {
            page.set_raw("_meta", meta);
        }
        self.stored_reply(Reply::Result(page), &mut Findings::default())
    }

    fn show_tool(&self, tool: &Tool, param_copies: &ParamCopies) -> Option<Bytes> {
        let policy = self.backend.policy.tool(&tool.name);
        if let Visibility::Hidden(_) = policy.rules.visibility(Facts::new(self.caller, TargetKind::Tool, &tool.name)) {
            return None;
        }
        let server = usable_schema(tool, self.backend.lock.as_ref(), param_copies).ok()?;
        let shown = schema::listed_definition(
            &tool.definition,
            ToolSignature { server: Some(server), policy: &policy },
            self.caller,
        );
        let mut text = Vec::with_capacity(tool.source.len());
        json::write_keeping_digits(&mut text, &shown.into(), &tool.source);
        Some(text.into())
    }

    /// A condition on an argument that the client has not filled in yet cannot be evaluated, and so fails closed.
    fn may_get_prompt(&self, prompt: &TargetPolicy, completion: &Completion, suggestion: &str) -> bool {
        let Some(arguments) = completion.arguments_with(suggestion) else { return false };
        let read = prompt.arguments_read();
        let has_lookalike = arguments.keys().any(|key| lookalike::find(key, read.iter().copied()).is_some());
        let facts = Facts::new(self.caller, TargetKind::Prompt, &prompt.target().name).with(&arguments);
        !has_lookalike && prompt.rules.decide(facts).is_ok()
    }

    /// A resource that needs a confirmation comes along only with a read that was confirmed under the same rule.
    fn may_read_along_with(&self, uri: &str, read: &Permitted) -> bool {
        let confirming_rule = |permitted: &Permitted| permitted.confirmation().map(|(rule, _)| rule.id.clone());
        let facts = Facts::new(self.caller, TargetKind::Resource, uri);
        let decided = self.backend.policy.rules_for(TargetKind::Resource, uri).decide(facts);
        decided.is_ok_and(|other| other.confirmation().is_none() || confirming_rule(&other) == confirming_rule(read))
    }

    fn filter_result(&self, result: &mut RawObject, findings: &mut Findings) {
        if self.backend.policy.restricts_resources() {
            findings.withheld +=
                embedded::withhold_in_result(result, &mut self.decide_embedded(&mut findings.monitored));
        }
        if findings.withheld > 0 {
            result.set_within("_meta", WITHHELD_KEY, findings.withheld);
        }
    }

    fn withhold_embedded(&self, json: &mut Bytes, findings: &mut Findings) {
        if self.backend.policy.restricts_resources() {
            findings.withheld += embedded::withhold_in_data(json, &mut self.decide_embedded(&mut findings.monitored));
        }
    }

    /// Says of a URI whether its contents must be withheld, and notes the monitors that would have withheld them.
    fn decide_embedded(&self, monitored: &mut Vec<String>) -> impl FnMut(&str) -> bool {
        move |uri| match self.backend.policy.decide_embedded(self.caller, uri) {
            Embedding::Withhold => true,
            Embedding::Deliver(monitors) => {
                for rule in monitors {
                    if !monitored.contains(&rule.id) {
                        monitored.push(rule.id.clone());
                    }
                }
                false
            }
        }
    }
}
