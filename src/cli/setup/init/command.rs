//! The options of `toolgate init`, and what it does for one server.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::import::Import;
use super::policy_files::PolicyFiles;
use super::sandbox::SandboxOptions;
use super::steps::{Login, apply_reading, gateway_url, how_to_log_in, variable_names};
use crate::cli::atomic_write::write_atomically;
use crate::cli::output::{self, FormatFlag, NOTE, SUCCESS, count};
use crate::cli::review::parse_name_value;
use crate::config::upstream::is_valid_name;
use crate::error::Error;
use crate::offline::{CallerSpec, Header, NewCallers, NewUpstream, Reading, RegisteredApp, Scaffold};
use crate::sandbox::find_exposures;

/// The options that describe a server, as a client's file does.
const ONE_SERVER_OPTIONS: [&str; 9] =
    ["url", "command", "token_env", "headers", "env", "secret_env", "cwd", "claims", "subject"];

/// Read a server's tools, and write a config, a policy, its tests and a lock file
///
/// An existing config is extended, and no other file is overwritten. An API key is added, unless the config takes only
/// tokens or client certificates. For an upstream that is in the config already, give only its name.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  toolgate init --from ~/.cursor/mcp.json
  toolgate init orders --url https://orders.example.com/mcp --token-env ORDERS_TOKEN
  toolgate init files --sandbox -- npx -y @modelcontextprotocol/server-filesystem /data
  toolgate init search --url https://search.example.com/mcp --header 'X-Api-Key: ${env.SEARCH_KEY}'
  toolgate init billing")]
pub(crate) struct InitCommand {
    /// A name for the server. It is served at /mcp/NAME. With --from, only this server is imported, and it may log in
    #[arg(value_parser = parse_name, required_unless_present = "from")]
    name: Option<String>,
    /// Import the servers in a config file of Claude Desktop, Claude Code, Cursor or VS Code, and serve them at /mcp/all
    #[arg(long, value_name = "FILE", conflicts_with_all = ONE_SERVER_OPTIONS)]
    from: Option<PathBuf>,
    /// With --from: the project whose servers to import, and the folder that ${workspaceFolder} stands for
    #[arg(long, value_name = "FOLDER", requires = "from", conflicts_with_all = ONE_SERVER_OPTIONS)]
    project: Option<PathBuf>,
    /// With --from: run the file's commands and contact its URLs without asking
    #[arg(long, requires = "from", conflicts_with_all = ONE_SERVER_OPTIONS)]
    yes: bool,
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
    #[arg(long, value_name = "ID", requires = "name", conflicts_with_all = ["command", "token_env"])]
    client_id: Option<String>,
    /// The environment variable that holds that app's secret
    #[arg(long, value_name = "VARIABLE", requires = "client_id")]
    client_secret_env: Option<String>,
    /// The port on loopback that a server's own login comes back to [default: any]
    #[arg(long, value_name = "PORT", requires = "name", conflicts_with = "command")]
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
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// A claim that the upstream's settings need. The new key and the tests get it too; repeat for several
    #[arg(long = "claim", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    claims: Vec<(String, Value)>,
    /// The subject for whom the tools are read, where the upstream's settings need one
    #[arg(long)]
    subject: Option<String>,
    /// The role that is granted the server's reads [default: NAME-reader, or all-reader with --from]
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
        let Self {
            name,
            from,
            project,
            yes,
            url,
            token_env,
            headers,
            env,
            secret_env,
            cwd,
            subject,
            format,
            command,
            ..
        } = self;
        let claims = self.claims.into_iter().collect();
        let callers = NewCallers { role: self.role, wants_key: self.api_key, key_expires: self.expires, claims };
        let app = RegisteredApp { client_id: self.client_id, secret_env: self.client_secret_env };
        let login = Login { app, port: self.login_port.unwrap_or(0) };
        if let Some(file) = from {
            return Import { file, project, only: name, yes, callers, login, json: format.json }.run(path).await;
        }
        let name = name.ok_or_else(|| "give a name for the server, or `--from FILE`".to_owned())?;
        let mut server =
            NewUpstream { url, headers, token_env, command, cwd, env, secret_env, ..NewUpstream::default() };
        let mut scaffold = Scaffold::new(path, &name, &server, &callers)?;
        let mut files = PolicyFiles::of(&scaffold)?;
        scaffold.refuse_second_policy()?;
        let mut notes = Vec::new();
        // Nothing is installed until the steps above have shown that the server can be added.
        if self.sandbox.is_wanted() {
            if scaffold.was_configured {
                return Err(format!("the config has `{name}` already, so write its `sandbox` there").into());
            }
            notes = self.sandbox.apply(path, &name, &mut server)?;
            scaffold = Scaffold::new(path, &name, &server, &callers)?;
            notes.extend(find_exposures(&scaffold.config, &name).into_iter().map(|warning| warning.to_string()));
        }

        let caller = CallerSpec { subject, claims: callers.claims, ..CallerSpec::default() };
        let (reading, console_key) = match files.reviewed.take() {
            Some(lock) => (Reading { lock, older_revision: None }, login.add_registered_app(&mut scaffold)?),
            None => login.read_server(&mut scaffold, caller).await?,
        };
        notes.extend(notes_on_secrets(&scaffold, &server)?);
        notes.extend(apply_reading(&mut scaffold, &reading)?);
        let lock = reading.lock;
        let mut paths = files.write(&scaffold, &lock)?;
        let policy_file = files.policy;
        let config_text = scaffold.config.source().text();
        if std::fs::read(path).ok().as_deref() != Some(config_text.as_bytes()) {
            write_atomically(path, config_text)?;
            paths.insert(0, path.to_owned());
        }

        let url = format!("{}/mcp/{name}", gateway_url(&scaffold));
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

/// Says which values are secrets, and where that may not be what the operator wants.
fn notes_on_secrets(scaffold: &Scaffold, server: &NewUpstream) -> Result<Vec<String>, String> {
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
    Ok(notes)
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
