//! The inputs of an expression: what it can read about a request.

use std::sync::{Arc, OnceLock};

use chrono::{DateTime, FixedOffset};
use serde_json::Value;

use crate::caller::Caller;
use crate::json::Object;
use crate::policy::matching::TargetKind;

#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub caller: &'a Caller,
    pub kind: TargetKind,
    /// The name of the tool or the prompt, or the URI of the resource.
    pub name: &'a str,
    /// `None` before they have been validated, and for a resource.
    pub arguments: Option<&'a Object>,
    pub now: DateTime<FixedOffset>,
    pub fetched: &'a Fetched,
    /// What becomes of a rule whose result depends on something that has not been fetched.
    pub unfetched: Unfetched,
    /// Only [`super::Expression`] sets this, for one evaluation.
    pub probe: Option<&'a Probe<'a>>,
}

/// The inputs that are not in the request. The gateway fetches each only when a condition needs it.
#[derive(Clone, Default)]
pub(crate) struct Fetched {
    /// The labels on the caller's earlier calls.
    pub seen: Option<Vec<String>>,
    /// By name, in the order in which they were made.
    pub lookups: Vec<(String, LookupValue)>,
    /// When the write that is being verified was claimed.
    pub write_started: Option<DateTime<FixedOffset>>,
}

/// `None` for a lookup that gave no value, for example because its tool reported an error.
pub(crate) type LookupValue = Option<Arc<Value>>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unfetched {
    /// The rule cannot be evaluated, which never grants.
    FailsClosed,
    /// The rule comes out in the caller's favour. Nothing may be sent on such a decision.
    IsPostponed,
}

/// An input that a condition needs, and that has not been fetched.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MissingFact {
    Seen,
    Lookup(String),
}

/// Watches one evaluation.
#[derive(Default)]
pub(crate) struct Probe<'a> {
    /// Variables, and fields of `caller`, that have no value in this evaluation.
    pub(super) hidden: &'a [&'a str],
    pub(super) first_missing: OnceLock<MissingFact>,
}

static NOTHING_FETCHED: Fetched = Fetched { seen: None, lookups: Vec::new(), write_started: None };

impl<'a> Facts<'a> {
    pub(crate) fn new(caller: &'a Caller, kind: TargetKind, name: &'a str) -> Self {
        Self::at(chrono::Utc::now().fixed_offset(), caller, kind, name)
    }

    pub(crate) fn at(now: DateTime<FixedOffset>, caller: &'a Caller, kind: TargetKind, name: &'a str) -> Self {
        let (fetched, unfetched) = (&NOTHING_FETCHED, Unfetched::FailsClosed);
        Self { caller, kind, name, arguments: None, now, fetched, unfetched, probe: None }
    }

    pub(crate) fn with(self, arguments: &'a Object) -> Self {
        Self { arguments: Some(arguments), ..self }
    }

    pub(crate) fn knowing(self, fetched: &'a Fetched) -> Self {
        Self { fetched, ..self }
    }

    /// For a decision in which every rule counts, whatever it lacks.
    pub(crate) fn concluding(self) -> Self {
        Self { unfetched: Unfetched::FailsClosed, ..self }
    }

    /// For a decision that leaves out the rules which need something to be fetched.
    pub(crate) fn postponing(self) -> Self {
        Self { unfetched: Unfetched::IsPostponed, ..self }
    }
}

impl Fetched {
    /// `None` if the lookup has not been made.
    pub(crate) fn lookup(&self, name: &str) -> Option<&LookupValue> {
        self.lookups.iter().find(|(made, _)| made == name).map(|(_, value)| value)
    }
}
