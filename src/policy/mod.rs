//! Loads and compiles policy files. After loading, every decision is a pure function.
//!
//! [`spec`] is the file format, and [`load`] compiles the files into one [`Policy`] for each upstream. A policy holds
//! [`rules`], the rate limits and budgets of [`limit`], the filters on results of [`filter`], and the settings of [`tools`].
//! Rules, limits and filters select their requests by [`matching`] callers and targets, and by a CEL [`condition`].
//! A condition can also read a [`lookup`], and the [`label`]s on the caller's earlier calls. The gateway fetches those.

mod access;
mod compiled;
mod condition;
mod filter;
mod label;
mod limit;
mod load;
mod lookup;
mod lookup_tool;
mod matching;
mod rules;
mod shared_counters;
mod source;
pub(crate) mod spec;
mod tools;
mod uri_owner;

pub(crate) use self::access::UpstreamAccess;
pub(crate) use self::compiled::{Embedding, Policy, TargetPolicy};
pub(crate) use self::condition::{ArgumentUse, Expression, Facts, Fetched, LookupValue, MissingFact, syntax};
pub(crate) use self::filter::ResultFilter;
pub(crate) use self::label::Label;
pub(crate) use self::limit::{Budget, Holder, Limit, RateLimit};
pub(crate) use self::load::{Policies, policy_files};
pub(crate) use self::lookup::Lookup;
pub(crate) use self::lookup_tool::LookupTool;
pub(crate) use self::matching::{Audience, TargetKind, Targets, ToolName};
pub(crate) use self::rules::{
    ApprovalRule, Authorized, Consulted, Denial, Effect, Evaluation, Permitted, Rule, Rules, Visibility,
};
pub(crate) use self::tools::{
    KEEP_UNKNOWN, KeySettings, KeySource, Operations, SchemaFragment, ToolEntry, Verify, WriteFinding,
};
pub(crate) use self::uri_owner::UriOwner;
