//! Reads a caller's roles from a token's claims, and notices when they cannot all be known.

use std::slice;

use serde_json::Value;

use crate::caller::withheld_claims;
use crate::json::Object;

#[derive(Default)]
pub(super) struct Roles {
    /// The roles that could be read.
    pub names: Vec<String>,
    /// The caller may have others.
    pub in_doubt: bool,
}

impl Roles {
    /// A claim that is absent or null means that the caller has no roles, unless the token says that it was withheld.
    pub(super) fn read(claims: &Object, path: &[String]) -> Self {
        let Some((first, rest)) = path.split_first() else { return Self::default() };
        let mut roles = claims.get(first).map(|claim| Self::below(claim, rest)).unwrap_or_default();
        roles.in_doubt |= withheld_claims(claims).any(|name| name == first);
        roles
    }

    fn below(value: &Value, path: &[String]) -> Self {
        match (value, path.split_first()) {
            (Value::Null, _) => Self::default(),
            (Value::Object(members), Some((key, rest))) => {
                members.get(key).map(|member| Self::below(member, rest)).unwrap_or_default()
            }
            (_, Some(_)) => Self { names: Vec::new(), in_doubt: true },
            (_, None) => {
                let items = value.as_array().map_or(slice::from_ref(value), Vec::as_slice);
                let names: Vec<_> = items.iter().filter_map(Value::as_str).map(str::to_owned).collect();
                Self { in_doubt: names.len() < items.len(), names }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json;

    #[test]
    fn roles_that_are_withheld_or_unreadable_are_in_doubt() {
        for (path, claims, names, in_doubt) in [
            ("groups", json!({}), "", false),
            ("groups", json!({ "groups": null }), "", false),
            ("groups", json!({ "groups": [] }), "", false),
            ("groups", json!({ "groups": "a" }), "a", false),
            ("groups", json!({ "groups": ["a", "b"], "hasgroups": false }), "a b", false),
            ("groups", json!({ "_claim_names": { "groups": "src1" } }), "", true),
            ("groups", json!({ "hasgroups": true }), "", true),
            ("groups", json!({ "groups": { "a": {} } }), "", true),
            ("groups", json!({ "groups": ["a", { "name": "b" }] }), "a", true),
            ("groups", json!({ "groups": 7 }), "", true),
            ("roles", json!({ "roles": ["a"], "_claim_names": { "groups": "src1" }, "hasgroups": true }), "a", false),
            ("realm roles", json!({ "realm": { "roles": ["a"] } }), "a", false),
            ("realm roles", json!({ "realm": {} }), "", false),
            ("realm roles", json!({ "realm": [{ "roles": ["a"] }] }), "", true),
            ("realm roles", json!({ "_claim_names": { "realm": "src1" } }), "", true),
        ] {
            let path = Vec::from_iter(path.split(' ').map(str::to_owned));
            let roles = Roles::read(&json::into_object(claims.clone()), &path);
            assert_eq!((roles.names.join(" ").as_str(), roles.in_doubt), (names, in_doubt), "{claims}");
        }
    }
}
