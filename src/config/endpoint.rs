//! The `endpoints` section: several upstreams on one URL, and the names that their tools and prompts have there.

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Deserialize;

/// Stands between an upstream's name and the name of its tool or prompt.
pub(crate) const SEPARATOR: &str = "__";

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MergedEndpoint {
    /// The members. Their tools and prompts are named UPSTREAM__NAME.
    #[schemars(with = "Vec<String>", length(min = 1))]
    pub upstreams: IndexSet<String>,
    /// Other names for some tools and prompts, as `UPSTREAM__NAME: NEW_NAME`.
    #[serde(default)]
    pub rename: IndexMap<String, String>,
}

/// A tool or a prompt of a member.
#[derive(Debug, PartialEq)]
pub(crate) struct MemberName<'a> {
    /// The member's place in `upstreams`.
    pub index: usize,
    pub upstream: &'a str,
    /// As the upstream itself calls it.
    pub name: &'a str,
}

impl MergedEndpoint {
    /// The name under which clients see a member's tool or prompt.
    pub(crate) fn listed_name(&self, upstream: &str, name: &str) -> String {
        let prefixed = [upstream, SEPARATOR, name].concat();
        self.rename.get(&prefixed).cloned().unwrap_or(prefixed)
    }

    /// The reverse of [`Self::listed_name`]. What has been renamed has only its new name.
    pub(crate) fn resolve<'a>(&'a self, listed: &'a str) -> Option<MemberName<'a>> {
        match self.split(listed) {
            Some(found) => (!self.rename.contains_key(listed)).then_some(found),
            None => self.split(self.rename.iter().find(|(_, new_name)| *new_name == listed)?.0),
        }
    }

    /// Reads `UPSTREAM__NAME`. Either part may hold the separator too, but the config's check leaves only one reading.
    pub(crate) fn split<'a>(&'a self, prefixed: &'a str) -> Option<MemberName<'a>> {
        self.upstreams.iter().enumerate().find_map(|(index, upstream)| {
            let name = prefixed.strip_prefix(upstream)?.strip_prefix(SEPARATOR)?;
            Some(MemberName { index, upstream, name })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_listed_name_resolves_to_what_it_was_made_from() {
        let settings = json!({ "upstreams": ["git", "my__db", "x_"], "rename": { "git__git_log": "log" } });
        let endpoint = MergedEndpoint::deserialize(settings).expect("valid settings");
        for (index, upstream) in endpoint.upstreams.iter().enumerate() {
            for name in ["git_log", "_a", "a__b", "git__a", "log", "é", ""] {
                let listed = endpoint.listed_name(upstream, name);
                assert_eq!(endpoint.resolve(&listed), Some(MemberName { index, upstream, name }), "{listed}");
            }
        }
        for unknown in ["git__git_log", "git_log", "git", "my__a", "GIT__a", "__a", ""] {
            assert_eq!(endpoint.resolve(unknown), None, "{unknown}");
        }
    }
}
