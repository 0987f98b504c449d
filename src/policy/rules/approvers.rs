//! What an `approve` rule asks for: who must approve, how many of them, and how soon.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use crate::caller::Caller;
use crate::crypto::digest;
use crate::policy::matching::{Audience, Membership};
use crate::policy::spec::{self, Callers};
use crate::text::fold_case;
use crate::yaml::{Location, Problem};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(24 * 3600);
const MIN_EXPIRY: Duration = Duration::from_secs(1);
/// A request lives for twice this at most. The block list remembers a block for longer than that.
const MAX_EXPIRY: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct Approvers {
    pub by: Audience,
    pub count: usize,
    pub expires: Duration,
    /// A digest of the rule's id and its `by`. An approval counts only for the rules whose digests it has, so one that
    /// was given before `by` changed does not.
    pub digest: String,
}

impl Approvers {
    /// Returns the rule's targets too, since they are in the same mapping. `at` is that mapping.
    pub(super) fn compile(id: &str, spec: spec::Approve, at: &Location) -> Result<(Self, spec::Targets), Problem> {
        let spec::Approve { tools, resources, prompts, except, by, count, expires } = spec;
        let expires = expires.map_or(DEFAULT_EXPIRY, |expires| expires.0);
        if !(MIN_EXPIRY..=MAX_EXPIRY).contains(&expires) {
            return Err(at.key("expires").error("must be from 1s to 30d"));
        }
        let by = Audience::granted(Some(by));
        let Callers { roles, subjects, issuers, scopes, claims } = by.callers();
        let count = count.unwrap_or(1);
        if !subjects.is_empty() && BTreeSet::from_iter(subjects.iter().map(|subject| fold_case(subject))).len() < count
        {
            return Err(at.key("count").error(format!("`by` names fewer than {count} different subjects")));
        }
        let digest = digest::sha256(json!([id, roles, subjects, issuers, scopes, claims]).to_string().as_bytes());
        let approvers = Self { by, count, expires, digest: digest::short(&digest) };
        Ok((approvers, spec::Targets { tools, resources, prompts, except }))
    }

    /// A missing or doubtful claim never qualifies.
    pub(crate) fn include(&self, person: &Caller) -> bool {
        self.by.membership(person) == Membership::Member
    }
}

impl std::fmt::Display for Approvers {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.count {
            1 => write!(f, "{}", self.by),
            count => write!(f, "{count} people ({})", self.by),
        }
    }
}
