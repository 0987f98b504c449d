//! Works out which URI each suggestion of a completion stands for.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::json::RawObject;

/// The longest URI that is subscribed to or completed.
pub(in crate::gateway) const MAX_URI: usize = 4096;

/// A resource template, with what a completion request says about its variables.
pub(in crate::gateway) struct CompletedTemplate<'a> {
    template: &'a str,
    /// The variable that is being completed.
    variable: Option<String>,
    /// The values of the other variables.
    known: Value,
}

impl<'a> CompletedTemplate<'a> {
    pub(in crate::gateway) fn new(template: &'a str, params: &RawObject) -> Self {
        let variable = params.raw("argument").and_then(|argument| RawObject::text_in(argument, "name"));
        let known = params.object("context").and_then(|context| context.get("arguments")).unwrap_or_default();
        Self { template, variable, known }
    }

    /// Keeps those of a result's values whose URI passes `may_read`.
    pub(super) fn retain_values(&self, result: &mut RawObject, may_read: impl Fn(&str) -> bool) {
        if result.raw("completion").is_none() {
            return;
        }
        let mut completion = result.object("completion").unwrap_or_default();
        let mut values = completion.items("values").unwrap_or_default();
        let offered = values.len();
        values.retain(|value| {
            let value = serde_json::from_slice::<String>(value).ok();
            value.and_then(|value| self.expand(&value)).is_some_and(|uri| may_read(&uri))
        });
        if values.len() < offered {
            completion.remove("total");
        }
        completion.set_items("values", &values);
        result.set_raw("completion", completion.to_bytes());
    }

    /// The URI that `suggestion` would complete the template to. Variables without a value stay as they are.
    /// `None` if it is too long: the caller chooses both the template and most values.
    fn expand(&self, suggestion: &str) -> Option<String> {
        static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([+/]?)(\w+)\*?\}").expect("a valid regex"));
        let mut room = Some(MAX_URI.checked_sub(self.template.len())?);
        let expanded = VARIABLE.replace_all(self.template, |found: &Captures| {
            let name = &found[2];
            let value =
                if self.variable.as_deref() == Some(name) { Some(suggestion) } else { self.known[name].as_str() };
            room = room.and_then(|room| room.checked_sub(value.map_or(0, str::len)));
            room.and(value).map_or(found[0].to_owned(), |value| format!("{}{value}", found[1].trim_start_matches('+')))
        });
        room.map(|_| expanded.into_owned())
    }
}
