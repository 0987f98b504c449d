//! `toolgate init`.

use std::path::Path;

use serde_json::json;

use super::files::replace;
use super::output::{
    Format, GOOD, count, {self},
};
use crate::catalog::pins::LockFile;
use crate::config::upstream::is_valid_name;
use crate::error::Error;
use crate::offline::{
    Person, Server, Starter, {self},
};

/// Read a server's tools, and write a config, a policy, its tests and a lock file
///
/// An existing config is added to, and no other file is overwritten.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  toolgate init orders --url https://orders.example.com/mcp --token-env ORDERS_TOKEN
  toolgate init files -- npx -y @modelcontextprotocol/server-filesystem /data")]
pub(crate) struct Init {
    /// What to call the server. It is served at /mcp/NAME
    #[arg(value_parser = name)]
    name: String,
    /// Where the server listens
    #[arg(long, required_unless_present = "command", conflicts_with = "command")]
    url: Option<String>,
    /// The environment variable that holds the server's bearer token
    #[arg(long, value_name = "VARIABLE", conflicts_with = "command")]
    token_env: Option<String>,
    /// An environment variable to hand to the command as a secret; repeat for several
    #[arg(long, value_name = "VARIABLE", conflicts_with = "url")]
    env: Vec<String>,
    #[command(flatten)]
    format: Format,
    /// The command that starts the server, in the config's folder
    #[arg(last = true)]
    command: Vec<String>,
}

impl Init {
    pub(crate) async fn run(self, path: &Path) -> Result<(), Error> {
        let Self { name, url, token_env, env, format, command } = self;
        let starter = Starter::new(path, &name, &Server { url, command, token_env, env })?;
        let (config, folder) = (&starter.config, starter.config.policy_path());
        if folder.is_file() {
            return Err(format!("`policies` is the one file {}; make it a folder first", folder.display()).into());
        }
        let paths = [
            folder.join(format!("{name}.yaml")),
            folder.join(format!("{name}.test.yaml")),
            LockFile::path(config, &name),
        ];
        if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
            return Err(format!("{} exists, and is not overwritten", taken.display()).into());
        }
        std::fs::create_dir_all(config.path("."))?;
        let lock = offline::read_tools(config, &name, Person::default().into_caller(config)).await?;
        let texts = [starter.policy(&lock), starter.tests(&lock), lock.to_text()];
        paths.iter().zip(&texts).try_for_each(|(path, text)| replace(path, text))?;
        replace(path, config.source().text())?;

        let base =
            config.public_url.clone().or(config.listen_address().ok().map(|address| format!("http://{address}")));
        let (url, key) = (format!("{}/mcp/{name}", base.unwrap_or_default().trim_end_matches('/')), &starter.key);
        let files: Vec<_> =
            [path].into_iter().chain(paths.iter().map(AsRef::as_ref)).map(Path::to_string_lossy).collect();
        if format.json {
            return Ok(output::json(&json!({ "url": url, "key": key, "role": starter.role, "files": files }))?);
        }
        output::line(GOOD, &format!("Found {}.", count(lock.definitions().count(), "tool")), " Wrote:")?;
        files.iter().try_for_each(|file| output::line(GOOD, "", &format!("  {file}")))?;
        Ok(output::text(&format!(
            "\nNo write is granted. Check the lines marked REVIEW in {}, then:\n  toolgate check && toolgate test && toolgate run\n\n\
             Clients connect to {url} with this header. The key is shown only now:\n  Authorization: Bearer {key}",
            files[1]
        ))?)
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    is_valid_name(text).then(|| text.to_owned()).ok_or("a name has letters, digits, `-`, `_` and `.`")
}
