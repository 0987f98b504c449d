//! Finds the claim that says who a token's caller is.

use serde_json::Value;

use super::rejection::Rejection;
use crate::json::Object;
use crate::text::quoted;

pub(super) enum SubjectRule {
    /// The default for a JWT.
    Sub,
    /// The default for an introspection response, in which RFC 7662 makes every one of these optional: `sub`, else
    /// `username`, else `client_id`. A token that a client obtained for itself has only the last.
    SubOrUserOrClient,
    /// The path in `subject_claim`. No other claim stands in for it.
    Claim(Vec<String>),
}

pub(super) struct Subject {
    pub name: String,
    /// The subject that write records of earlier versions have for this token, where that differs.
    pub former_name: Option<String>,
}

impl SubjectRule {
    pub(super) fn read(&self, claims: &Object) -> Result<Subject, Rejection> {
        let is_absent = |name: &str| claims.get(name).is_none_or(Value::is_null);
        let only = |name| Subject { name, former_name: None };
        match self {
            Self::Claim(path) => configured(claims, path).map(only),
            Self::SubOrUserOrClient if is_absent("sub") => {
                let client = text(claims, "client_id");
                if is_absent("username") || claims.get("username").is_some_and(|name| name == "") {
                    let nobody = |_| Rejection::invalid("the token has no `sub`, `username` or `client_id`");
                    return client.map(only).map_err(nobody);
                }
                let name = text(claims, "username")?;
                Ok(Subject { former_name: client.ok().filter(|client| *client != name), name })
            }
            Self::Sub | Self::SubOrUserOrClient => text(claims, "sub").map(only),
        }
    }
}

fn text(claims: &Object, name: &str) -> Result<String, Rejection> {
    let text = claims.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    text.map(str::to_owned).ok_or_else(|| Rejection::invalid(format!("the token has no `{name}` that is a string")))
}

/// A whole number is accepted too, because many providers number their users.
fn configured(claims: &Object, path: &[String]) -> Result<String, Rejection> {
    let value = path
        .split_first()
        .and_then(|(first, rest)| rest.iter().try_fold(claims.get(first)?, |value, key| value.get(key)));
    match value {
        Some(Value::String(name)) if !name.is_empty() => Ok(name.clone()),
        Some(Value::Number(number)) if !number.is_f64() => Ok(number.to_string()),
        _ => {
            let claim = quoted(&path.join("."));
            Err(Rejection::invalid(format!("the token's subject_claim {claim} is not a string or a whole number")))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json;

    #[test]
    fn only_a_user_who_counted_as_the_client_has_a_former_name() {
        let former_name = |rule: SubjectRule, claims| rule.read(&json::into_object(claims)).unwrap().former_name;
        let user = json!({ "username": "ann", "client_id": "agent" });
        assert_eq!(former_name(SubjectRule::SubOrUserOrClient, user.clone()).as_deref(), Some("agent"));
        assert_eq!(former_name(SubjectRule::Claim(vec!["username".to_owned()]), user), None);
        for claims in [
            json!({ "sub": "u1", "username": "ann", "client_id": "agent" }),
            json!({ "username": "agent", "client_id": "agent" }),
            json!({ "username": "ann" }),
            json!({ "client_id": "agent" }),
        ] {
            assert_eq!(former_name(SubjectRule::SubOrUserOrClient, claims), None);
        }
    }
}
