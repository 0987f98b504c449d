//! Compiles policy files. After loading, every decision is a pure function.

mod access;
mod audience;
mod compiled;
mod conflicts;
mod decide;
mod expression;
mod facts;
mod fragment;
mod functions;
mod limit;
mod load;
mod rule;
mod settings;
mod source;
pub(crate) mod spec;
mod target;
mod uri;

pub(crate) use self::access::UpstreamAccess;
pub(crate) use self::compiled::{Embedding, Policy, TargetPolicy};
pub(crate) use self::decide::{Authorized, Denial, Permitted, Rules, Visibility};
pub(crate) use self::expression::{ArgumentUse, Expression};
pub(crate) use self::facts::Facts;
pub(crate) use self::limit::{Budget, Holder, Limit, RateLimit};
pub(crate) use self::load::{Policies, policy_files};
pub(crate) use self::rule::{Effect, Evaluation, Rule};
pub(crate) use self::settings::{KeySettings, KeySource, ToolEntry};
pub(crate) use self::target::{Names, TargetKind};
