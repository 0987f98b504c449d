//! Which of an endpoint's upstreams a resource belongs to. URIs are not rewritten, so the policies decide.

use super::compiled::Policy;
use super::condition::Facts;
use super::matching::TargetKind;
use crate::caller::Caller;

/// Upstreams are given by their places among the policies.
#[must_use]
pub(crate) enum UriOwner {
    /// The only upstream that allows the read. If none does, it is the first whose rules give a reason to refuse it.
    One(usize),
    Several(Vec<usize>),
    None,
}

impl UriOwner {
    pub(crate) fn find<'a>(policies: impl Iterator<Item = &'a Policy>, caller: &Caller, uri: &str) -> Self {
        Self::of_read(policies, Facts::new(caller, TargetKind::Resource, uri))
    }

    /// For a read that `facts` describe, which may be at another time than now.
    pub(crate) fn of_read<'a>(policies: impl Iterator<Item = &'a Policy>, facts: Facts) -> Self {
        let mut allowing = Vec::new();
        let mut refusing = None;
        for (index, policy) in policies.enumerate() {
            match policy.rules_for(TargetKind::Resource, facts.name).decide(facts.postponing()) {
                Ok(_) => allowing.push(index),
                Err(denial) if denial.rule.is_some() => refusing = refusing.or(Some(index)),
                Err(_) => {}
            }
        }
        match allowing[..] {
            [] => refusing.map_or(Self::None, Self::One),
            [only] => Self::One(only),
            _ => Self::Several(allowing),
        }
    }
}
