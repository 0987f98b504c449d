//! Strings with `${env.X}`, `${secrets.X}` and `${caller.X}` in them. `$${` is a literal `${`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::caller::Caller;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Template(pub Vec<TemplatePart>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TemplatePart {
    Text(String),
    Env(String),
    Secret(String),
    /// A field of the caller, such as `subject` or `claims.tenant`.
    Caller(String),
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl Template {
    pub(crate) fn parse(mut rest: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                parts.push(TemplatePart::Text(format!("{before}${{")));
                rest = after;
                continue;
            }
            let (reference, after) =
                after.split_once('}').ok_or("a `${` is never closed; write `$${` for a literal one")?;
            parts.extend([TemplatePart::Text(before.to_owned()), TemplatePart::parse(reference.trim())?]);
            rest = after;
        }
        parts.push(TemplatePart::Text(rest.to_owned()));
        parts.retain(|part| *part != TemplatePart::Text(String::new()));
        Ok(Self(parts))
    }

    /// The text that parses to this template.
    pub(crate) fn source(&self) -> String {
        let pieces = self.0.iter().map(|part| match part {
            TemplatePart::Text(text) => text.replace("${", "$${"),
            TemplatePart::Env(name) => format!("${{env.{name}}}"),
            TemplatePart::Secret(name) => format!("${{secrets.{name}}}"),
            TemplatePart::Caller(path) => format!("${{caller.{path}}}"),
        });
        pieces.collect()
    }

    /// The text, if there is nothing to fill in.
    pub(crate) fn literal(&self) -> Option<String> {
        let texts =
            self.0.iter().map(|part| if let TemplatePart::Text(text) = part { Some(text.as_str()) } else { None });
        texts.collect()
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| if let TemplatePart::Secret(name) = part { Some(name.as_str()) } else { None })
    }

    pub(crate) fn reads_caller(&self) -> bool {
        self.0.iter().any(|part| matches!(part, TemplatePart::Caller(_)))
    }
}

impl TemplatePart {
    pub(crate) fn parse(reference: &str) -> Result<Self, String> {
        match reference.split_once('.').filter(|(_, name)| !name.is_empty()) {
            Some(("env", name)) => Ok(Self::Env(name.to_owned())),
            Some(("secrets", name)) => Ok(Self::Secret(name.to_owned())),
            Some(("caller", path))
                if path.starts_with("claims.") || (path != "claims" && Caller::FIELDS.contains(&path)) =>
            {
                Ok(Self::Caller(path.to_owned()))
            }
            Some(("caller", _)) => {
                Err(format!("`{reference}` must be one of caller.issuer, .subject, .roles, .scopes or .claims.NAME"))
            }
            _ => Err(format!("`${{{reference}}}` must start with `env.`, `secrets.` or `caller.`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_and_escapes_survive_a_round_trip() {
        let text = "a$${x} ${secrets.k}${caller.claims.a.b}";
        let template = Template::parse(text).unwrap();
        assert_eq!(template.secrets().collect::<Vec<_>>(), ["k"]);
        assert_eq!(template.source(), text);
        assert_eq!(Template::parse("$${env.X}").unwrap().literal().unwrap(), "${env.X}");
    }

    #[test]
    fn an_invalid_reference_is_an_error() {
        for text in ["${X}", "${env.X", "${caller.token}", "${caller.claims}", "${secrets.}"] {
            assert!(Template::parse(text).is_err(), "{text}");
        }
    }
}
