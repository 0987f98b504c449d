//! Decides what becomes of each server in a client's file, without running or writing anything.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;
use url::Url;

use super::credentials::new_upstream;
use super::draft::ConfigDraft;
use super::entry;
use super::file::ClientFile;
use super::names::{IMPORT_ENDPOINT, upstream_name};
use super::server::{Server, Transport};
use super::variables::fill;
use crate::config::Template;
use crate::error::Error;
use crate::offline::scaffold::config::NewCallers;
use crate::offline::scaffold::upstream::NewUpstream;
use crate::text::quoted;
use crate::yaml::Document;

/// A longer name leaves no room for a tool's in the 64 characters that model APIs allow.
const MAX_NAME_LENGTH: usize = 60;

pub(crate) struct ImportPlan {
    pub draft: ConfigDraft,
    pub servers: Vec<PlannedServer>,
}

pub(crate) struct PlannedServer {
    /// As the client's file calls it.
    pub client_name: String,
    pub name: String,
    pub planned: Planned,
}

pub(crate) enum Planned {
    New(Box<NewServer>),
    /// The endpoint serves it already.
    Present,
    Skipped(&'static str),
    Failed(String),
}

pub(crate) struct NewServer {
    pub upstream: NewUpstream,
    /// Its entry in the config, which holds no credential.
    pub entry: String,
    /// The options of `init` that describe the app that the client logs in with.
    pub login_options: Vec<String>,
    pub notes: Vec<String>,
}

impl ImportPlan {
    /// With `only`, the plan has just the server that gets this name.
    pub(crate) fn new(path: &Path, file: &ClientFile, only: Option<&str>, callers: &NewCallers) -> Result<Self, Error> {
        let read = |(name, entry): (&String, &Value)| {
            (!entry::is_turned_off(file, name, entry)).then(|| entry::read(file, entry))
        };
        let entries: Vec<_> = file.servers.iter().map(read).collect();
        let urls: Vec<_> = entries.iter().flatten().flatten().filter_map(url_of).collect();
        let draft = ConfigDraft::open(path, callers, &urls)?;

        let mut servers = Vec::new();
        for (client_name, entry) in file.servers.keys().zip(entries) {
            let name = upstream_name(client_name);
            let planned = match entry {
                Some(server) => server.and_then(|server| plan(&draft, &name, server)).unwrap_or_else(Planned::Failed),
                None => Planned::Skipped("it is disabled"),
            };
            servers.push(PlannedServer { client_name: client_name.clone(), name, planned });
        }
        refuse_shared_names(&servers)?;
        if let Some(only) = only {
            let names: Vec<_> = servers.iter().map(|server| server.name.clone()).collect();
            servers.retain(|server| server.name == only);
            if servers.is_empty() {
                return Err(format!("the file has no server `{only}`; it has {}", names.join(", ")).into());
            }
        }
        Ok(Self { draft, servers })
    }
}

fn plan(draft: &ConfigDraft, name: &str, server: Server) -> Result<Planned, String> {
    let own = draft.own_address();
    match url_of(&server) {
        Some(url) if own.serves(&url) => return Ok(Planned::Skipped("it is this gateway")),
        Some(url) if own.listens_at(&url) => {
            return Err("it has the address at which this gateway listens; change `listen` in the config".to_owned());
        }
        _ => {}
    }
    if name.len() > MAX_NAME_LENGTH {
        return Err(format!("its name is longer than {MAX_NAME_LENGTH} characters; shorten it in the file"));
    }
    let upstream = new_upstream(name, &server)?;
    let entry = upstream.entry(name, &upstream.variables()?)?;
    let Some(configured) = draft.configured(name) else {
        let Server { login_options, notes, .. } = server;
        return Ok(Planned::New(Box::new(NewServer { upstream, entry, login_options, notes })));
    };
    if !is_same_server(&entry, name, configured) {
        Err(format!(
            "the config has an upstream `{name}` with other settings, which is left as it is; \
             to import this one too, rename it in the file"
        ))
    } else if let Some(path) = upstream.secret_files.iter().find_map(|secret| draft.differing_file(secret)) {
        Err(format!("the config has it already, with another credential in {}, which is left as it is", path.display()))
    } else if draft.is_member(name) {
        Ok(Planned::Present)
    } else {
        Err(format!(
            "the config has it already, but not on the endpoint; add it to `endpoints.{IMPORT_ENDPOINT}.upstreams`, \
             and grant the endpoint's callers their tools in its policy"
        ))
    }
}

/// The URL without its query, whose variables do not have to be set.
fn url_of(server: &Server) -> Option<Url> {
    let Transport::Http { url, .. } = &server.transport else { return None };
    let address = Template::parse(url.source().split('?').next()?).ok()?;
    fill(&address).ok()?.parse().ok()
}

fn is_same_server(entry: &str, name: &str, configured: &Value) -> bool {
    let Ok(new) = Document::parse(Path::new(""), entry.to_owned()) else { return false };
    ["url", "query", "headers", "command", "env", "cwd"].iter().all(|key| new.value()[name][key] == configured[key])
}

/// Names that differ only in case would share their files on some file systems.
fn refuse_shared_names(servers: &[PlannedServer]) -> Result<(), String> {
    let mut taken = HashMap::new();
    for server in servers.iter().filter(|server| !matches!(server.planned, Planned::Skipped(_))) {
        if let Some(other) = taken.insert(server.name.to_lowercase(), &server.client_name) {
            let (one, other, name) = (quoted(other), quoted(&server.client_name), &server.name);
            return Err(format!("{one} and {other} would both become the upstream `{name}`; rename one in the file"));
        }
    }
    Ok(())
}
