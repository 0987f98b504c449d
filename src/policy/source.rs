//! The position of a rule, a limit or a tool entry in the policy files, for error messages.

use std::sync::Arc;

use crate::yaml::{Document, Location};

#[derive(Clone)]
pub(crate) struct Source {
    /// A [text-only](Document::text_only) copy, since it stays in memory for as long as the policy is in force.
    pub(super) document: Arc<Document>,
    pub(super) pointer: String,
}

impl Source {
    pub(crate) fn at(&self) -> Location<'_> {
        self.document.at(&self.pointer)
    }

    /// Whether the file says `upstream: "*"`.
    pub(crate) fn applies_to_every_upstream(&self) -> bool {
        self.document.value()["upstream"] == "*"
    }
}
