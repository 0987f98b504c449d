//! Checks the `inject` of a tool entry. Under a wrong name, it leaves the real argument to the model.

use serde_json::Value;

use super::pinned::PinnedTool;
use super::schemas::Constrained;
use crate::policy::ToolEntry;
use crate::policy::syntax::Kinds;
use crate::text::{closest, near_miss};
use crate::yaml::{Location, Problem, Problems};

pub(super) fn check(entry: &ToolEntry, tools: &[&PinnedTool], problems: &mut Problems) {
    let tools: Vec<_> = tools.iter().copied().filter(|tool| tool.tool.schema.is_ok()).collect();
    for (argument, template) in &entry.inject {
        let at = entry.source.at().key("inject").key(argument);
        if let Some(problem) = check_name(argument, &tools, &at) {
            problems.push(problem);
        }
        let Some(text) = template.literal() else { continue };
        if ["{caller.", "$caller.", "{secrets.", "$secrets."].iter().any(|start| text.contains(start))
            || text.starts_with("caller.")
        {
            let problem = at.error("this is sent as it is written").help("a reference looks like `${caller.subject}`");
            problems.push(problem.warning());
        }
        let constrained = Constrained::arguments(&tools).member(argument);
        let converted = serde_json::from_str(&text).ok().filter(|_| !constrained.kinds().overlaps(Kinds::STRING));
        if let Some(mistake) = constrained.check_value(&converted.unwrap_or(Value::String(text))) {
            problems.push(at.error(mistake.message).help("every call of the tool will fail").warning());
        }
    }
}

/// An entry may cover tools that have no use for the argument, as long as one tool has. A server may also take an argument
/// that it does not list, which the policy says by naming it in its own `schema`.
fn check_name(argument: &str, tools: &[&PinnedTool], at: &Location) -> Option<Problem> {
    let (having, lacking): (Vec<&PinnedTool>, Vec<_>) =
        tools.iter().partition(|tool| tool.signature().combined_view().declares(argument));
    let with_similar = lacking.iter().find_map(|tool| Some((*tool, similar_name(argument, tool, having.is_empty())?)));
    let (tool, help) = match with_similar {
        Some((tool, meant)) => (tool, format!("did you mean `{meant}`? As it is, the model chooses that one")),
        None if having.is_empty() => {
            (*lacking.first()?, "if the server takes it all the same, list it under `schema.properties`".to_owned())
        }
        None => return None,
    };
    Some(at.key_error(format!("the tool `{}` has no argument `{argument}`", tool.name())).help(help).warning())
}

/// An argument of the tool that is not injected and may be meant by `argument`: `tenant` or `tenantId` for `tenant_id`.
/// A looser likeness counts if the name is sure to be wrong.
fn similar_name<'a>(argument: &str, tool: &'a PinnedTool, is_wrong: bool) -> Option<&'a str> {
    let view = tool.signature().server_view();
    let names = view.names().filter(|name| !tool.policy.settings.inject.contains_key(*name));
    let stem = |name: &str| {
        let letters = name.to_lowercase().replace(['_', '-'], "");
        letters.strip_suffix("id").or(letters.strip_suffix("name")).unwrap_or(&letters).to_owned()
    };
    let same_stem = names.clone().find(|name| !stem(name).is_empty() && stem(name) == stem(argument));
    same_stem.or_else(|| if is_wrong { closest(argument, names) } else { near_miss(argument, names) })
}
