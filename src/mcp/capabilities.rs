//! Capabilities, reduced to those that the gateway supports.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::revision::Revision;
use crate::json::{Lookup, Object, RawObject};

/// Something that a server may ask of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClientFeature {
    Elicitation,
    Sampling,
    Roots,
}

impl ClientFeature {
    pub(crate) const ALL: [Self; 3] = [Self::Elicitation, Self::Sampling, Self::Roots];

    pub(crate) fn of_method(method: &str) -> Option<Self> {
        match method {
            "elicitation/create" => Some(Self::Elicitation),
            "sampling/createMessage" => Some(Self::Sampling),
            "roots/list" => Some(Self::Roots),
            _ => None,
        }
    }

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation",
            Self::Sampling => "sampling",
            Self::Roots => "roots",
        }
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Elicitation => &["form", "url"],
            Self::Sampling => &["context", "tools"],
            Self::Roots => &["listChanged"],
        }
    }
}

/// Those of a client's capabilities that are among `features`, in a normal form. They are part of the keys
/// of caches and processes, so a client must have only a few ways to vary them.
pub(crate) fn of_client(declared: Option<&Value>, features: &[ClientFeature]) -> Object {
    let offered = |feature: &ClientFeature| {
        let declared = declared?.member(feature.key())?.as_object()?;
        let options = feature.options().iter().filter_map(|option| match declared.get(*option)? {
            Value::Object(_) => Some((*option, json!({}))),
            Value::Bool(true) => Some((*option, json!(true))),
            _ => None,
        });
        Some((feature.key().to_owned(), Value::from_iter(options)))
    };
    features.iter().filter_map(offered).collect()
}

/// What a server of the other generation may be offered of the capabilities that [`of_client`] has kept for a client
/// of `revision`: only what that revision defines, and what translation carries.
pub(crate) fn for_other_generation(offered: &Object, revision: Revision) -> Object {
    let mut kept = offered.clone();
    if revision < Revision::V2025_06_18 {
        kept.shift_remove(ClientFeature::Elicitation.key());
    }
    for (key, options) in &mut kept {
        // The stateless revision cannot say that the roots have changed.
        if revision < Revision::V2025_11_25 || key == ClientFeature::Roots.key() {
            *options = json!({});
        }
    }
    kept
}

/// Whether a client can show a form. An empty `elicitation` means forms only.
pub(crate) fn shows_forms(declared: Option<&Value>) -> bool {
    let elicitation = declared.and_then(|declared| declared.member("elicitation")?.as_object());
    elicitation.is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"))
}

/// Whether a client can send its user to a URL. `offered` is what [`of_client`] has kept.
pub(crate) fn opens_urls(offered: &Object) -> bool {
    offered.get("elicitation").is_some_and(|modes| modes.get("url").is_some())
}

/// The capability that a client lacks in order to be asked this question, by its key. `declared` gives each of the
/// client's capabilities.
pub(crate) fn missing_for<'a>(
    method: &str,
    params: &RawObject,
    declared: impl FnOnce(&str) -> Option<&'a Value>,
) -> Option<(&'static str, Value)> {
    let feature = ClientFeature::of_method(method)?;
    let option = match feature {
        ClientFeature::Elicitation if params.text("mode").is_some_and(|mode| mode == "url") => Some("url"),
        ClientFeature::Elicitation => Some("form"),
        ClientFeature::Sampling if params.raw("tools").is_some_and(|tools| tools != "null") => Some("tools"),
        ClientFeature::Sampling | ClientFeature::Roots => None,
    };
    let is_declared = declared(feature.key()).and_then(Value::as_object).is_some_and(|options| match option {
        Some("form") => options.contains_key("form") || !options.contains_key("url"),
        Some(option) => options.contains_key(option),
        None => true,
    });
    (!is_declared).then(|| (feature.key(), option.map(|option| (option, json!({}))).into_iter().collect()))
}

/// Those of a server's capabilities that the gateway supports.
pub(crate) fn of_server(declared: Option<&Value>) -> Object {
    let supported = ["tools", "resources", "prompts", "completions", "logging"];
    let kept = |name: &str| Some((name.to_owned(), declared?.get(name).filter(|options| options.is_object())?.clone()));
    supported.into_iter().filter_map(kept).collect()
}
