//! Finds the upstream that a call to an endpoint is for, and that upstream's own name for the target.

use super::call::OfflineCall;
use super::outcome::OfflineDecision;
use crate::config::endpoint::{MergedEndpoint, SEPARATOR};
use crate::gateway::Code;
use crate::offline::project::Project;
use crate::policy::{Policy, TargetKind, ToolName, UriOwner};
use crate::text::quoted;

pub(crate) enum Resolution<'a> {
    /// The call as its upstream's policy sees it.
    Resolved(OfflineCall, &'a Policy),
    /// The endpoint refuses the call, because it is for no upstream or for several.
    Refused(OfflineDecision),
}

/// The call's `upstream` may be an endpoint, and its name is then the one that clients see there. A call to an upstream
/// stays as it is. Fails if the config has neither of that name.
pub(crate) fn resolve_call(project: &Project, call: OfflineCall) -> Result<Resolution<'_>, String> {
    let Some(endpoint) = project.endpoint(&call.upstream)? else {
        let policy = project.policy(&call.upstream)?;
        return Ok(Resolution::Resolved(call, policy));
    };
    let policies = endpoint.upstreams.iter().map(|member| project.policy(member).map(|policy| &**policy));
    let policies = policies.collect::<Result<Vec<_>, _>>()?;
    let found = match call.kind {
        TargetKind::Tool => find_tool(endpoint, &policies, &call),
        TargetKind::Prompt => find_name(endpoint, &call),
        TargetKind::Resource => find_resource(endpoint, &policies, &call),
    };
    Ok(match found {
        Ok((index, name)) => {
            let upstream = endpoint.upstreams[index].clone();
            Resolution::Resolved(OfflineCall { upstream, name, ..call }, policies[index])
        }
        Err(cause) => Resolution::Refused(OfflineDecision {
            outcome: Code::Forbidden.as_str(),
            hint: Some(cause),
            ..OfflineDecision::default()
        }),
    })
}

/// A member's place among the endpoint's upstreams and its name for the target, or why there is none.
type Found = Result<(usize, String), String>;

fn find_name(endpoint: &MergedEndpoint, call: &OfflineCall) -> Found {
    let member = endpoint.resolve(&call.name).ok_or_else(|| unknown_name(endpoint, call, &call.name))?;
    Ok((member.index, member.name.to_owned()))
}

/// A client calls a tool by its listed name, and names the operation in an argument. So in `TOOL#OPERATION`, only the
/// tool is resolved.
fn find_tool(endpoint: &MergedEndpoint, policies: &[&Policy], call: &OfflineCall) -> Found {
    for ToolName { tool: listed, operation } in ToolName::readings(&call.name) {
        let Some(member) = endpoint.resolve(listed).or_else(|| endpoint.split(listed)) else { continue };
        if policies[member.index].tool(member.name).settings.operations.is_none() {
            continue;
        }
        if endpoint.rename.contains_key(listed) {
            return Err(unknown_name(endpoint, call, listed));
        }
        return Ok((member.index, ToolName { tool: member.name, operation }.to_string()));
    }
    find_name(endpoint, call)
}

fn find_resource(endpoint: &MergedEndpoint, policies: &[&Policy], call: &OfflineCall) -> Found {
    match UriOwner::of_read(policies.iter().copied(), call.facts(None)) {
        UriOwner::One(index) => Ok((index, call.name.clone())),
        UriOwner::Several(indexes) => {
            let names = Vec::from_iter(indexes.into_iter().map(|index| quoted(&endpoint.upstreams[index])));
            Err(format!("several upstreams of `{}` allow this URI: {}", call.upstream, names.join(", ")))
        }
        UriOwner::None => Err(format!("no upstream of `{}` allows this URI", call.upstream)),
    }
}

fn unknown_name(endpoint: &MergedEndpoint, call: &OfflineCall, listed: &str) -> String {
    let advice = match endpoint.rename.get(listed) {
        Some(new_name) => format!("it is renamed to {}", quoted(new_name)),
        None => format!("a name there is UPSTREAM{SEPARATOR}NAME, for one of its upstreams"),
    };
    format!("`{}` has no {} {}; {advice}", call.upstream, call.kind.as_str(), quoted(listed))
}
