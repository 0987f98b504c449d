//! Tries a call against the policy in force, as `toolgate explain` does. Nothing is sent, counted or stored.

use askama::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::Route;
use crate::console::view::{Frame, filters};
use crate::json::Object;
use crate::offline::{self, CallerSpec, ConfirmAnswer, OfflineCall, Project};
use crate::policy::TargetKind;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/access/try", Role::Auditor, page),
        Route::form("/access/try", Role::Auditor, submit),
        Route::post(
            "/access/try",
            Role::Auditor,
            "Try a call against the policy in force, without sending it",
            try_call,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TrialCall {
    upstream: String,
    #[serde(default)]
    kind: Kind,
    /// The name of a tool or a prompt, or the URI of a resource. TOOL#OPERATION names an operation.
    name: String,
    /// Kept as text, because the gateway refuses a number with more digits than a parsed value holds.
    #[schemars(with = "Option<Object>", description = "The call's arguments.")]
    arguments: Option<Box<RawValue>>,
    #[serde(default)]
    #[schemars(!default)]
    caller: CallerSpec,
    /// The labels on the caller's earlier calls.
    #[serde(default)]
    seen: Vec<String>,
    /// The value of each lookup, by its name. Null stands for an error of its tool.
    #[serde(default)]
    lookups: Object,
    /// The caller's answer, if the call needs a confirmation.
    confirm: Option<ConfirmAnswer>,
    /// The approvers' decision, if the call needs an approval.
    approve: Option<ConfirmAnswer>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Tool,
    Prompt,
    Resource,
}

/// It assumes that no rate limit has been reached, that budgets are unspent, and that the caller is not blocked.
#[derive(Serialize, JsonSchema)]
struct Verdict {
    /// `allow`, the error code that the caller would get, or `cannot tell`.
    outcome: &'static str,
    /// The rule or limit that decides.
    rule: Option<String>,
    /// What the caller would be told.
    message: Option<String>,
    hint: Option<String>,
    /// What the outcome rests on and was not checked.
    assumptions: Vec<String>,
    /// Each rule, limit, filter and label that covers the call.
    checks: Vec<Check>,
}

#[derive(Serialize, JsonSchema)]
struct Check {
    id: String,
    /// Such as `allow`, `deny`, `budget`, `filter` or `label`.
    kind: &'static str,
    /// Whether it takes effect on this call.
    applies: bool,
    result: String,
    why: String,
    /// Its file and line.
    source: String,
}

/// The page's form. A link can fill it in through its query.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    upstream: String,
    kind: Kind,
    name: String,
    arguments: String,
    issuer: String,
    subject: String,
    roles: String,
    scopes: String,
    claims: String,
    seen: String,
    lookups: String,
    confirm: Option<ConfirmAnswer>,
    approve: Option<ConfirmAnswer>,
}

#[derive(Template)]
#[template(path = "try_call.html")]
struct Page<'a> {
    frame: Frame,
    upstreams: Vec<&'a str>,
    issuers: Vec<&'a str>,
    fields: Fields,
    /// `None` until the form has been sent.
    result: Option<Result<Verdict>>,
}

async fn page(request: ConsoleRequest, fields: Fields) -> Result<Response> {
    render(&request, fields, None)
}

/// A mistake in the form is shown beside it, so that nothing has to be typed again.
async fn submit(request: ConsoleRequest, fields: Fields) -> Result<Response> {
    let result = match fields.to_call() {
        Ok(call) => request.site.with_project(|project| decide(project, call)).await,
        Err(error) => Err(error),
    };
    let status = result.as_ref().err().map(|error| error.status);
    let mut response = render(&request, fields, Some(result))?;
    *response.status_mut() = status.unwrap_or_default();
    Ok(response)
}

async fn try_call(request: ConsoleRequest, call: TrialCall) -> Result<Verdict> {
    request.site.with_project(|project| decide(project, call)).await
}

fn render(request: &ConsoleRequest, fields: Fields, result: Option<Result<Verdict>>) -> Result<Response> {
    let config = &request.site.snapshot.config;
    let upstreams = config.upstreams.keys().map(String::as_str).collect();
    html(&Page { frame: request.frame("Try a call"), upstreams, issuers: config.auth.issuers(), fields, result })
}

fn decide(project: &Project, call: TrialCall) -> Result<Verdict> {
    let policy = project
        .policy(&call.upstream)
        .map_err(|cause| ConsoleError::not_found(format!("The call cannot be tried, because {cause}")))?;
    let arguments = offline::parse_arguments(call.arguments.as_deref().map_or("{}", RawValue::get));
    let call = OfflineCall {
        upstream: call.upstream,
        caller: call.caller.into_caller(&project.config).into(),
        kind: match call.kind {
            Kind::Tool => TargetKind::Tool,
            Kind::Prompt => TargetKind::Prompt,
            Kind::Resource => TargetKind::Resource,
        },
        is_subscription: false,
        name: call.name,
        arguments: arguments.map_err(|cause| unreadable("arguments", cause))?,
        now: chrono::Utc::now().fixed_offset(),
        spent: Default::default(),
        answer: call.confirm,
        approval: call.approve,
        given: offline::given_facts(call.seen, call.lookups, None),
    };
    let invalid = |cause| ConsoleError::invalid(format!("The call cannot be tried, because {cause}."));
    let call = call.with_named_operation(policy).map_err(invalid)?;
    offline::check_given(project, policy, &call).map_err(invalid)?;
    let decision = offline::decide_call(project, policy, &call);
    let rules = offline::explain_rules(policy, &call, &decision).into_iter().map(|it| Check {
        id: it.rule,
        kind: it.kind,
        applies: it.takes_effect,
        result: it.result,
        why: it.why,
        source: it.source,
    });
    let limits = offline::explain_limits(policy, &call, &decision).into_iter().map(|it| Check {
        id: it.limit,
        kind: it.kind,
        applies: it.applies,
        result: it.result,
        why: it.why,
        source: it.source,
    });
    let filters = offline::explain_filters(policy, &call, &decision).into_iter().map(|it| Check {
        id: it.filter,
        kind: "filter",
        applies: it.applies,
        result: it.result,
        why: it.why,
        source: it.source,
    });
    let labels = offline::explain_labels(policy, &call, &decision).into_iter().map(|it| Check {
        id: it.label,
        kind: "label",
        applies: it.applies,
        result: it.result.to_owned(),
        why: it.why,
        source: it.source,
    });
    Ok(Verdict {
        checks: rules.chain(limits).chain(filters).chain(labels).collect(),
        outcome: decision.outcome,
        rule: decision.rule,
        hint: decision.hint.filter(|hint| Some(hint) != decision.message.as_ref()),
        message: decision.message,
        assumptions: decision.assumptions,
    })
}

impl Fields {
    fn to_call(&self) -> Result<TrialCall> {
        let filled = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let names = |list: &str| list.split(',').filter_map(filled).collect();
        let object = |what: &str, text: &str| match filled(text) {
            Some(text) => {
                offline::parse_arguments(&text).map(|it| it.members().clone()).map_err(|it| unreadable(what, it))
            }
            None => Ok(Object::new()),
        };
        let arguments = filled(&self.arguments).map(RawValue::from_string).transpose();
        Ok(TrialCall {
            upstream: self.upstream.clone(),
            kind: self.kind,
            name: filled(&self.name).ok_or_else(|| ConsoleError::invalid("Enter the name of what is called."))?,
            arguments: arguments.map_err(|cause| unreadable("arguments", cause))?,
            caller: CallerSpec {
                issuer: filled(&self.issuer),
                subject: filled(&self.subject),
                roles: names(&self.roles),
                scopes: names(&self.scopes),
                claims: object("claims", &self.claims)?,
            },
            seen: names(&self.seen),
            lookups: object("lookups", &self.lookups)?,
            confirm: self.confirm,
            approve: self.approve,
        })
    }
}

impl Verdict {
    /// The tone of the result, and the result in words.
    fn summary(&self) -> (&'static str, &'static str) {
        match self.outcome {
            "allow" => ("good", "The call would be allowed"),
            "APPROVAL_PENDING" => ("warning", "The call would wait for an approval"),
            "CONFIRMATION_REQUIRED" => ("warning", "The call would need a confirmation"),
            "cannot tell" => ("warning", "The outcome depends on a secret or a lookup"),
            _ => ("bad", "The call would be refused"),
        }
    }
}

impl Check {
    fn tone(&self) -> &'static str {
        match self.kind {
            _ if !self.applies => "neutral",
            "allow" => "good",
            "deny" | "require" => "bad",
            "confirm" | "approve" => "warning",
            _ => "info",
        }
    }
}

fn unreadable(what: &str, cause: impl std::fmt::Display) -> ConsoleError {
    ConsoleError::invalid(format!("The {what} cannot be read: {cause}."))
}
