//! What each holder has spent of each budget, and resetting that. The page of callers shows it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admin::{AdminService, BudgetFilter};
use crate::blocks::Issuer;
use crate::caller::Caller;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, check_after};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::Route;
use crate::crypto::digest;
use crate::gateway::Snapshot;
use crate::names::UpstreamName;
use crate::policy::{self, Facts, TargetKind};
use crate::store::{Counter, Usage};
use crate::text;

const PAGE_SIZE: usize = 100;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::form("/callers/budgets/reset", Role::Operator, reset_form),
        Route::get("/budgets", Role::Operator, "List what has been spent of the budgets, fullest first", list),
        Route::post("/budgets/reset", Role::Operator, "Set one holder's counter back to zero", reset),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct BudgetQuery {
    /// Only this upstream's budgets, with those that it shares.
    upstream: Option<String>,
    /// The budget's id in the policy.
    id: Option<String>,
    /// Any part of the holder, in any case.
    pub holder: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct BudgetList {
    pub budgets: Vec<Budget>,
    /// Pass this as `after` for the next page. It is null on the last one.
    pub next: Option<String>,
}

/// One holder's counter under one budget.
#[derive(Serialize, JsonSchema)]
pub(super) struct Budget {
    /// An upstream's name, or `file:PATH` for a budget with `across_upstreams`.
    pub upstream: String,
    /// The upstreams that the counter is for, if the budget has `across_upstreams`. Otherwise it is empty.
    pub shared_by: Vec<String>,
    pub id: String,
    /// A subject, `global`, or the value of the budget's `by`.
    pub holder: String,
    /// It is null unless the holder is a caller of an issuer that the config has.
    pub issuer: Option<String>,
    /// Names the holder exactly. Two issuers can have the same subject.
    pub key: String,
    pub spent: f64,
    /// It is null, like `per`, if the budget has been removed from the policy.
    pub max: Option<f64>,
    pub per: Option<String>,
    /// The counter is that of the person who asks, who therefore cannot reset it.
    pub own: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Reset {
    /// The counter's `upstream`, as the list gives it.
    upstream: String,
    id: String,
    /// The counter's `key`, as the list gives it.
    key: String,
}

async fn reset_form(request: ConsoleRequest, form: Reset) -> Result<Response> {
    let Budget { id, .. } = reset_counter(&request, form).await?;
    request.redirect("/callers", &format!("The counter under {id} is back at zero."))
}

async fn list(request: ConsoleRequest, query: BudgetQuery) -> Result<BudgetList> {
    fullest(&request, &query).await
}

/// Returns the counter as it was before.
async fn reset(request: ConsoleRequest, body: Reset) -> Result<Budget> {
    reset_counter(&request, body).await
}

/// The store yields counters in no order, so the fullest are kept while all are read.
pub(super) async fn fullest(request: &ConsoleRequest, query: &BudgetQuery) -> Result<BudgetList> {
    check_after(query.after.as_deref(), 3)?;
    let backend = query.upstream.as_ref().and_then(|name| request.site.snapshot.backend(&UpstreamName::new(name)));
    let shared = backend.map(|backend| backend.policy.shared_budgets()).unwrap_or_default();
    let filter = BudgetFilter { upstream: query.upstream.clone(), id: query.id.clone(), holder: None, shared };
    let part = query.holder.as_deref().unwrap_or_default().trim().to_lowercase();
    let store = &request.gateway().store;
    let mut counters = store.backend.budgets();
    let mut fullest = BTreeMap::new();
    let mut has_more = false;
    while let Some(usage) = store.count_error(counters.try_next().await)? {
        if !filter.matches(&usage.counter) {
            continue;
        }
        let budget = Budget::of(request, &usage);
        let position = format!("{:03}-{}", 100 - budget.percent(), usage.counter.name());
        if budget.holder.to_lowercase().contains(&part) && query.after.as_ref().is_none_or(|after| position > *after) {
            fullest.insert(position, budget);
        }
        if fullest.len() > PAGE_SIZE {
            fullest.pop_last();
            has_more = true;
        }
    }
    let next = fullest.last_key_value().filter(|_| has_more).map(|(position, _)| position.clone());
    Ok(BudgetList { budgets: fullest.into_values().collect(), next })
}

async fn reset_counter(request: &ConsoleRequest, Reset { upstream, id, key }: Reset) -> Result<Budget> {
    let filter = BudgetFilter { upstream: Some(upstream), id: Some(id), ..BudgetFilter::default() };
    let is_meant = |usage: &Usage| std::future::ready(filter.matches(&usage.counter) && usage.counter.holder == key);
    let store = &request.gateway().store;
    let usage = store.count_error(store.backend.budgets().try_filter(is_meant).try_next().await)?;
    let usage = usage.ok_or_else(|| ConsoleError::not_found("There is no such counter. It may be at zero already."))?;
    let budget = Budget::of(request, &usage);
    if budget.own {
        return Err(ConsoleError::forbidden("You cannot reset your own budget. Ask another operator."));
    }
    let log = request.change_log();
    let service = AdminService { store: &request.gateway().store, log: &log };
    service.reset_counter(&request.person.caller.subject, &usage).await?;
    Ok(budget)
}

fn definition(snapshot: &Snapshot, counter: &Counter) -> Option<Arc<policy::Budget>> {
    let mut backends = snapshot.backends();
    backends.find_map(|backend| backend.policy.budget_charging(&backend.name, &counter.upstream, &counter.id)).cloned()
}

/// A counter does not store its issuer. A caller's has a digest of the issuer and the subject, so each issuer is tried.
fn issuer_of(snapshot: &Snapshot, counter: &Counter) -> Option<String> {
    let is_holder =
        |issuer: &Issuer| digest::short(&Caller::new(&issuer.id, &counter.label).identity) == counter.holder;
    Issuer::all(&snapshot.config.auth).into_iter().find(is_holder).map(|issuer| issuer.name)
}

/// A counter is a person's own if it has their subject or their agent's, or if the budget's `by` would charge them to it,
/// as with a team's. A global counter is nobody's.
fn is_own(request: &ConsoleRequest, counter: &Counter, budget: Option<&policy::Budget>) -> bool {
    let person = &request.person.caller;
    let holder = budget.and_then(|budget| budget.limit.holder(Facts::new(person, TargetKind::Tool, "")).ok());
    request.is_own_subject(&counter.label)
        || holder.and_then(|holder| holder.digest).is_some_and(|own| digest::short(&own) == counter.holder)
}

impl Budget {
    fn of(request: &ConsoleRequest, Usage { counter, spent }: &Usage) -> Self {
        let snapshot = &request.site.snapshot;
        let budget = definition(snapshot, counter);
        let shared = budget.as_ref().and_then(|budget| budget.limit.shared.as_ref());
        Self {
            upstream: counter.upstream.clone(),
            shared_by: shared.map(|shared| shared.upstreams.clone()).unwrap_or_default(),
            id: counter.id.clone(),
            // The label may have been stored before its value was known as a secret.
            holder: snapshot.secrets.redactor(None).truncated_text(&counter.label),
            issuer: issuer_of(snapshot, counter),
            key: counter.holder.clone(),
            spent: *spent,
            max: budget.as_ref().map(|budget| budget.max),
            per: budget.as_ref().map(|budget| humantime::format_duration(budget.limit.per).to_string()),
            own: is_own(request, counter, budget.as_deref()),
        }
    }

    /// How much of the budget is spent, from 0 to 100.
    pub(super) fn percent(&self) -> u8 {
        self.max.map_or(0, |max| (100.0 * self.spent / max).clamp(0.0, 100.0) as u8)
    }

    /// `per` as it reads after that word, such as "hour" or "7 days".
    pub(super) fn period(&self) -> Option<String> {
        humantime::parse_duration(self.per.as_deref()?).ok().map(text::period)
    }

    pub(super) fn tone(&self) -> &'static str {
        match self.percent() {
            0..80 => "info",
            80..100 => "warning",
            _ => "bad",
        }
    }
}
