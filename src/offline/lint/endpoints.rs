//! Checks the names that an endpoint lists, and that a token can open it.

use crate::auth::audiences_allow_endpoint;
use crate::config::Config;
use crate::config::endpoint::MergedEndpoint;
use crate::offline::project::Project;
use crate::policy::{Effect, Policy, Rules, TargetKind};
use crate::text::quoted;
use crate::yaml::{Location, Problems};

/// Model APIs allow 64 characters in a tool's name, and clients add a prefix of their own.
const MAX_NAME_CHARACTERS: usize = 48;

pub(super) fn check(project: &Project, name: &str, endpoint: &MergedEndpoint, problems: &mut Problems) {
    let at = project.config.at("/endpoints").key(name);
    for (index, upstream) in endpoint.upstreams.iter().enumerate() {
        let Ok(policy) = project.policy(upstream) else { continue };
        check_policy_names(project, name, endpoint, upstream, policy, problems);
        for tool in project.tool_names(upstream, policy) {
            let listed = endpoint.listed_name(upstream, tool);
            // A new name is checked where it is written.
            let is_renamed = endpoint.split(&listed).is_none();
            if let Some(fault) = name_fault(&listed)
                && !is_renamed
                && may_allow_tool(project, upstream, policy, tool)
            {
                let help = format!("give it another name under the endpoint's `rename`, as `{listed}: NEW_NAME`");
                problems.push(at.key("upstreams").key(index).error(fault).help(help).warning());
            }
        }
    }
    check_renames(project, endpoint, &at.key("rename"), problems);
    check_audiences(&project.config, name, endpoint, problems);
}

/// A policy knows only the upstream's own names, so a deny or a limit on an endpoint's name would guard nothing.
fn check_policy_names(
    project: &Project,
    name: &str,
    endpoint: &MergedEndpoint,
    upstream: &str,
    policy: &Policy,
    problems: &mut Problems,
) {
    let with_targets = (policy.rules.iter().map(|rule| (&rule.targets, &rule.source)))
        .chain(policy.limits().map(|limit| (&limit.targets, &limit.source)))
        .chain(policy.filters.iter().map(|filter| (&filter.targets, &filter.source)));
    let in_targets = with_targets.flat_map(|(targets, source)| {
        let lists = [&targets.tools, &targets.prompts].into_iter().flat_map(|names| [&names.listed, &names.except]);
        lists.flatten().map(move |pattern| (pattern, source))
    });
    for (pattern, source) in in_targets.chain(policy.tool_entries.iter().map(|entry| (&entry.pattern, &entry.source))) {
        let written = policy.read_tool_name(pattern.as_str()).tool;
        let is_own_tool =
            project.pinned.get(upstream).is_some_and(|tools| tools.keys().any(|tool| pattern.matches(tool)));
        if let Some(member) = endpoint.split(written).or_else(|| endpoint.resolve(written))
            && member.upstream == upstream
            && member.name != written
            && !is_own_tool
        {
            let message =
                format!("{} is a name on the endpoint `{name}`, and a policy does not see those", quoted(written));
            let help = format!("write the name that `{upstream}` itself uses, {}", quoted(member.name));
            problems.push(source.at().error(message).help(help).warning());
        }
    }
}

fn check_renames(project: &Project, endpoint: &MergedEndpoint, at: &Location, problems: &mut Problems) {
    for (old_name, new_name) in &endpoint.rename {
        let Some(member) = endpoint.split(old_name) else { continue };
        let Ok(policy) = project.policy(member.upstream) else { continue };
        let at = at.key(old_name);
        let lacking = project.pinned.get(member.upstream).filter(|tools| !tools.contains_key(member.name));
        if let Some(tools) = lacking {
            if !may_allow(&policy.rules_for(TargetKind::Prompt, member.name)) {
                let message = format!(
                    "the lock file of `{}` has no tool {}, and no rule allows such a prompt",
                    member.upstream,
                    quoted(member.name)
                );
                let problem = at.key_error(message).help("if the server has changed, run `toolgate pin`");
                problems.push(problem.suggest(member.name, tools.keys().map(String::as_str)).warning());
            }
        } else if let Some(fault) = name_fault(new_name)
            && may_allow_tool(project, member.upstream, policy, member.name)
        {
            problems.push(at.error(fault).help("choose another name").warning());
        }
    }
}

/// Why a model API may refuse a tool with this name.
fn name_fault(name: &str) -> Option<String> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    let fault = if !name.chars().all(is_plain) {
        "has characters other than A-Z, a-z, 0-9, _ and -".to_owned()
    } else if name.len() > MAX_NAME_CHARACTERS {
        format!("has {} characters, and above {MAX_NAME_CHARACTERS} a client's prefix may not fit", name.len())
    } else {
        return None;
    };
    Some(format!("model APIs may refuse the tool name {}: it {fault}", quoted(name)))
}

fn may_allow_tool(project: &Project, upstream: &str, policy: &Policy, tool: &str) -> bool {
    project.policies_of_tool(upstream, policy, tool).iter().any(|callable| may_allow(&callable.rules))
}

/// Whether there is an allow that no deny always beats.
fn may_allow(rules: &Rules) -> bool {
    let mut allows = rules.iter().filter(|rule| rule.effect == Effect::Allow);
    allows.any(|allow| !rules.iter().any(|deny| deny.always_overrides(allow)))
}

/// An issuer may be meant only for the members' own URLs, so nothing is said if another one serves the endpoint.
fn check_audiences(config: &Config, name: &str, endpoint: &MergedEndpoint, problems: &mut Problems) {
    if config.auth.issuer_settings().any(|issuer| audiences_allow_endpoint(config, issuer.audiences, name)) {
        return;
    }
    let of_jwt =
        config.auth.jwt.iter().enumerate().map(|(index, jwt)| (config.at("/auth/jwt").key(index), jwt.common()));
    let of_introspection = config.auth.introspection.iter().map(|it| (config.at("/auth/introspection"), it.common()));
    for (at, issuer) in of_jwt.chain(of_introspection) {
        if endpoint.upstreams.iter().any(|member| audiences_allow_endpoint(config, issuer.audiences, member)) {
            let message = format!("no token can open the endpoint `{name}`, because each audience is another URL");
            let help = format!("a token for a member does not open the endpoint; add the URL that ends in /mcp/{name}");
            problems.push(at.key("audiences").key_error(message).help(help).warning());
        }
    }
}
