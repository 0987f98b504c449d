//! Rate limits and budgets as a policy states them. The counting is in [`crate::limits`].

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::condition::{Expression, Facts};
use super::matching::{Audience, Membership, Targets};
use super::shared_counters::SharedCounters;
use super::source::Source;
use super::spec::{self, Mode, Sum};
use crate::caller::Caller;
use crate::crypto::digest::{self, Digest};
use crate::names::UpstreamName;
use crate::text::truncate;
use crate::yaml::Problem;

/// The longest that a rate limit's burst may take to refill: 100 years.
const MAX_REFILL_SECONDS: f64 = 100.0 * 366.0 * 86_400.0;

pub(crate) struct RateLimit {
    pub limit: Limit,
    pub calls: NonZeroU32,
    pub burst: NonZeroU32,
}

pub(crate) struct Budget {
    pub limit: Limit,
    pub sum: Expression,
    pub max: f64,
}

/// What rate limits and budgets have in common.
pub(crate) struct Limit {
    pub id: String,
    pub targets: Targets,
    audience: Audience,
    pub when: Option<Expression>,
    by: CountedBy,
    /// `None` unless the limit has `across_upstreams`.
    pub shared: Option<SharedCounters>,
    pub per: Duration,
    pub reason: Option<String>,
    pub monitor: bool,
    pub source: Source,
}

/// Which requests share a counter.
enum CountedBy {
    Caller,
    Global,
    Value(Box<Expression>),
}

/// Identifies which of a limit's counters a request is charged to.
pub(crate) struct Holder<'a> {
    /// `None` for the one counter of a global limit.
    pub digest: Option<Digest>,
    /// A readable name for the counter: a subject, `global`, or the value of `by`.
    pub label: Cow<'a, str>,
}

impl<'a> Holder<'a> {
    fn caller(caller: &'a Caller) -> Self {
        Self { digest: Some(caller.identity), label: caller.subject.as_str().into() }
    }
}

impl Limit {
    fn compile(spec: spec::Limit, source: Source, of_file: &SharedCounters) -> Result<Self, Problem> {
        let at = source.at();
        if spec.per.0.as_millis() == 0 {
            return Err(at.key("per").error("`per` must be at least 1ms"));
        }
        let spec::Limit { tools, resources, prompts, except, .. } = spec;
        let targets = Targets::new(&spec::Targets { tools, resources, prompts, except });
        if targets.is_empty() {
            return Err(at.key("id").error("the limit names no tool, resource or prompt"));
        }
        let by = match spec.by.as_deref().map(str::trim) {
            None | Some("caller") => CountedBy::Caller,
            Some("global") => CountedBy::Global,
            Some(expression) => CountedBy::Value(Expression::compile(expression, &at.key("by"))?.into()),
        };
        Ok(Self {
            id: spec.id,
            targets,
            when: spec.when.map(|when| Expression::compile(&when, &at.key("when"))).transpose()?,
            audience: Audience::restricted(spec.to),
            by,
            shared: spec.across_upstreams.then(|| of_file.clone()),
            per: spec.per.0,
            reason: spec.reason,
            monitor: spec.mode == Mode::Monitor,
            source,
        })
    }

    /// A limit also applies to a caller of whom its `to` is in doubt, and where its `when` cannot be evaluated.
    pub(crate) fn applies(&self, facts: Facts) -> bool {
        matches!(self.audience.membership(facts.caller), Membership::Member | Membership::InDoubt(_))
            && self.when.as_ref().is_none_or(|when| when.catches(facts) != Ok(false))
    }

    /// What the counters for a request to `upstream` belong to: that upstream, or the limit's file.
    pub(crate) fn counter_owner<'a>(&'a self, upstream: &'a UpstreamName) -> &'a Arc<str> {
        self.shared.as_ref().map_or(upstream.label(), |shared| &shared.owner)
    }

    pub(crate) fn audience(&self) -> &Audience {
        &self.audience
    }

    pub(crate) fn by(&self) -> Option<&Expression> {
        if let CountedBy::Value(expression) = &self.by { Some(expression) } else { None }
    }

    /// The limit's `when` and `by` expressions.
    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.when.iter().chain(self.by())
    }

    pub(crate) fn reads_arguments(&self) -> bool {
        self.expressions().any(Expression::reads_arguments)
    }

    pub(crate) fn holder<'a>(&self, facts: Facts<'a>) -> Result<Holder<'a>, String> {
        Ok(match &self.by {
            CountedBy::Caller => Holder::caller(facts.caller),
            // A completion has no arguments, and is counted for its caller instead.
            CountedBy::Value(expression) if facts.arguments.is_none() && expression.reads_arguments() => {
                Holder::caller(facts.caller)
            }
            CountedBy::Global => Holder { digest: None, label: "global".into() },
            CountedBy::Value(expression) => {
                let value = expression.text(facts)?;
                Holder { digest: Some(digest::of_fields([&value])), label: truncate(&value, 200).into_owned().into() }
            }
        })
    }
}

impl RateLimit {
    pub(super) fn compile(spec: spec::RateLimit, source: Source, of_file: &SharedCounters) -> Result<Self, Problem> {
        let burst = spec.burst.unwrap_or(spec.calls);
        let refill_seconds = spec.limit.per.0.as_secs_f64() * f64::from(burst.get()) / f64::from(spec.calls.get());
        if refill_seconds > MAX_REFILL_SECONDS {
            return Err(source.at().key("burst").error("at this rate the burst takes more than 100 years to refill"));
        }
        Ok(Self { limit: Limit::compile(spec.limit, source, of_file)?, calls: spec.calls, burst })
    }

    /// How long one call takes to refill.
    pub(crate) fn interval(&self) -> Duration {
        (self.limit.per / self.calls.get()).max(Duration::from_nanos(1))
    }
}

impl Budget {
    pub(super) fn compile(spec: spec::Budget, source: Source, of_file: &SharedCounters) -> Result<Self, Problem> {
        let sum = match spec.sum.unwrap_or(Sum::Constant(1.0)) {
            Sum::Expression(expression) => expression,
            Sum::Constant(amount) => format!("{amount:?}"),
        };
        let sum = Expression::compile(&sum, &source.at().key("sum"))?;
        Ok(Self { sum, limit: Limit::compile(spec.limit, source, of_file)?, max: spec.max })
    }

    pub(crate) fn reads_arguments(&self) -> bool {
        self.limit.reads_arguments() || self.sum.reads_arguments()
    }

    /// What the request costs. A negative amount is an error, because it would refill the budget.
    pub(crate) fn amount(&self, facts: Facts) -> Result<f64, String> {
        let amount = self.sum.number(facts)?;
        if amount < 0.0 {
            return Err("the result is negative".to_owned());
        }
        Ok(amount)
    }
}
