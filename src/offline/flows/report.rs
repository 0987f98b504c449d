//! The paths of all audiences, as `toolgate flows` prints them and the console draws them.

use schemars::JsonSchema;
use serde::Serialize;

use super::paths::{AudienceFlows, FlowTarget, FlowVerdict, flows_of};
use super::{audiences, combinations, targets};
use crate::offline::project::Project;
use crate::policy::Label;

#[derive(Serialize, JsonSchema)]
pub(crate) struct FlowReport {
    pub audiences: Vec<AudienceFlows>,
    /// How many of all the audiences' paths are open.
    pub open: usize,
    /// Those of `untrusted`, `private` and `outbound` that nothing which is allowed has. While one is missing, there is no
    /// path to judge.
    pub missing: Vec<&'static str>,
    /// What some rule allows, and no label covers.
    pub unlabelled: Vec<FlowTarget>,
}

/// With `roles`, every audience is a caller who holds just those. The error names a role that no rule knows.
pub(crate) fn find_flows(project: &Project, roles: &[String]) -> Result<FlowReport, String> {
    let callables = targets::all(project);
    let profiles = if roles.is_empty() { audiences::all(project) } else { audiences::holding(project, roles)? };
    let mut audiences = Vec::from_iter(profiles.iter().map(|profile| flows_of(profile, &callables)));
    let mut parts = profiles;
    if roles.is_empty() {
        parts.extend(audiences::with_tested_roles(project, &parts));
    } else {
        let without_roles = audiences::all(project).into_iter().filter(|other| other.caller.roles.is_empty());
        let joined = without_roles.flat_map(|other| Vec::from_iter(parts.iter().filter_map(|held| held.with(&other))));
        parts.extend(Vec::from_iter(joined));
    }
    audiences.extend(combinations::worse_than(&audiences, &parts, &callables));
    let exits = audiences.iter().flat_map(|audience| &audience.outbound);
    let is_given = |name: &str| callables.iter().flat_map(|callable| &callable.labels).any(|label| label.name == name);
    Ok(FlowReport {
        open: exits.filter(|exit| exit.verdict == FlowVerdict::Open).count(),
        missing: Label::STANDARD.into_iter().filter(|name| !is_given(name)).collect(),
        unlabelled: callables.iter().filter(|callable| callable.labels.is_empty()).map(FlowTarget::of).collect(),
        audiences,
    })
}

impl FlowReport {
    /// Whether no policy gives any of the three labels, so that the report shows nothing.
    pub(crate) fn is_unlabelled(&self) -> bool {
        self.missing.len() == Label::STANDARD.len()
    }
}
