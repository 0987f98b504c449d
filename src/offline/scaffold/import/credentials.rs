//! Makes an upstream of a client's server, with each credential that the file spells out moved to a secret.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::server::{Server, Transport};
use super::variables::{Declared, fill, literal, value_of};
use crate::config::{Template, TemplatePart};
use crate::offline::scaffold::credential_hints::{is_plainly_setting, looks_like_credential, names_setting};
use crate::offline::scaffold::settings::{command_settings, decode, decode_texts, spell, template, variables_in};
use crate::offline::scaffold::upstream::{Header, NewUpstream, SecretFile};
use crate::offline::scaffold::words::words;

static UUID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}").expect("a valid regex"));
/// A variable, written as NUL, with the text that announces it as a credential.
static ANNOUNCED_VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    let after_name = r#"(?:[\w-]+"?\s*[=:]\s*"?|--?[\w-]+\s+)?(?:(?:bearer|basic|token)\s+)?\x00"#;
    Regex::new(&format!(r"(?i)[^/:@\s]*:\x00@|{after_name}")).expect("a valid regex")
});

struct SecretExtractor<'a> {
    upstream: &'a str,
    files: Vec<SecretFile>,
}

pub(super) fn new_upstream(name: &str, server: &Server) -> Result<NewUpstream, String> {
    let mut extractor = SecretExtractor { upstream: name, files: Vec::new() };
    let mut upstream = NewUpstream::default();
    let mut in_address = Vec::new();
    match &server.transport {
        Transport::Http { url, headers } => {
            let url = extractor.url(&spell(url)?)?;
            in_address.extend(variables_in(&template(url.split('?').next().unwrap_or_default())?).cloned());
            upstream.url = Some(url);
            for (name, value) in headers {
                upstream.headers.push(Header { name: name.clone(), value: extractor.header(name, value)? });
            }
        }
        Transport::Stdio { command, env, cwd } => {
            upstream.command = extractor.command(command)?;
            for (name, value) in env {
                upstream.env_values.push((name.clone(), extractor.value(name, value)?));
            }
            upstream.cwd = cwd.as_ref().map(|cwd| cwd.to_string_lossy().into_owned());
        }
    }
    upstream.secret_variables = secret_variables(&server.variables, &in_address);
    upstream.secret_files = extractor.files;
    Ok(upstream)
}

/// People use a variable to keep its value out of the file, so it is a secret unless it is plainly a setting. Those
/// `in_address`, before a URL's query, are secrets only if they are said or seen to be credentials.
fn secret_variables(variables: &IndexMap<String, Declared>, in_address: &[String]) -> Vec<String> {
    let is_secret = |(name, declared): &(&String, &Declared)| match declared {
        Declared::Password => true,
        Declared::Choice => false,
        Declared::Nothing => {
            !in_address.contains(name) && !is_plainly_setting(name, &value_of(name).unwrap_or_default())
        }
    };
    variables.iter().filter(is_secret).map(|(name, _)| name.clone()).collect()
}

impl SecretExtractor<'_> {
    fn url(&mut self, url: &str) -> Result<String, String> {
        let url = url.split('#').next().unwrap_or_default();
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let filled = fill(&template(address)?)?;
        let (scheme, rest) = filled.split_once("://").unwrap_or_default();
        if !["http", "https"].contains(&scheme.to_lowercase().as_str()) {
            return Err("its URL must start with http:// or https://".to_owned());
        }
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        if host.contains('@') {
            return Err("its URL has a user or a password; send them in an `Authorization` header".to_owned());
        }
        let bare_parameters = query.split('&').filter(|parameter| !parameter.trim_end_matches('=').contains('='));
        let bare_parameters = bare_parameters.map(|parameter| parameter.trim_end_matches('='));
        if path.split('/').chain(bare_parameters).any(|part| is_credential("", part)) {
            return Err(format!(
                "its URL seems to hold a credential, and not as a parameter's value, where it could be a secret\n\
                 Put the URL in a variable, write `{name}: {{ url: \"${{env.VARIABLE}}\" }}` under `upstreams` in the \
                 config, and run `toolgate init {name}`.",
                name = self.upstream
            ));
        }

        let mut parameters = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            parameters.push(match self.secret(&decode(name), &decode_texts(template(value)?))? {
                Some(secret) => format!("{name}={}", secret.source()),
                None => parameter.to_owned(),
            });
        }
        Ok(if parameters.is_empty() { address.to_owned() } else { format!("{address}?{}", parameters.join("&")) })
    }

    /// The file gets a bearer token alone, which is what its issuer gives out when it has to be replaced.
    fn header(&mut self, name: &str, value: &Template) -> Result<Template, String> {
        let text = value.literal().unwrap_or_default();
        let Some(token) = text.strip_prefix("Bearer ") else { return self.value(name, value) };
        Ok(Template([literal("Bearer ").0, self.store(name, token.to_owned()).0].concat()))
    }

    fn command(&mut self, command: &[Template]) -> Result<Vec<String>, String> {
        let mut arguments = command.iter().map(spell).collect::<Result<Vec<_>, _>>()?;
        let settings = command_settings(&arguments)?;
        for (index, (argument, setting)) in arguments.iter_mut().zip(settings).enumerate() {
            let assignment = format!("{}=", setting.name);
            let has_name = argument.starts_with(&assignment);
            // Base64 with its padding reads as an assignment.
            if has_name && is_credential("", &setting.name) {
                *argument = self.store("argument", fill(&command[index])?).source();
            } else if let Some(secret) = self.secret(&setting.name, &setting.value)? {
                *argument = if has_name { assignment + &secret.source() } else { secret.source() };
            }
        }
        Ok(arguments)
    }

    fn value(&mut self, name: &str, value: &Template) -> Result<Template, String> {
        // What is not a secret has to be written into the config.
        spell(value)?;
        Ok(self.secret(name, value)?.unwrap_or_else(|| value.clone()))
    }

    /// The secret that takes the place of the value, if the value's own text holds a credential.
    fn secret(&mut self, name: &str, value: &Template) -> Result<Option<Template>, String> {
        let marked = value.0.iter().map(|part| if let TemplatePart::Text(text) = part { text } else { "\0" });
        let marked: String = marked.collect();
        let own_text = ANNOUNCED_VARIABLE.replace_all(&marked, "");
        let has_text = if value.literal().is_some() {
            !marked.trim().is_empty()
        } else {
            own_text.contains(char::is_alphanumeric)
        };
        // What seems to announce a variable may itself be a key, as in `KEY:${PASSWORD}`.
        let has_key = marked.split(['\0', ':', '=']).any(|piece| is_credential("", piece));
        if !(has_key || has_text && is_credential(name, &own_text)) {
            return Ok(None);
        }
        let filled = fill(value)?;
        Ok(is_credential(name, &filled).then(|| self.store(name, filled)))
    }

    /// An imported upstream's name has no dot, so the secrets of two upstreams cannot get the same name.
    fn store(&mut self, setting: &str, value: String) -> Template {
        let label = words(setting).join("_");
        let is_usable = !label.is_empty() && label.len() <= 64 && !is_credential("", setting);
        let first_choice = format!("{}.{}", self.upstream, if is_usable { &label } else { "argument" });
        let mut name = first_choice.clone();
        for number in 2.. {
            if self.files.iter().all(|file| file.name != name) {
                break;
            }
            name = format!("{first_choice}-{number}");
        }
        self.files.push(SecretFile { name: name.clone(), value });
        Template(vec![TemplatePart::Secret(name)])
    }
}

/// Nobody typed these values for toolgate, so the guess is wider than for a command line. It also takes a UUID for a
/// key, and looks at each word of a value that is a script.
fn is_credential(name: &str, value: &str) -> bool {
    let is_one = |name: &str, value: &str| {
        let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
        let is_identifier = names_setting(name) && !value.contains("://");
        looks_like_credential(name, value) || UUID.is_match(value) && !is_path && !is_identifier
    };
    let script: Vec<_> = value.split_whitespace().collect();
    let follows_option = |pair: &[&str]| is_one(if pair[0].starts_with('-') { pair[0] } else { "" }, pair[1]);
    let is_assigned = |word: &&str| word.split_once('=').is_some_and(|(name, value)| is_one(name, value));
    is_one(name, value) || script.len() > 1 && (script.windows(2).any(follows_option) || script.iter().any(is_assigned))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(command: &[&str]) -> (Vec<String>, Vec<String>) {
        let mut extractor = SecretExtractor { upstream: "up", files: Vec::new() };
        let command: Vec<_> = command.iter().map(|word| template(word).unwrap()).collect();
        let arguments = extractor.command(&command).unwrap();
        (arguments, extractor.files.into_iter().map(|file| file.value).collect())
    }

    #[test]
    fn a_credential_leaves_a_command_wherever_it_is() {
        let uuid = "123e4567-e89b-12d3-a456-426614174000";
        let base64 = "QUJDREVGR0hJSktMTU5PUDEyMzQ1Ng==";
        for (command, last_argument, secret) in [
            (&["--token", "hunter2"][..], "${secrets.up.token}", "hunter2"),
            (&["--api-key=hunter2"], "--api-key=${secrets.up.api_key}", "hunter2"),
            (&["-e", "DB_PASSWORD=hunter2"], "DB_PASSWORD=${secrets.up.db_password}", "hunter2"),
            (&["postgres://app:hunter2@db/app"], "${secrets.up.argument}", "postgres://app:hunter2@db/app"),
            (&["-c", "run --token hunter2"], "${secrets.up.c}", "run --token hunter2"),
            (&[uuid], "${secrets.up.argument}", uuid),
            (&[base64], "${secrets.up.argument}", base64),
        ] {
            let (arguments, secrets) = moved(command);
            assert_eq!(arguments.last().unwrap(), last_argument);
            assert_eq!(secrets, [secret]);
        }
    }

    #[test]
    fn text_beside_a_variable_is_judged_without_it() {
        for argument in
            ["postgres://app:${env.PATH}@db/app", "Authorization: Bearer ${env.PATH}", "--token=${env.PATH}"]
        {
            assert_eq!(moved(&[argument]), (vec![argument.to_owned()], Vec::new()));
        }
        for argument in [
            "postgres://app:hunter2@db${env.PATH}",
            "Password=hunter2;Path=${env.PATH}",
            "hunter2abcdefghijklmnop:${env.PATH}",
        ] {
            let (arguments, secrets) = moved(&[argument]);
            assert!(!arguments[0].contains("hunter2") && secrets[0].contains("hunter2"), "{argument}");
        }
    }
}
