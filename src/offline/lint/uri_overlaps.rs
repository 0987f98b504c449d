//! Finds the URIs that several upstreams of an endpoint allow for one caller. The endpoint refuses those.

use indexmap::{IndexMap, IndexSet};

use crate::config::endpoint::MergedEndpoint;
use crate::offline::project::Project;
use crate::policy::{Audience, Effect, Expression, Policy, Rule};
use crate::text::{Pattern, quoted};
use crate::yaml::{Location, Problems};

/// One resource pattern of an allow, at one upstream.
struct Grant<'a> {
    upstream: &'a str,
    policy: &'a Policy,
    allow: &'a Rule,
    pattern: &'a Pattern,
    at: Location<'a>,
}

/// The upstreams at which a grant's pattern meets others in the same URIs.
struct Overlap<'a> {
    grant: &'a Grant<'a>,
    /// The first of those others.
    other: &'a Grant<'a>,
    upstreams: IndexSet<&'a str>,
}

pub(super) fn check(project: &Project, name: &str, endpoint: &MergedEndpoint, problems: &mut Problems) {
    let grants = grants(project, endpoint);
    // A rule that many upstreams share gets one warning, and not one for each pair of them.
    let mut overlaps = IndexMap::new();
    for (index, grant) in grants.iter().enumerate() {
        for other in grants[..index].iter().filter(|other| other.upstream != grant.upstream) {
            let Some(uris) = grant.shared_with(other) else { continue };
            let overlap = overlaps.entry((std::ptr::from_ref(grant.pattern), uris.to_string()));
            let overlap = overlap.or_insert_with(|| Overlap { grant, other, upstreams: IndexSet::new() });
            overlap.upstreams.extend([other.upstream, grant.upstream]);
        }
    }
    for ((_, uris), Overlap { grant, other, upstreams }) in overlaps {
        let upstreams = Vec::from_iter(upstreams.into_iter().map(quoted)).join(", ");
        let message = format!(
            "the endpoint `{name}` refuses {} to a caller who may read it on several of {upstreams}",
            quoted(&uris)
        );
        let help = if std::ptr::eq(grant.allow, other.allow) {
            "give each upstream a rule for its own URIs".to_owned()
        } else {
            format!(
                "`{}` at {} allows it too; narrow one of the two, or add `except`",
                other.allow.id,
                other.at.origin()
            )
        };
        problems.push(grant.at.error(message).help(help).warning());
    }
}

/// An allow whose condition reads the URI is left out, because its patterns do not tell what it grants.
fn grants<'a>(project: &'a Project, endpoint: &'a MergedEndpoint) -> Vec<Grant<'a>> {
    let mut grants = Vec::new();
    for upstream in &endpoint.upstreams {
        let Ok(policy) = project.policy(upstream) else { continue };
        let allows = policy.rules.iter().filter(|rule| rule.effect == Effect::Allow);
        for allow in allows.filter(|allow| !allow.when.as_ref().is_some_and(Expression::reads_tool)) {
            for (index, pattern) in allow.targets.resources.listed.iter().enumerate() {
                let at = allow.source.at().key("allow").key("resources").key(index);
                grants.push(Grant { upstream, policy, allow, pattern, at });
            }
        }
    }
    grants
}

impl Grant<'_> {
    /// URIs that both grants could give to one caller.
    fn shared_with(&self, other: &Self) -> Option<Pattern> {
        if !self.pattern.overlaps(other.pattern) || !may_share_a_caller(&self.allow.audience, &other.allow.audience) {
            return None;
        }
        // Only a `*` matches the `*` in a pattern's text, so a pattern that matches the text is at least as wide.
        let uris = if self.pattern.matches(other.pattern.as_str()) {
            other.pattern.clone()
        } else if other.pattern.matches(self.pattern.as_str()) {
            self.pattern.clone()
        } else {
            self.pattern.narrowed_by(other.pattern)?
        };
        (!self.takes_out(&uris, other) && !other.takes_out(&uris, self)).then_some(uris)
    }

    /// Whether an `except` or a deny at this grant's upstream keeps all of `uris` from the callers of both grants.
    fn takes_out(&self, uris: &Pattern, other: &Self) -> bool {
        let denies_them = |deny: &Rule| {
            (deny.always_overrides(self.allow) || deny.always_overrides(other.allow))
                && deny.targets.resources.contains_all(uris)
        };
        self.allow.targets.resources.except.iter().any(|except| except.matches(uris.as_str()))
            || self.policy.rules.iter().any(|rule| denies_them(rule))
    }
}

/// A caller has one subject and one issuer, but can have several roles, scopes and values of a claim.
fn may_share_a_caller(first: &Audience, second: &Audience) -> bool {
    let meet = |first: &[String], second: &[String]| {
        first.is_empty() || second.is_empty() || first.iter().any(|name| second.contains(name))
    };
    let (first, second) = (first.callers(), second.callers());
    meet(&first.subjects, &second.subjects) && meet(&first.issuers, &second.issuers)
}
