//! Who may call what.

use serde_json::{Value, json};

use crate::caller::Caller;
use crate::offline::project::Project;
use crate::policy::spec::{Confirmation, ToolEffect};
use crate::policy::{Effect, Evaluation, Facts, Policy, Rule, Rules, TargetKind, Visibility};

impl Project {
    /// A row for each allow of each tool, prompt pattern and resource pattern, and one for what nobody
    /// may call. With a `caller`, only what that caller is shown.
    pub(crate) fn access(&self, upstream: &str, policy: &Policy, caller: Option<&Caller>) -> Vec<Value> {
        let mut tools = self.tool_names(upstream, policy);
        if !self.is_pinned(upstream) {
            tools.extend(named(policy, "tools"));
        }
        let subjects = (tools.into_iter().map(|name| ("tool", name, TargetKind::Tool)))
            .chain(named(policy, "prompts").into_iter().map(|name| ("prompt", name, TargetKind::Prompt)))
            .chain(named(policy, "resources").into_iter().map(|uri| ("resource", uri, TargetKind::Resource)));
        let mut rows = Vec::new();
        for (kind, name, subject) in subjects {
            let rules = policy.rules_for(subject, name);
            if caller.is_some_and(|caller| matches!(rules.visibility(Facts::new(caller, name)), Visibility::Hidden(_)))
            {
                continue;
            }
            let effect = match policy.tool(name).settings.effect {
                _ if kind != "tool" => kind,
                Some(ToolEffect::Read) => "read",
                Some(ToolEffect::Write) => "write",
                None => "unset",
            };
            let concerns = |rule: &&Rule| {
                !rule.monitor && caller.is_none_or(|caller| !matches!(rule.judge(Facts::new(caller, name)), Evaluation::OtherCallers(key) if key != "scopes"))
            };
            let row = |allow: Option<&Rule>| {
                json!({
                    "upstream": upstream, "kind": kind, "name": name, "effect": effect, "rule": allow.map(|rule| &rule.id),
                    "who": allow.map_or("nobody".to_owned(), |rule| rule.audience.to_string()),
                    "conditions": allow.map(|allow| conditions(allow, &rules, concerns)).unwrap_or_default(),
                })
            };
            let before = rows.len();
            let allows = rules.iter().map(|rule| &**rule).filter(concerns).filter(|rule| rule.effect == Effect::Allow);
            rows.extend(allows.filter(|allow| !rules.iter().any(|deny| deny.always_beats(allow))).map(Some).map(row));
            if rows.len() == before {
                rows.push(row(None));
            }
        }
        rows
    }
}

/// What the allows list under `key`, as it is written.
fn named<'a>(policy: &'a Policy, key: &str) -> std::collections::BTreeSet<&'a str> {
    let lists = policy.rules.iter().filter_map(|rule| rule.source.at().key("allow").key(key).value()?.as_array());
    lists.flatten().filter_map(Value::as_str).collect()
}

fn conditions(allow: &Rule, rules: &Rules, concerns: impl Fn(&&Rule) -> bool) -> Vec<String> {
    let others = rules.iter().map(|rule| &**rule).filter(concerns).filter(|rule| rule.effect != Effect::Allow);
    let clause = |rule: &Rule| {
        let when = rule.when.as_ref().map(|when| when.source.split_whitespace().collect::<Vec<_>>().join(" "));
        let whom = (rule.effect != Effect::Allow && !rule.audience.includes(&allow.audience))
            .then(|| rule.audience.to_string());
        let lead = match rule.effect {
            Effect::Allow | Effect::Require => "only",
            Effect::Deny => "not",
            Effect::Confirm(Confirmation::Flag) => "with the confirm flag",
            Effect::Confirm(Confirmation::User) => "with a person's yes",
        };
        let (when, whom) = (when.map(|when| format!(" if {when}")), whom.map(|whom| format!(" for {whom}")));
        format!("{lead}{}{}", when.unwrap_or_default(), whom.unwrap_or_default())
    };
    allow.when.iter().map(|_| allow).chain(others).map(clause).collect()
}
