//! `idempotency.verify`: the conditions by which an unknown write settles itself.

use std::time::Duration;

use crate::policy::condition::{Expression, Facts, MissingFact, Scope};
use crate::policy::matching::Targets;
use crate::policy::spec::{self, Key, KeyNeed, OnUnknown};
use crate::yaml::{Location, Problem};

/// A record whose outcome is unknown is kept for at least this long.
pub(crate) const KEEP_UNKNOWN: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Verify {
    pub done: Expression,
    pub not_run: Option<Expression>,
    /// `None` stands for the `max_duration` under which the write was claimed.
    pub not_run_after: Option<Duration>,
    /// The tools of the entry that it stands in.
    pub targets: Targets,
}

/// What the conditions say of a write.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub(crate) enum WriteFinding {
    Done,
    NotRun,
    /// Both conditions hold, neither does, or one cannot be evaluated.
    Inconclusive,
}

impl Verify {
    /// `at` is the `idempotency` mapping.
    pub(super) fn compile(
        tools: &str,
        idempotency: &spec::Idempotency,
        at: &Location,
    ) -> Result<Option<Self>, Problem> {
        let Some(spec) = &idempotency.verify else { return Ok(None) };
        let at = at.key("verify");
        if idempotency.key == Some(Key::Given(KeyNeed::None)) {
            return Err(at.key_error("`verify` has no effect under `key: none`, which keeps no records"));
        }
        if idempotency.on_unknown == Some(OnUnknown::Retry) {
            return Err(
                at.key_error("`verify` cannot go with `on_unknown: retry`, which sends a write again unchecked")
            );
        }
        match spec.not_run_after {
            Some(_) if spec.not_run.is_none() => {
                return Err(at.key("not_run_after").key_error("`not_run_after` has no effect without `not_run`"));
            }
            Some(after) if after.0.as_millis() == 0 => {
                return Err(at.key("not_run_after").error("`not_run_after` must be at least 1ms"));
            }
            Some(after) if after.0 > KEEP_UNKNOWN => {
                return Err(at
                    .key("not_run_after")
                    .error("`not_run_after` must be at most 7d, for which a record is kept"));
            }
            _ => {}
        }
        if spec.not_run.as_ref() == Some(&spec.done) {
            return Err(at.key("not_run").error("`not_run` is the same as `done`, so no write could be settled"));
        }
        let compile = |key: &str, source: &str| {
            let condition = Expression::compile_in(Scope::Verify, source, &at.key(key))?;
            if condition.lookups.is_empty() {
                let help = "only the server can tell what became of a write; read its answer as `lookups.NAME`";
                return Err(at.key(key).error(format!("`{key}` reads no lookup")).help(help));
            }
            Ok(condition)
        };
        Ok(Some(Self {
            done: compile("done", &spec.done)?,
            not_run: spec.not_run.as_ref().map(|source| compile("not_run", source)).transpose()?,
            not_run_after: spec.not_run_after.map(|after| after.0),
            targets: Targets::new(&spec::Targets { tools: vec![tools.to_owned()], ..spec::Targets::default() }),
        }))
    }

    /// Each condition with its key.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = (&'static str, &Expression)> {
        [("done", &self.done)].into_iter().chain(self.not_run.iter().map(|not_run| ("not_run", not_run)))
    }

    /// The name of the next lookup that [`Self::find`] needs.
    pub(crate) fn missing_lookup(&self, facts: Facts) -> Option<String> {
        self.conditions().find_map(|(_, condition)| match condition.missing_fact(facts)? {
            MissingFact::Lookup(name) => Some(name),
            MissingFact::Seen => None,
        })
    }

    /// The error says which condition cannot be evaluated, and why.
    pub(crate) fn find(&self, facts: Facts) -> Result<WriteFinding, String> {
        let holds = |key: &str, condition: &Expression| {
            condition.holds(facts).map_err(|cause| format!("`{key}` cannot be evaluated ({cause})"))
        };
        let is_done = holds("done", &self.done)?;
        let has_not_run = self.not_run.as_ref().map_or(Ok(false), |not_run| holds("not_run", not_run))?;
        Ok(match (is_done, has_not_run) {
            (true, false) => WriteFinding::Done,
            (false, true) => WriteFinding::NotRun,
            _ => WriteFinding::Inconclusive,
        })
    }
}

impl WriteFinding {
    pub(crate) const ALL: [Self; 3] = [Self::Done, Self::NotRun, Self::Inconclusive];

    /// As policy tests and metrics name it.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::NotRun => "not_run",
            Self::Inconclusive => "inconclusive",
        }
    }
}
