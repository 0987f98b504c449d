//! Decides a recorded request, of which the audit log may have kept only a part.

use serde_json::Value;

use crate::json::Object;
use crate::offline::decision::OfflineCall;
use crate::policy::{Effect, Evaluation, Policy, Rule};
use crate::telemetry::MASKED;

/// What a line does not say.
pub(super) struct Gaps {
    pub(super) arguments: bool,
    pub(super) claims: bool,
    pub(super) masked: Vec<String>,
}

/// The rules in three-valued logic: one that needs what the log lacks matters only if it could tip the result.
pub(super) fn by_rules(policy: &Policy, call: &OfflineCall, gaps: &Gaps) -> Result<(bool, String), String> {
    let rules = policy.rules_for(call.kind, &call.name);
    let (mut certain, mut open) = (Vec::new(), Vec::new());
    for rule in rules.iter().filter(|rule| !rule.monitor) {
        let finding = rule.judge(call.facts(Some(&call.arguments)));
        match gaps.lack(rule, &finding) {
            Some(lack) => open.push((rule.effect, format!("`{}` needs {lack}", rule.id))),
            None if rule.takes_effect(&finding) => certain.push((rule.effect, &rule.id)),
            None => {}
        }
    }
    let is_confirmed = call.answer.is_some() || call.arguments.get(crate::schema::CONFIRM) == Some(&Value::Bool(true));
    let allow = certain.iter().find(|(effect, _)| *effect == Effect::Allow);
    let stops = |effect: Effect| effect != Effect::Allow && !(is_confirmed && matches!(effect, Effect::Confirm(_)));
    if let Some((_, id)) = certain.iter().find(|(effect, _)| matches!(effect, Effect::Deny | Effect::Require)) {
        return Ok((false, format!("FORBIDDEN by `{id}`")));
    }
    let Some((_, allow)) = allow else {
        let possible = open.into_iter().find(|(effect, _)| *effect == Effect::Allow);
        return possible.map_or(Ok((false, "FORBIDDEN, since no rule allows it".to_owned())), |(_, lack)| Err(lack));
    };
    match (certain.iter().find(|(effect, _)| stops(*effect)), open.into_iter().find(|(effect, _)| stops(*effect))) {
        (Some((_, id)), _) if gaps.arguments => Err(format!("`{id}` needs the arguments")),
        (Some((_, id)), _) => Ok((false, format!("CONFIRMATION_REQUIRED by `{id}`"))),
        (None, Some((_, lack))) => Err(lack),
        (None, None) => Ok((true, format!("allow by `{allow}`"))),
    }
}

impl Gaps {
    fn lack(&self, rule: &Rule, finding: &Evaluation) -> Option<&'static str> {
        let to = &rule.audience.0;
        let is_masked = |text: &str| self.masked.iter().any(|name| text.contains(name));
        match (finding, &rule.when) {
            (Evaluation::OtherCallers("issuers" | "subjects"), _) => None,
            _ if self.claims && to.roles.len() + to.scopes.len() + to.claims.len() > 0 => Some("the claims"),
            _ if to.claims.keys().any(|name| is_masked(name)) => Some("a masked value"),
            (Evaluation::OtherCallers(_), _) | (_, None) => None,
            (_, Some(when)) if self.claims && when.reads_claims() => Some("the claims"),
            (_, Some(when)) if self.arguments && when.reads_arguments() => Some("the arguments"),
            (_, Some(when)) => is_masked(&when.source).then_some("a masked value"),
        }
    }
}

pub(super) fn find_masked(object: &Object, names: &mut Vec<String>) {
    for (name, value) in object {
        let nested = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        nested.iter().filter_map(Value::as_object).for_each(|object| find_masked(object, names));
        names.extend((value == MASKED).then(|| name.clone()));
    }
}
