//! Cuts what goes to a client down to what its caller may see.
//!
//! An upstream's messages are redacted as they arrive, because they are stored, cached and logged before they get
//! here. What comes from the store or a cache is redacted here once more, since secrets may have been added since.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::completions::{Completion, retain_suggestions};
use super::filtered::Filtered;
use super::masking::Happened;
use super::merged;
use super::results::{Origin, ResultPolicy};
use crate::caller::Caller;
use crate::catalog::{Catalog, Tool};
use crate::credentials::LiveSecrets;
use crate::gateway::call::usable_schema;
use crate::gateway::refusal::{Refusal, messages};
use crate::gateway::request::{Findings, Operation, add_id};
use crate::gateway::state::Backend;
use crate::idempotency;
use crate::json::{self, Object, RawObject, lookalike};
use crate::mcp::capabilities::ClientFeature;
use crate::mcp::{Reply, RpcError};
use crate::policy::{Facts, Permitted, TargetKind, TargetPolicy, Visibility};
use crate::schema::{self, ToolSignature};
use crate::upstream::{ListNotes, Listing, ServerEvent};

pub(in crate::gateway) struct Filter<'a> {
    backend: Cow<'a, Arc<Backend>>,
    secrets: &'a LiveSecrets,
    caller: &'a Caller,
    /// The client reaches several servers as one, so it is told which of them asks a question.
    is_merged: bool,
}

impl<'a> Filter<'a> {
    pub(in crate::gateway) fn new(
        backend: Cow<'a, Arc<Backend>>,
        secrets: &'a LiveSecrets,
        caller: &'a Caller,
        is_merged: bool,
    ) -> Self {
        Self { backend, secrets, caller, is_merged }
    }

    /// A reply that no filter of the policy can name, such as an empty one or a page of a list.
    pub(in crate::gateway) fn reply(&self, mut reply: Reply, findings: &mut Findings) -> Filtered<Reply> {
        self.result_policy().withhold_embedded(&mut reply, findings);
        Filtered(reply)
    }

    /// Such a reply from a cache.
    pub(in crate::gateway) fn stored_reply(&self, reply: Reply, findings: &mut Findings) -> Filtered<Reply> {
        self.reply(self.redact(reply), findings)
    }

    /// The reply to a call that has just come from the upstream.
    pub(in crate::gateway) fn result(
        &self,
        mut reply: Reply,
        origin: Origin,
        findings: &mut Findings,
    ) -> Result<Filtered<Reply>, Box<Refusal>> {
        let filtered = self.in_force(origin, |origin| self.result_policy().filter_reply(&mut reply, origin, findings));
        filtered.map_err(|withheld| withheld.into_refusal(Happened::of(origin.policy, &reply)))?;
        Ok(Filtered(reply))
    }

    /// The stored reply of a write. It is filtered first, since marking it as a replay turns an error into text.
    pub(in crate::gateway) fn replay(
        &self,
        reply: Reply,
        first_ran: u64,
        origin: Origin,
        findings: &mut Findings,
    ) -> Result<Filtered<Reply>, Box<Refusal>> {
        Ok(Filtered(idempotency::replay(self.result(self.redact(reply), origin, findings)?.0, first_ran)))
    }

    /// The gateway's own request for a confirmation. It shows the caller's arguments, which no filter is about.
    pub(in crate::gateway) fn own_questions(&self, result: RawObject, findings: &mut Findings) -> Filtered<RawObject> {
        Filtered(into_object(self.stored_reply(Reply::Result(result), findings).0))
    }

    /// A reply by which the call has not finished: the server asks for input, or for something else first.
    pub(in crate::gateway) fn unfinished(
        &self,
        mut reply: Reply,
        origin: Origin,
        findings: &mut Findings,
    ) -> Result<Filtered<Reply>, Box<Refusal>> {
        let filter = |origin: Origin| self.result_policy().filter_message(&mut reply, Some(origin), findings);
        self.in_force(origin, filter).map_err(|withheld| withheld.into_refusal(Happened::Question))?;
        if self.is_merged {
            merged::name_asker_in_reply(&mut reply, &self.backend.name);
        }
        Ok(Filtered(reply))
    }

    /// A result that asks for input, from the server or the store.
    pub(in crate::gateway) fn questions(
        &self,
        mut result: RawObject,
        origin: Origin,
        findings: &mut Findings,
    ) -> Result<Filtered<RawObject>, Box<Refusal>> {
        result.remove("requestState");
        Ok(Filtered(into_object(self.unfinished(self.redact(Reply::Result(result)), origin, findings)?.0)))
    }

    /// The reply to a read of a resource, which was `permitted`. A server may return other resources along with it. If
    /// nothing is left of them it is refused, since an empty list would say that the resource has no contents.
    pub(in crate::gateway) fn resource(
        &self,
        mut reply: Reply,
        origin: Origin,
        permitted: &Permitted,
        findings: &mut Findings,
    ) -> Result<Filtered<Reply>, Box<Refusal>> {
        let uri = &*origin.policy.target().name;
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
        self.result(reply, origin, findings)
    }

    /// The tools that the caller may use, each with its schema tightened by the policy.
    pub(in crate::gateway) fn tools(&self, catalog: Option<&Catalog>, operation: &Operation) -> Filtered<Reply> {
        let tools = catalog.into_iter().flat_map(Catalog::iter);
        let notes = catalog.map(|catalog| &catalog.notes);
        self.page("tools", notes, &Vec::from_iter(tools.filter_map(|tool| self.show_tool(tool, operation))))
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

    /// Leaves out the suggestions with which the caller could not get the prompt or read the resource. The target of
    /// `origin` is a prompt, or a resource template.
    pub(in crate::gateway) fn completions(
        &self,
        mut reply: Reply,
        origin: Origin,
        completion: &Completion,
        findings: &mut Findings,
    ) -> Result<Filtered<Reply>, Box<Refusal>> {
        let policy = &self.backend.policy;
        let target = origin.policy.target();
        if let Reply::Result(result) = &mut reply {
            if target.kind == TargetKind::Resource {
                let may_read = |uri: &str| policy.may_read(self.caller, uri);
                retain_suggestions(result, |value| completion.is_readable(&target.name, value, may_read));
            } else {
                let prompt = policy.for_target(target.kind, &target.name);
                retain_suggestions(result, |value| self.may_get_prompt(&prompt, completion, value));
            }
            // The suggestions for an argument that has a field's name are values of that field.
            for filter in self.in_force(origin, |origin| self.result_policy().filters_for(Some(origin))) {
                let hides = |name| filter.masks.fields.iter().any(|field| field.has_key(name));
                if completion.variable().is_some_and(hides) {
                    add_id(if filter.monitor { &mut findings.monitored } else { &mut findings.filtered }, &filter.id);
                    retain_suggestions(result, |_| filter.monitor);
                }
            }
        }
        self.result(reply, origin, findings)
    }

    /// `None` for an event that the client must not get. A question that is dropped is answered with an error. An
    /// event without an `origin` may belong to any request of the caller.
    pub(in crate::gateway) fn event(
        &self,
        mut event: ServerEvent,
        origin: Option<Origin>,
        findings: &mut Findings,
    ) -> Option<Filtered<ServerEvent>> {
        let mut kept_uri = None;
        let params = match &mut event {
            ServerEvent::Notification { method, params } => {
                let may_read = |uri: Cow<str>| self.backend.policy.may_read(self.caller, &uri);
                if method == "notifications/resources/updated" {
                    if !params.text("uri").is_some_and(may_read) {
                        return None;
                    }
                    // The client knows the URI, and needs it as it is to tell which subscription is meant.
                    kept_uri = params.remove("uri");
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
        let mut message = Reply::Result(std::mem::take(params));
        let mut filter = |origin: Option<Origin>| self.result_policy().filter_message(&mut message, origin, findings);
        match origin {
            Some(origin) => self.in_force(origin, |origin| filter(Some(origin))).ok()?,
            None => filter(None).ok()?,
        }
        *params = into_object(message);
        if let Some(uri) = kept_uri {
            params.set_raw("uri", uri);
        }
        if self.is_merged
            && let ServerEvent::Question(question) = &mut event
        {
            merged::name_asker(&mut question.params, &self.backend.name);
        }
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

    fn show_tool(&self, tool: &Tool, operation: &Operation) -> Option<Bytes> {
        let mut open = tool.policies(&self.backend.policy);
        open.retain(|policy| policy.is_shown_to(self.caller));
        if open.is_empty() {
            return None;
        }
        let server = usable_schema(tool, self.backend.lock.as_ref(), &operation.param_copies).ok()?;
        let signature = ToolSignature { server: Some(server), policy: &self.backend.policy.tool(&tool.name) };
        if signature.lacks_operation_argument() {
            return None;
        }
        let mut shown = schema::listed_definition(&tool.definition, signature, &open, self.caller);
        if let Some(output) = shown.get_mut("outputSchema") {
            let facts = || Facts::new(self.caller, TargetKind::Tool, &tool.name);
            let filters = open.iter().flat_map(|policy| &policy.filters);
            let masking = filters.filter(|it| !it.monitor && !it.masks.is_empty() && it.may_apply(facts()));
            schema::loosen_for_masks(output, &Vec::from_iter(masking.map(|filter| &filter.masks)));
        }
        if operation.needs_object_outputs && shown.get("outputSchema").is_some_and(|output| output["type"] != "object")
        {
            shown.shift_remove("outputSchema");
        }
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
        !has_lookalike && prompt.rules.decide(facts.postponing()).is_ok()
    }

    /// A resource that needs a confirmation comes along only with a read that was confirmed under the same rule.
    fn may_read_along_with(&self, uri: &str, read: &Permitted) -> bool {
        let confirming_rule = |permitted: &Permitted| permitted.confirmation().map(|(rule, _)| rule.id.clone());
        let facts = Facts::new(self.caller, TargetKind::Resource, uri);
        let decided = self.backend.policy.rules_for(TargetKind::Resource, uri).decide(facts);
        decided.is_ok_and(|other| {
            let is_confirmed = other.confirmation().is_none() || confirming_rule(&other) == confirming_rule(read);
            is_confirmed && other.needs_no_more_approvals_than(read)
        })
    }

    fn result_policy(&self) -> ResultPolicy<'_> {
        ResultPolicy { policy: &self.backend.policy, caller: self.caller }
    }

    /// Runs `filter` with the part of the policy in force that concerns the request. There may have been a reload since
    /// the request was decided.
    fn in_force<T>(&self, origin: Origin, filter: impl FnOnce(Origin) -> T) -> T {
        match &self.backend {
            Cow::Borrowed(_) => filter(origin),
            Cow::Owned(newer) => {
                let target = origin.policy.target();
                let policy =
                    newer.policy.for_call(target.kind, &target.name, origin.arguments.unwrap_or(&Object::new()));
                filter(Origin { policy: &policy, ..origin })
            }
        }
    }

    fn redact(&self, reply: Reply) -> Reply {
        let redactor = self.secrets.redactor(self.caller);
        let redacted = match reply {
            Reply::Result(result) => {
                let text = result.to_bytes();
                let clean = redactor.json(text.clone());
                // Most results hold no secret, and a long list is costly to parse again.
                if clean == text {
                    return Reply::Result(result);
                }
                RawObject::parse(&clean).ok().map(Reply::Result)
            }
            Reply::Error(error) => RpcError::parse(&redactor.json(error.to_bytes())).map(Reply::Error),
        };
        // Redaction can turn two keys into the same one.
        redacted.unwrap_or_else(|| Reply::Error(RpcError::new(RpcError::INTERNAL, "The result cannot be shown.")))
    }
}

fn into_object(reply: Reply) -> RawObject {
    match reply {
        Reply::Result(result) => result,
        Reply::Error(_) => RawObject::default(),
    }
}
