//! Decides one call without a running gateway, by running the gateway's decision in an offline environment.
//!
//! Some inputs may be unknown, such as a secret's value or what an audit line leaves out. The decision then runs once
//! for the best case and once for the worst, and only an outcome that both share is certain.

mod call;
mod decide_call;
mod decider;
mod environment;
mod explain;
mod fact_source;
mod given;
mod outcome;
mod resolve;
mod result;
mod unknowns;

pub(crate) use self::call::{CallerSpec, ConfirmAnswer, OfflineCall, parse_arguments};
pub(crate) use self::decide_call::decide_call;
pub(super) use self::decider::{Decider, Scenario};
pub(super) use self::explain::one_line;
pub(crate) use self::explain::{explain_filters, explain_labels, explain_limits, explain_rules};
pub(crate) use self::given::{check_given, given_facts};
pub(crate) use self::outcome::OfflineDecision;
pub(super) use self::outcome::{ALLOW, CANNOT_TELL, INVALID_PARAMS};
pub(crate) use self::resolve::{Resolution, resolve_call};
pub(crate) use self::result::{GivenResult, filter_result};
pub(super) use self::unknowns::{UnknownMembers, Unknowns};
