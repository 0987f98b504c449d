//! Finds the servers in a client's config file.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::client::McpClient;
use super::jsonc::{self, Section};
use crate::json::Object;
use crate::text::{quoted, read_file};

const NO_SERVERS: &str = "it has no servers under `mcpServers`, `servers` or `mcp.servers`";

pub(crate) struct ClientFile {
    pub client: McpClient,
    /// Each server's entry, by the name that the client knows it by.
    pub(super) servers: Object,
    /// The values that VS Code asks its user for.
    pub(super) inputs: Vec<Value>,
    /// The servers that Claude Code has turned off in the project.
    pub(super) turned_off: Vec<Value>,
    /// The project's folder, in which the client starts commands. A user's own config has none.
    pub(super) workspace: Option<PathBuf>,
    /// The folder that holds the file.
    pub(super) folder: PathBuf,
    pub notes: Vec<String>,
}

/// One of the places in which clients keep their servers.
struct ServerList {
    place: &'static str,
    /// `None` if several clients use this place.
    client: Option<McpClient>,
    servers: Object,
    inputs: Value,
}

/// An entry under `projects` in Claude Code's `~/.claude.json`.
struct Project<'a> {
    folder: &'a str,
    settings: Section<'a>,
    servers: Object,
}

impl ClientFile {
    /// `project` chooses among the file's projects, and is the workspace of a file that has none.
    pub(crate) fn read(path: &Path, project: Option<&Path>) -> Result<Self, String> {
        Self::parse(path, project).map_err(|cause| format!("cannot import {}: {cause}", path.display()))
    }

    fn parse(path: &Path, project: Option<&Path>) -> Result<Self, String> {
        let text = read_file(path).map_err(|error| error.to_string())?;
        let root = jsonc::parse(&text)?.ok_or("it is empty")?;
        let root = Section::new(&text, &root);
        let path = absolute(path)?;
        let workspace = project.map(absolute).transpose()?;
        let projects = projects(root)?;
        let project = choose_project(&projects, workspace.as_deref())?;

        let ServerList { client, servers, inputs, .. } = only_list(root)?;
        if projects.is_empty()
            && !servers.is_empty()
            && let Some(name) = misplaced_server(root)
        {
            return Err(format!(
                "{} looks like a server, but is outside the list of servers; check the braces",
                quoted(name)
            ));
        }
        let client = client.or((!projects.is_empty()).then_some(McpClient::ClaudeCode));
        let mut file = Self {
            client: client.unwrap_or_else(|| McpClient::of_mcp_servers(&path, &servers)),
            servers,
            inputs: inputs.as_array().cloned().unwrap_or_default(),
            turned_off: Vec::new(),
            workspace: workspace.or_else(|| workspace_of(&path)),
            folder: path.parent().unwrap_or(&path).to_owned(),
            notes: Vec::new(),
        };
        match project {
            Some(project) => file.add_project(project)?,
            None if projects.iter().any(|project| !project.servers.is_empty()) => {
                file.notes.push("the file has no project in that folder, so only the user's servers count".to_owned());
            }
            None => {}
        }
        if file.servers.is_empty() {
            let scope = if projects.is_empty() { "" } else { ", for the user or for the project" };
            return Err(format!("{NO_SERVERS}{scope}"));
        }
        Ok(file)
    }

    /// As in Claude Code, a project's server takes the place of the user's server of the same name.
    fn add_project(&mut self, project: &Project) -> Result<(), String> {
        self.notes.push(format!("the servers are those that Claude Code has in the project {}", project.folder));
        for (name, entry) in &project.servers {
            if self.servers.insert(name.clone(), entry.clone()).is_some() {
                self.notes.push(format!("the project's {} takes the place of the user's", quoted(name)));
            }
        }
        self.turned_off = project.settings.value("disabledMcpServers")?.as_array().cloned().unwrap_or_default();
        self.workspace = Some(project.folder.into());
        Ok(())
    }
}

/// The one list that has servers, or an empty one.
fn only_list(root: Section) -> Result<ServerList, String> {
    // A `.code-workspace` file has under `settings` what `settings.json` has at its top.
    let settings = if root.keys().any(|key| key == "folders") { root.section("settings")? } else { None };
    let settings = settings.unwrap_or(root);
    let in_settings = Some(McpClient::VsCodeSettings);
    let places = [
        ("`mcpServers`", None, Some(root), "mcpServers", "inputs"),
        ("`servers`", Some(McpClient::VsCode), Some(root), "servers", "inputs"),
        ("`servers` in `mcp`", in_settings, settings.section("mcp")?, "servers", "inputs"),
        ("`mcp.servers`", in_settings, Some(settings), "mcp.servers", "mcp.inputs"),
    ];
    let mut found = ServerList { place: "", client: None, servers: Object::new(), inputs: Value::Null };
    for (place, client, parent, servers_key, inputs_key) in places {
        let Some(parent) = parent else { continue };
        let servers = servers_under(parent, servers_key)?;
        if servers.is_empty() {
            continue;
        }
        if !found.servers.is_empty() {
            return Err(format!("it has both {} and {place}, and a client reads only one; keep that one", found.place));
        }
        found = ServerList { place, client, servers, inputs: parent.value(inputs_key)? };
    }
    Ok(found)
}

/// An entry that a misplaced brace has put beside the list of servers.
fn misplaced_server(root: Section<'_>) -> Option<&str> {
    let has_list_at_top = root.keys().any(|key| key == "mcpServers" || key == "servers");
    let is_server =
        |key: &&str| root.value(key).is_ok_and(|entry| entry["command"].is_string() || entry["url"].is_string());
    root.keys().filter(|_| has_list_at_top).find(is_server)
}

fn servers_under(parent: Section, key: &str) -> Result<Object, String> {
    parent.section(key)?.map_or(Ok(Object::new()), Section::to_object)
}

fn projects(root: Section<'_>) -> Result<Vec<Project<'_>>, String> {
    let Some(section) = root.section("projects")? else { return Ok(Vec::new()) };
    let mut projects = Vec::new();
    for folder in section.keys() {
        if let Some(settings) = section.section(folder)? {
            projects.push(Project { folder, settings, servers: servers_under(settings, "mcpServers")? });
        }
    }
    Ok(projects)
}

fn choose_project<'a>(projects: &'a [Project<'a>], wanted: Option<&Path>) -> Result<Option<&'a Project<'a>>, String> {
    if let Some(wanted) = wanted {
        let found = projects.iter().find(|project| is_same_folder(Path::new(project.folder), wanted));
        if found.is_none() && !wanted.is_dir() {
            return Err(format!("--project names {}, which is not a folder", wanted.display()));
        }
        return Ok(found);
    }
    let with_servers: Vec<_> = projects.iter().filter(|project| !project.servers.is_empty()).collect();
    if with_servers.len() > 1 {
        let folders: String = with_servers.iter().map(|project| format!("\n  {}", project.folder)).collect();
        return Err(format!("several projects in it have servers; choose one with `--project FOLDER`:{folders}"));
    }
    Ok(with_servers.first().copied())
}

/// The project that a file belongs to, by where the clients keep such files.
fn workspace_of(path: &Path) -> Option<PathBuf> {
    let folder = path.parent()?;
    if path.ends_with(".mcp.json") || path.extension().is_some_and(|extension| extension == "code-workspace") {
        return Some(folder.to_owned());
    }
    let above = folder.parent()?;
    let is_home = std::env::home_dir().is_some_and(|home| is_same_folder(&home, above));
    (folder.ends_with(".vscode") || folder.ends_with(".cursor") && !is_home).then(|| above.to_owned())
}

fn is_same_folder(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Links are followed only to resolve `..`, because a linked file belongs to the project that has the link.
fn absolute(path: &Path) -> Result<PathBuf, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let last_step_up = path.ancestors().find(|ancestor| ancestor.ends_with(".."));
    let resolved = last_step_up.and_then(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)));
    Ok(resolved.unwrap_or(path).components().collect())
}
