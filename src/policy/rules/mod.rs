//! Allow, deny, require and confirm rules, and the decision that they make together.

mod approvers;
mod decide;
mod rule;

pub(crate) use self::decide::{ApprovalRule, Authorized, Consulted, Denial, Permitted, Rules, Visibility};
pub(crate) use self::rule::{Effect, Evaluation, Rule};
