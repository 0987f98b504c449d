//! Whether a call has the approvals that the policy asks for.

use crate::policy::{ApprovalRule, Permitted};

/// Proof that a call needs no approval, or has used one up. Only [`Self::check`] makes one.
#[must_use]
pub(crate) struct Approved(());

impl Approved {
    /// The error is the first rule that is not satisfied.
    pub(crate) fn check(
        permitted: &Permitted,
        is_satisfied: impl Fn(&ApprovalRule) -> bool,
    ) -> Result<Self, &ApprovalRule> {
        match permitted.approvals().iter().find(|rule| !is_satisfied(rule)) {
            Some(unsatisfied) => Err(unsatisfied),
            None => Ok(Self(())),
        }
    }
}
