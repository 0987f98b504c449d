//! The named values in a server's URL, headers and command, any of which may hold a variable or a credential.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::credential_hints::looks_like_credential;
use crate::config::{Template, TemplatePart};
use crate::redact::embedded_credentials;

pub(super) struct Setting {
    /// Where it is, in words that do not give away its value.
    pub place: String,
    /// It is empty for a command's argument that follows no option.
    pub name: String,
    pub value: Template,
}

/// A URL, taken apart because a config's `url` cannot hold a secret and its `query` can.
pub(super) struct SplitUrl {
    /// With the parameters that refer to nothing.
    pub url: Template,
    /// The other parameters.
    pub query: Vec<(String, Template)>,
    /// The URL without its query, and each parameter.
    pub settings: Vec<Setting>,
}

impl Setting {
    pub(super) fn variables(&self) -> impl Iterator<Item = &String> {
        variables_in(&self.value)
    }

    pub(super) fn has_literal_credential(&self) -> bool {
        self.value.literal().is_some_and(|value| !value.is_empty() && looks_like_credential(&self.name, &value))
    }

    /// Whether the variable is in a credential's place, as it is in `--token ${env.X}` and `postgres://app:${env.X}@db`.
    pub(super) fn takes_as_credential(&self, variable: &str, value: &str) -> bool {
        const MARKER: &str = "Marker0Value";
        let marked = self.value.0.iter().map(|part| match part {
            TemplatePart::Text(text) => text,
            TemplatePart::Env(name) if name == variable => MARKER,
            _ => "x",
        });
        self.variables().any(|name| name == variable)
            && (looks_like_credential(&self.name, value)
                || embedded_credentials(&String::from_iter(marked)).any(|found| found == MARKER))
    }
}

impl SplitUrl {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let without_fragment = text.split_once('#').map_or(text, |(before, _)| before);
        let (base, parameters) = without_fragment.split_once('?').unwrap_or((without_fragment, ""));
        if base.split('/').nth(2).is_some_and(|authority| authority.contains('@')) {
            return Err("the URL must not hold a user or a password; put the Base64 of USER:PASSWORD in a variable, \
                        and give --header 'Authorization: Basic ${env.VARIABLE}'"
                .to_owned());
        }
        let mut settings =
            vec![Setting { place: "the URL".to_owned(), name: "url".to_owned(), value: template(base)? }];
        let mut kept = Vec::new();
        let mut query = Vec::new();
        for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let name = template(name)?.literal().ok_or("the name of a query parameter cannot hold a variable")?;
            let (name, value) = (decode(&name), decode_texts(template(value)?));
            if value.literal().is_some() {
                kept.push(parameter);
            } else if query.iter().any(|(known, _)| *known == name) {
                return Err(format!("the query parameter `{name}` can hold a variable only once"));
            } else {
                query.push((name.clone(), value.clone()));
            }
            settings.push(Setting { place: format!("the query parameter `{name}`"), name, value });
        }
        let url = match (query.is_empty(), kept.is_empty()) {
            (true, _) => text.to_owned(),
            (false, true) => base.to_owned(),
            (false, false) => format!("{base}?{}", kept.join("&")),
        };
        Ok(Self { url: template(&url)?, query, settings })
    }
}

/// An argument is named by what comes before its `=`, or else by the option before it.
pub(super) fn command_settings(command: &[String]) -> Result<Vec<Setting>, String> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)^([\w.-]+)=(.*)").expect("a valid regex"));
    let mut settings = Vec::new();
    let mut option = "";
    for (index, argument) in command.iter().enumerate() {
        let is_option = argument.starts_with('-') && !argument.contains('=');
        let (name, value) = match ASSIGNMENT.captures(argument).map(|found| found.extract()) {
            Some((_, [name, value])) if option.is_empty() || !looks_like_credential(option, "") => (name, value),
            _ => (if is_option { "" } else { option }, argument.as_str()),
        };
        let place = format!("argument {index} of the command");
        settings.push(Setting { place, name: name.to_owned(), value: template(value)? });
        option = if is_option { argument } else { "" };
    }
    Ok(settings)
}

/// Reads the references that a config knows. Any other `${` is text, because a command may be a shell's script.
pub(super) fn template(text: &str) -> Result<Template, String> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{(\s*(?:env|secrets|caller)\.)?").expect("a valid regex"));
    let escape_others = |found: &regex::Captures| if found.get(1).is_some() { &found[0] } else { "$${" }.to_owned();
    Template::parse(&START.replace_all(text, escape_others))
}

/// The text that [`template`] reads as `value`.
pub(super) fn spell(value: &Template) -> Result<String, String> {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{\s*(?:env|secrets|caller)\.").expect("a valid regex"));
    let spell_part = |part: &TemplatePart| match part {
        TemplatePart::Text(text) => REFERENCE.replace_all(text, "$$${0}").into_owned(),
        reference => Template(vec![reference.clone()]).source(),
    };
    let text: String = value.0.iter().map(spell_part).collect();
    let is_same = |read: &Template| read.source() == value.source() && variables_in(read).eq(variables_in(value));
    if template(&text).is_ok_and(|read| is_same(&read)) {
        Ok(text)
    } else {
        Err("a config cannot hold a `$` just before a variable; move it into the variable's value".to_owned())
    }
}

pub(super) fn variables_in(template: &Template) -> impl Iterator<Item = &String> {
    template.0.iter().filter_map(|part| if let TemplatePart::Env(name) = part { Some(name) } else { None })
}

/// The gateway encodes the values under `query` itself.
pub(super) fn decode_texts(mut template: Template) -> Template {
    for part in &mut template.0 {
        if let TemplatePart::Text(text) = part {
            *text = decode(text);
        }
    }
    template
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}
