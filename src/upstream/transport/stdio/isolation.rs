//! Which callers share a process.

use crate::caller::Caller;
use crate::config::Config;
use crate::crypto::digest::{self, Digest};
use crate::policy::{Expression, Facts, TargetKind};
use crate::upstream::outcome::{Failure, FailureKind};
use crate::yaml::Problem;

pub(crate) enum Isolation {
    /// Everyone reaches the same server.
    Shared,
    Caller,
    /// The callers for whom the expression has one value share a process.
    Group(Box<Expression>),
}

impl Isolation {
    pub(crate) fn compile(config: &Config, upstream: &str) -> Result<Self, Problem> {
        let settings = &config.upstreams[upstream];
        let Some(source) = settings.process_group() else {
            return Ok(if settings.is_one_server() { Self::Shared } else { Self::Caller });
        };
        let at = config.at("/upstreams").key(upstream).key("isolation").key("by");
        let expression = Expression::compile(source, &at)?;
        if expression.varies_by_call() || expression.reads_tool() || !expression.reads_caller() {
            return Err(at.error("`by` must read `caller`, and nothing else"));
        }
        Ok(Self::Group(Box::new(expression)))
    }

    /// Whose processes the caller uses. `None` is for everyone's. It fails for a caller who belongs to no group.
    pub(crate) fn owner(&self, caller: &Caller) -> Result<Option<Digest>, Failure> {
        let by = match self {
            Self::Shared => return Ok(None),
            Self::Caller => return Ok(Some(caller.identity)),
            Self::Group(by) => by,
        };
        let cause = match by.text(Facts::new(caller, TargetKind::Tool, "")) {
            Ok(group) if !group.is_empty() => return Ok(Some(digest::of_fields([group]))),
            Ok(_) => "it is empty".to_owned(),
            Err(cause) => cause,
        };
        Err(Failure::new(FailureKind::NoCredential, format!("`isolation.by` has no value for this caller: {cause}")))
    }
}
