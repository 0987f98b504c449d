//! The path of a tool call, a stage to a line.

use std::sync::Arc;
use std::time::Duration;

use super::confirm::Confirmed;
use super::context::{Context, text};
use super::continuation::{Consent, Round, State};
use super::forward::Outgoing;
use super::refusal::{Outcome, Stop};
use super::{checks, explain};
use crate::catalog::{Freshness, Tool};
use crate::crypto::random;
use crate::idempotency::{Key, META_KEY};
use crate::json::{Lookup, Object};
use crate::limits::{
    Charge, Spending, {self},
};
use crate::mcp::{Method, Request};
use crate::policy::spec::Confirmation;
use crate::policy::{Facts, Permitted, RateLimit, TargetPolicy};
use crate::redact::Redactor;
use crate::schema::{InputSchema, ToolSignature, ValidArguments};
use crate::text::quoted;
use crate::upstream::Failure;

/// A call that has passed every check that needs no store. Only those checks can make its parts.
pub(crate) struct Call<'a> {
    pub name: &'a str,
    pub policy: &'a TargetPolicy,
    pub permitted: Permitted,
    pub checked: ValidArguments,
    pub charges: Vec<Charge<'a>>,
    pub round: Round,
    schema: &'a InputSchema,
    /// The request's other parameters.
    params: Object,
    /// Knows the secrets that were injected.
    redactor: Redactor,
}

impl Context<'_> {
    pub(super) async fn call_tool(&self, mut request: Request) -> Outcome {
        let name = &text(&request.params, "name")?.to_owned();
        let arguments = request.take_arguments().map_err(|error| Stop::invalid_params(error.message))?;
        let (policy, facts) = (&*self.endpoint.policy.tool(name), self.facts(name));
        self.note_arguments(&arguments);

        checks::authorize(&policy.rules, facts)?;
        self.count_rates(policy, facts).await?;
        let tool = self.find_tool(name).await?;
        let schema = checks::available(&tool, self.endpoint.lock.as_ref())?;
        schema.headers.iter().try_for_each(|header| header.check(&self.headers, &arguments, self.revision))?;
        let round = self.resume(&mut request.params, name, &arguments).await?;
        let (injected, redactor) = self.inject(policy).await?;
        let checked = checks::validate(ToolSignature { server: Some(schema), policy }, arguments, injected)?;
        let key = Key::of((&self.endpoint.name, name), self.caller(), policy, &checked, request.meta(META_KEY));
        let key = key.map_err(|violation| explain::violations(vec![violation]))?;
        let facts = facts.with(checked.arguments());
        self.count_rates(policy, facts).await?;
        let (permitted, charges) = self.check_conditions(policy, facts)?;

        let call = Call { name, policy, permitted, checked, charges, round, schema, params: request.params, redactor };
        match key.zip(policy.settings.key.as_ref()) {
            Some((key, settings)) => Box::pin(self.write_once(call, key, settings)).await,
            None => self.call_without_key(call).await,
        }
    }

    async fn call_without_key(&self, mut call: Call<'_>) -> Outcome {
        if let Some((rule, with)) = checks::confirmation_due(&call.permitted, &call.checked)
            && let Confirmed::Ask(question) = Box::pin(self.confirm(&call, rule, with)).await?
        {
            return Ok(question);
        }
        let spending = self.reserve(&call.charges).await?;
        let (round, patience) = (std::mem::take(&mut call.round), self.patience(call.policy));
        let asks_user = call.permitted.confirmation().is_some_and(|(_, with)| with == Confirmation::User);
        let next = || State::new(None, 0, asks_user.then(|| Consent::Given(random::hex::<16>())));
        let is_read = call.policy.settings.is_read();

        let ending = self.send_attached(self.outgoing(call, &round), patience).await;
        self.give_back_unless_run(&ending, spending).await;
        let ending = self.vet(ending?, &round, next);
        if is_read { self.answer_to_read(ending) } else { self.answer_to_write(ending, false) }
    }

    /// Limits that read arguments are counted once those have been validated, the others at once.
    async fn count_rates(&self, policy: &TargetPolicy, facts: Facts<'_>) -> Result<(), Stop> {
        let due = |rate: &&RateLimit| rate.limit.reads_arguments() == facts.arguments.is_some();
        let (limits, mut monitored) = (policy.rate_limits.iter().map(Arc::as_ref).filter(due), Vec::new());
        let counted =
            self.gateway.rates.count(&self.gateway.ledger, &self.endpoint.name, limits, facts, &mut monitored).await;
        self.trail.lock().monitored.append(&mut monitored);
        Ok(counted.map_err(explain::breach)?)
    }

    async fn find_tool(&self, name: &str) -> Result<Arc<Tool>, Stop> {
        for freshness in [Freshness::Usable, Freshness::Recent] {
            let catalog = self.endpoint.catalogs.get(&self.peer, freshness).await;
            if let Some(tool) = catalog.map_err(|failure| self.failed(&failure))?.get(name) {
                self.trail.lock().tool = Some(self.gateway.metrics.tool_label(name));
                return Ok(tool.clone());
            }
        }
        Err(Stop::invalid_params(format!("Unknown tool: {}", quoted(name))))
    }

    async fn inject(&self, policy: &TargetPolicy) -> Result<(Vec<(String, String)>, Redactor), Stop> {
        let (mut injected, mut redactor) = (Vec::new(), Redactor::default());
        for (argument, template) in &policy.settings.inject {
            let value = Box::pin(self.snapshot.secrets.render(template, self.caller(), &mut redactor)).await;
            injected.push((argument.clone(), value.map_err(|missing| self.failed(&Failure::from(missing)))?));
        }
        Ok((injected, redactor))
    }

    fn check_conditions<'p>(
        &self,
        policy: &'p TargetPolicy,
        facts: Facts,
    ) -> Result<(Permitted, Vec<Charge<'p>>), Stop> {
        let mut trail = self.trail.lock();
        let permitted = checks::permit(&policy.rules, facts, &mut trail.monitored)?;
        trail.rule = Some(permitted.rule().id.clone());
        Ok((permitted, checks::charges(policy, &self.endpoint.name, facts, &mut trail.monitored)?))
    }

    pub(super) async fn reserve(&self, charges: &[Charge<'_>]) -> Result<Spending, Stop> {
        if charges.is_empty() {
            return Ok(Spending::default());
        }
        let mut monitored = Vec::new();
        let spending = Box::pin(limits::reserve(&self.gateway.ledger, charges, &mut monitored)).await;
        self.trail.lock().monitored.append(&mut monitored);
        Ok(spending.map_err(explain::breach)?)
    }

    pub(super) fn patience(&self, policy: &TargetPolicy) -> Duration {
        policy.settings.timeout.unwrap_or(self.endpoint.upstream.settings.timeout())
    }

    /// What is forwarded, headers included, is made from what was checked.
    pub(super) fn outgoing<'c>(&self, call: Call<'c>, round: &Round) -> Outgoing<'c> {
        let Call { name, schema, checked, mut params, redactor, .. } = call;
        let mirrored = schema.headers.iter().filter(|_| self.revision.is_stateless());
        let headers = mirrored.filter_map(|header| header.header(checked.arguments())).collect();
        match (params.member_mut("arguments"), checked.into_arguments().into()) {
            (Some(place), arguments) => *place = arguments,
            (None, arguments) => _ = params.insert("arguments".to_owned(), arguments),
        }
        round.add_to(&mut params);
        Outgoing { method: Method::CallTool, params, tool: Some(name), headers, redactor }
    }

    pub(super) fn note_arguments(&self, arguments: &Object) {
        if self.snapshot.config.audit.arguments {
            self.trail.lock().arguments = Some(arguments.clone().into());
        }
    }
}
