//! `toolgate init`.

use std::path::Path;

use serde_json::json;

use crate::catalog::pins::LockFile;
use crate::cli::atomic_write::write_atomically;
use crate::cli::output::{self, FormatFlag, SUCCESS, count};
use crate::config::upstream::is_valid_name;
use crate::error::Error;
use crate::offline::{self, CallerSpec, NewCallers, NewUpstream, Scaffold};

/// Read a server's tools, and write a config, a policy, its tests and a lock file
///
/// An existing config is extended, and no other file is overwritten. An API key is added, unless the config takes only
/// tokens or client certificates.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  toolgate init orders --url https://orders.example.com/mcp --token-env ORDERS_TOKEN
  toolgate init files -- npx -y @modelcontextprotocol/server-filesystem /data")]
pub(crate) struct InitCommand {
    /// A name for the server. It is served at /mcp/NAME
    #[arg(value_parser = parse_name)]
    name: String,
    /// The server's URL
    #[arg(long, required_unless_present = "command", conflicts_with = "command")]
    url: Option<String>,
    /// The environment variable that holds the server's bearer token
    #[arg(long, value_name = "VARIABLE", conflicts_with = "command")]
    token_env: Option<String>,
    /// An environment variable to pass to the command as a secret; repeat for several
    #[arg(long, value_name = "VARIABLE", conflicts_with = "url")]
    env: Vec<String>,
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
    /// The command that starts the server, in the config's folder
    #[arg(last = true)]
    command: Vec<String>,
}

impl InitCommand {
    pub(crate) async fn run(self, path: &Path) -> Result<(), Error> {
        let Self { name, url, token_env, env, role, api_key, expires, format, command } = self;
        let callers = NewCallers { role, wants_key: api_key, key_expires: expires };
        let scaffold = Scaffold::new(path, &name, &NewUpstream { url, command, token_env, env }, &callers)?;
        let config = &scaffold.config;
        let folder = config.policy_path();
        if folder.is_file() {
            return Err(
                format!("`policies` names the single file {}; change it to a folder first", folder.display()).into()
            );
        }
        let policy_file = folder.join(format!("{name}.yaml"));
        let paths = [policy_file.clone(), folder.join(format!("{name}.test.yaml")), LockFile::path(config, &name)];
        if let Some(existing) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
            return Err(format!("{} exists, and is not overwritten", existing.display()).into());
        }
        std::fs::create_dir_all(config.path("."))?;
        let lock = offline::read_tools(config, &name, CallerSpec::default().into_caller(config)).await?;
        let texts = [scaffold.policy(&lock), scaffold.tests(&lock), lock.to_text()];
        for (path, text) in paths.iter().zip(&texts) {
            write_atomically(path, text)?;
        }
        write_atomically(path, config.source().text())?;

        let base =
            config.public_url.clone().or(config.listen_address().ok().map(|address| format!("http://{address}")));
        let url = format!("{}/mcp/{name}", base.unwrap_or_default().trim_end_matches('/'));
        let key = &scaffold.key;
        let files: Vec<_> =
            [path].into_iter().chain(paths.iter().map(AsRef::as_ref)).map(Path::to_string_lossy).collect();
        if format.json {
            return Ok(output::json(&json!({ "url": url, "key": key, "role": scaffold.role, "files": files }))?);
        }
        output::line(SUCCESS, &format!("Found {}.", count(lock.definitions().count(), "tool")), " Wrote:")?;
        for file in &files {
            output::line(SUCCESS, "", &format!("  {file}"))?;
        }
        Ok(output::text(&format!(
            "\nNo write is granted. Check the lines marked REVIEW in {}, then:\n  \
             toolgate check && toolgate test && toolgate run\n\n\
             {}",
            policy_file.display(),
            how_to_connect(&scaffold, &url)
        ))?)
    }
}

fn how_to_connect(scaffold: &Scaffold, url: &str) -> String {
    let role = &scaffold.role;
    let Some(key) = &scaffold.key else {
        return format!(
            "Clients connect to {url} as they do to the other upstreams, and need the role `{role}`.\n\
             No API key was added, since the config has none."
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
