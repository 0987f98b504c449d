//! `toolgate init`.

use std::path::Path;

use serde_json::{Value, json};

use crate::catalog::pins::LockFile;
use crate::cli::atomic_write::write_atomically;
use crate::cli::output::{self, FormatFlag, NOTE, SUCCESS, count};
use crate::cli::review::parse_name_value;
use crate::config::upstream::is_valid_name;
use crate::error::Error;
use crate::offline::{self, CallerSpec, Header, NewCallers, NewUpstream, Reading, RegisteredApp, Scaffold};
use crate::redact::MASK;
use crate::text::quoted;

/// Read a server's tools, and write a config, a policy, its tests and a lock file
///
/// An existing config is extended, and no other file is overwritten. An API key is added, unless the config takes only
/// tokens or client certificates. For an upstream that is in the config already, give only its name.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  toolgate init orders --url https://orders.example.com/mcp --token-env ORDERS_TOKEN
  toolgate init files -- npx -y @modelcontextprotocol/server-filesystem /data
  toolgate init search --url https://search.example.com/mcp --header 'X-Api-Key: ${env.SEARCH_KEY}'
  toolgate init billing")]
pub(crate) struct InitCommand {
    /// A name for the server. It is served at /mcp/NAME
    #[arg(value_parser = parse_name)]
    name: String,
    /// The server's URL, which may hold ${env.VARIABLE}
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// The environment variable that holds the server's bearer token
    #[arg(long, value_name = "VARIABLE", conflicts_with = "command")]
    token_env: Option<String>,
    /// A header to send to the server, whose value may hold ${env.VARIABLE}; repeat for several
    #[arg(long = "header", value_name = "NAME: VALUE", conflicts_with = "command")]
    headers: Vec<Header>,
    /// For a server with its own login whose provider wants a registered app: the app's client id
    #[arg(long, value_name = "ID", conflicts_with_all = ["command", "token_env"])]
    client_id: Option<String>,
    /// The environment variable that holds that app's secret
    #[arg(long, value_name = "VARIABLE", requires = "client_id")]
    client_secret_env: Option<String>,
    /// The port on loopback that a server's own login comes back to [default: any]
    #[arg(long, value_name = "PORT", conflicts_with = "command")]
    login_port: Option<u16>,
    /// An environment variable to pass to the command, as a secret if it looks like a credential; repeat for several
    #[arg(long, value_name = "VARIABLE", conflicts_with = "url")]
    env: Vec<String>,
    /// Like --env, but always a secret. It can also name a variable that a header or the URL uses; repeat for several
    #[arg(long, value_name = "VARIABLE")]
    secret_env: Vec<String>,
    /// The folder in which the command runs, from the config's folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "url")]
    cwd: Option<String>,
    /// A claim that the upstream's settings need. The new key and the tests get it too; repeat for several
    #[arg(long = "claim", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    claims: Vec<(String, Value)>,
    /// The subject for whom the tools are read, where the upstream's settings need one
    #[arg(long)]
    subject: Option<String>,
    /// The role that is granted the server's reads [default: NAME-reader]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    role: Option<String>,
    /// Add an API key, also to a config that has none
    #[arg(long)]
    api_key: bool,
    /// When that key stops working (RFC 3339)
    #[arg(long, value_name = "TIME", requires = "api_key", value_parser = chrono::DateTime::parse_from_rfc3339)]
    expires: Option<chrono::DateTime<chrono::FixedOffset>>,
    #[command(flatten)]
    format: FormatFlag,
    /// The command that starts the server, in the config's folder or in --cwd. It may hold ${env.VARIABLE}
    #[arg(last = true)]
    command: Vec<String>,
}

impl InitCommand {
    pub(crate) async fn run(self, path: &Path) -> Result<(), Error> {
        let Self { name, url, token_env, headers, env, secret_env, cwd, subject, format, command, .. } = self;
        let claims = self.claims.into_iter().collect();
        let callers = NewCallers { role: self.role, wants_key: self.api_key, key_expires: self.expires, claims };
        let server = NewUpstream { url, headers, token_env, command, cwd, env, secret_env };
        let mut scaffold = Scaffold::new(path, &name, &server, &callers)?;
        let folder = scaffold.config.policy_path();
        if folder.is_file() {
            return Err(
                format!("`policies` names the single file {}; change it to a folder first", folder.display()).into()
            );
        }
        let policy_file = folder.join(format!("{name}.yaml"));
        let tests_file = folder.join(format!("{name}.test.yaml"));
        let lock_file = LockFile::path(&scaffold.config, &name);
        // The lock file of a configured upstream holds what someone has reviewed, so the policy is made from that.
        let reviewed = if scaffold.was_configured { LockFile::read(&lock_file)? } else { None };
        let mut paths = vec![policy_file.clone(), tests_file];
        paths.extend(reviewed.is_none().then_some(lock_file));
        if let Some(existing) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
            return Err(format!("{} exists, and is not overwritten", existing.display()).into());
        }
        scaffold.refuse_second_policy()?;

        let caller = CallerSpec { subject, claims: callers.claims, ..CallerSpec::default() };
        let app = RegisteredApp { client_id: self.client_id, secret_env: self.client_secret_env };
        let login_port = self.login_port.unwrap_or(0);
        let mut console_key = if app.client_id.is_some() { scaffold.add_login(&app)? } else { None };
        let Reading { lock, older_revision } = match reviewed {
            Some(lock) => Reading { lock, older_revision: None },
            None => match read_server(&scaffold, caller.clone(), login_port).await {
                Err(_) if scaffold.needs_login().await => {
                    console_key = scaffold.add_login(&app)?;
                    read_server(&scaffold, caller, login_port).await?
                }
                reading => reading?,
            },
        };
        refuse_redacted_names(&scaffold, &lock)?;
        let mut notes = notes_on_secrets(&scaffold, &server, &lock)?;
        for (tool, _) in lock.definitions() {
            let left_out = |why| format!("the policy leaves out the tool {}, because its name {why}", quoted(tool));
            notes.extend(offline::why_unnameable(tool).map(left_out));
        }
        notes.extend(scaffold.notes_on_operations(&lock));
        if let Some(revision) = older_revision {
            let setting = format!("`revision: {}`", revision.as_str());
            let outcome = if scaffold.set_revision(revision) { "the upstream has" } else { "give the upstream" };
            notes.push(format!("the server does not speak MCP 2026-07-28, so {outcome} {setting}"));
        }

        for (path, text) in paths.iter().zip([scaffold.policy(&lock), scaffold.tests(&lock), lock.to_text()]) {
            write_atomically(path, &text)?;
        }
        let config_text = scaffold.config.source().text();
        if std::fs::read(path).ok().as_deref() != Some(config_text.as_bytes()) {
            write_atomically(path, config_text)?;
            paths.insert(0, path.to_owned());
        }

        let url = endpoint_url(&scaffold);
        let files: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        if format.json {
            let secrets = variable_names(&scaffold, true);
            return Ok(output::json(&json!({
                "url": url, "key": scaffold.key, "role": scaffold.role, "files": files, "secrets": secrets, "notes": notes,
                "console_key": console_key,
            }))?);
        }
        output::line(SUCCESS, &format!("Found {}.", count(lock.definitions().count(), "tool")), " Wrote:")?;
        for file in &files {
            output::line(SUCCESS, "", &format!("  {file}"))?;
        }
        for note in &notes {
            output::line(NOTE, "note", &format!(": {note}"))?;
        }
        Ok(output::text(&format!(
            "\nNo write is granted. Check the lines marked REVIEW in {}, then:\n  \
             toolgate check && toolgate test && toolgate run\n\n\
             {}{}",
            policy_file.display(),
            how_to_connect(&scaffold, &url),
            how_to_log_in(&scaffold, console_key.as_deref())
        ))?)
    }
}

async fn read_server(scaffold: &Scaffold, caller: CallerSpec, login_port: u16) -> Result<Reading, Error> {
    let config = &scaffold.config;
    std::fs::create_dir_all(config.path("."))?;
    offline::read_tools(config, &scaffold.name, caller.into_caller(config), login_port).await
}

/// A tool or an argument whose name is redacted cannot be used, because the server does not know it by that name.
fn refuse_redacted_names(scaffold: &Scaffold, lock: &LockFile) -> Result<(), String> {
    let Some(what) = lock.redacted_names().into_iter().next() else { return Ok(()) };
    let config = &scaffold.config;
    let used = config.upstreams[&scaffold.name].templates().flat_map(|template| template.secrets());
    let sources: Vec<_> = used.map(|secret| config.secrets[secret].env.as_deref().unwrap_or(secret)).collect();
    Err(format!(
        "the name of {what} holds the value of a secret (one of: {}), so it could never be used\n\
         Nothing was written. Give the credential a value that is not an ordinary word. If it is no credential, write \
         the upstream into the config with `${{env.VARIABLE}}` in place of the secret, and run `toolgate init {}`.",
        sources.join(", "),
        scaffold.name
    ))
}

/// Says which values are secrets, and where that may not be what the operator wants.
fn notes_on_secrets(scaffold: &Scaffold, server: &NewUpstream, lock: &LockFile) -> Result<Vec<String>, String> {
    let mut notes = Vec::new();
    let [secret, plain] = [true, false].map(|is_secret| variable_names(scaffold, is_secret).join(", "));
    if !secret.is_empty() {
        notes.push(format!("secret, and so redacted from all that the server sends: {secret}"));
    }
    if !plain.is_empty() {
        notes.push(format!("passed on as plain settings: {plain}; `--secret-env VARIABLE` makes one a secret"));
    }
    for place in server.places_of_literal_credentials()? {
        notes.push(format!(
            "{place} looks like a credential, but is written into the config as it is and is not redacted; \
             move its value to `secrets`"
        ));
    }
    if lock.to_text().contains(MASK) {
        notes.push(format!("the server's definitions hold the value of a secret, which clients will see as {MASK}"));
    }
    Ok(notes)
}

fn variable_names(scaffold: &Scaffold, is_secret: bool) -> Vec<&str> {
    let variables = scaffold.variables.iter().filter(|variable| variable.is_secret == is_secret);
    variables.map(|variable| variable.name.as_str()).collect()
}

fn endpoint_url(scaffold: &Scaffold) -> String {
    format!("{}/mcp/{}", gateway_url(scaffold), scaffold.name)
}

/// It is empty unless the server has its own login.
fn how_to_log_in(scaffold: &Scaffold, console_key: Option<&str>) -> String {
    if scaffold.config.upstreams[&scaffold.name].login.is_none() {
        return String::new();
    }
    let page = format!("{}/console/connect/{}", gateway_url(scaffold), scaffold.name);
    let text = format!("\n\nThe login just now was not kept. Once the gateway runs, connect an account at {page}");
    match console_key {
        Some(key) => format!(
            "{text}\nSign in there with this key, which is shown only now. Do not give it to the agent:\n  {key}"
        ),
        None => text,
    }
}

fn gateway_url(scaffold: &Scaffold) -> String {
    let config = &scaffold.config;
    let base = config.public_url.clone().or(config.listen_address().ok().map(|address| format!("http://{address}")));
    base.unwrap_or_default().trim_end_matches('/').to_owned()
}

fn how_to_connect(scaffold: &Scaffold, url: &str) -> String {
    let role = &scaffold.role;
    let Some(key) = &scaffold.key else {
        let about_keys = if scaffold.config.auth.api_keys.is_empty() {
            ", since the config has none.".to_owned()
        } else {
            format!(". To make one: toolgate api-key NAME --role {role}")
        };
        return format!(
            "Clients connect to {url} as they do to the other upstreams, and need the role `{role}`.\n\
             No API key was added{about_keys}"
        );
    };
    let mut text =
        format!("Clients connect to {url} with this header. The key is shown only now:\n  Authorization: Bearer {key}");
    if scaffold.config.upstreams.len() > 1 {
        text += &format!("\nThe key also gets what other upstreams allow to `anyone` or to the role `{role}`.");
    }
    text
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    is_valid_name(text)
        .then(|| text.to_owned())
        .ok_or("a name must start with a letter or a digit, and may hold only letters, digits, `-`, `_` and `.`")
}
