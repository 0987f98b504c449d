//! The inputs of an expression: what it can read about a request.

use chrono::{DateTime, FixedOffset};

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
}

impl<'a> Facts<'a> {
    pub(crate) fn new(caller: &'a Caller, kind: TargetKind, name: &'a str) -> Self {
        Self { caller, kind, name, arguments: None, now: chrono::Utc::now().fixed_offset() }
    }

    pub(crate) fn with(self, arguments: &'a Object) -> Self {
        Self { arguments: Some(arguments), ..self }
    }
}
