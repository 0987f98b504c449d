//! The config while servers are imported into it: their one key, and the endpoint that serves them all.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use url::Url;

use super::names::IMPORT_ENDPOINT;
use super::own_address::OwnAddress;
use crate::error::Error;
use crate::offline::scaffold::config::{
    DEFAULT_PORT, Grant, NewCallers, Scaffold, extend, has_only_other_credentials, new_config,
};
use crate::offline::scaffold::upstream::{NewUpstream, SECRETS_FOLDER, SecretFile};
use crate::text::read_file;
use crate::yaml::Document;
use crate::yaml::splice::{append, flow, scalar};

pub(crate) struct ConfigDraft {
    /// The config before the import.
    old: Document,
    is_new: bool,
    /// With the key, and with the servers that have been accepted so far.
    text: String,
    grant: Grant,
}

impl ConfigDraft {
    /// A new config listens on a port that none of the servers at `urls` has. Nothing is written.
    pub(super) fn open(path: &Path, callers: &NewCallers, urls: &[Url]) -> Result<Self, Error> {
        let is_new = !path.try_exists()?;
        let old = if is_new { Document::parse(path, new_config(free_port(urls)))? } else { Document::read(path)? };
        if old.value()["upstreams"].get(IMPORT_ENDPOINT).is_some() {
            let path = path.display();
            return Err(format!("{path} has an upstream `{IMPORT_ENDPOINT}`, and the endpoint needs that name").into());
        }

        // The key of an earlier import reaches the servers of this one too.
        let subject = Scaffold::agent_subject(IMPORT_ENDPOINT);
        let keys = old.value()["auth"]["api_keys"].as_array().into_iter().flatten();
        let keys = keys.filter(|key| key["subject"] == subject);
        let earlier_roles: Vec<_> = keys.filter_map(|key| key["roles"][0].as_str()).collect();
        let own_role = format!("{IMPORT_ENDPOINT}-reader");
        let role = callers.role.as_deref().or(earlier_roles.first().copied()).unwrap_or(&own_role).to_owned();
        let has_key = earlier_roles.contains(&role.as_str());

        let mut text = old.text().to_owned();
        let mut key = None;
        if callers.wants_key || !has_key && !has_only_other_credentials(&old.value()["auth"]) {
            let generated = callers.generate_key(IMPORT_ENDPOINT, &role);
            text = append(&text, &["auth", "api_keys"], &format!("- {}", flow(&generated.entry)));
            key = Some(generated.key);
        }
        let subject = (has_key || key.is_some()).then_some(subject);
        let is_role_of_key = subject.is_some() && role == own_role;
        let grant = Grant { role, is_role_of_key, claims: callers.claims.clone(), key, subject };
        Ok(Self { old, is_new, text, grant })
    }

    pub(super) fn own_address(&self) -> OwnAddress {
        OwnAddress::of(self.old.value())
    }

    /// The upstream's entry in the config before the import.
    pub(super) fn configured(&self, name: &str) -> Option<&Value> {
        self.old.value()["upstreams"].get(name)
    }

    /// The secret's file from an earlier import, if that holds another value.
    pub(super) fn differing_file(&self, secret: &SecretFile) -> Option<PathBuf> {
        let path = self.old.path().with_file_name(SECRETS_FOLDER).join(&secret.name);
        read_file(&path).is_ok_and(|text| text.trim() != secret.value.trim()).then_some(path)
    }

    pub(super) fn is_member(&self, name: &str) -> bool {
        members(&self.old).iter().any(|member| member == name)
    }

    /// Whether callers have an API key for the endpoint, from this import or an earlier one.
    pub(crate) fn has_key(&self) -> bool {
        self.grant.subject.is_some()
    }

    /// The draft with one more server. The draft itself changes only with [`Self::accept`].
    pub(crate) fn scaffold(&self, name: &str, server: &NewUpstream) -> Result<Scaffold, Error> {
        Scaffold::with_server(&self.old, self.with_member(name)?, name, server, self.grant.clone())
    }

    pub(crate) fn accept(&mut self, scaffold: &Scaffold) {
        scaffold.config.source().text().clone_into(&mut self.text);
    }

    /// Reading the servers can take minutes, and an edit of the config in that time must not be lost.
    pub(crate) fn refuse_changed_file(&self) -> Result<(), Error> {
        let path = self.old.path();
        let is_unchanged =
            if self.is_new { !path.try_exists()? } else { Document::read(path)?.text() == self.old.text() };
        if is_unchanged {
            Ok(())
        } else {
            Err(format!("{} has changed meanwhile; run this again", path.display()).into())
        }
    }

    /// The endpoint's list may be a block, or be in brackets. Each way to extend it is tried, and checked by parsing.
    fn with_member(&self, name: &str) -> Result<String, Error> {
        let text = &self.text;
        let advice = "write `auth`, `api_keys` and `endpoints` as blocks, not in braces or brackets";
        let failure = || Error::from(format!("cannot add to {}: {advice}", self.old.path().display()));
        let current = extend(&self.old, text.clone()).ok_or_else(failure)?;
        let as_block = append(text, &["endpoints", IMPORT_ENDPOINT, "upstreams"], &format!("- {}", scalar(name)));
        let in_brackets = text.match_indices(']').map(|(end, _)| {
            let (before, after) = text.split_at(text[..end].trim_end().len());
            format!("{before}{} {}{after}", if before.ends_with(',') { "" } else { "," }, scalar(name))
        });
        let has_member = |text: &String| {
            extend(&current, text.clone()).is_some_and(|new| members(&new).last().is_some_and(|last| last == name))
        };
        [as_block].into_iter().chain(in_brackets).find(has_member).ok_or_else(failure)
    }
}

fn members(config: &Document) -> &[Value] {
    config.value()["endpoints"][IMPORT_ENDPOINT]["upstreams"].as_array().map_or(&[], Vec::as_slice)
}

fn free_port(urls: &[Url]) -> u16 {
    let is_free = |port: &u16| {
        let own = OwnAddress::of(&json!({ "listen": format!("127.0.0.1:{port}") }));
        urls.iter().all(|url| own.serves(url) || !own.listens_at(url))
    };
    (DEFAULT_PORT..=u16::MAX).find(is_free).unwrap_or(DEFAULT_PORT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_config_leaves_a_local_server_its_port() {
        let port_beside = |urls: &[&str]| free_port(&urls.iter().map(|url| url.parse().unwrap()).collect::<Vec<_>>());
        assert_eq!(port_beside(&["http://localhost:8080/mcp/all", "http://example.com:8080/mcp"]), 8080);
        assert_eq!(port_beside(&["http://localhost:8080/mcp", "http://127.0.0.1:8081/sse"]), 8082);
    }
}
