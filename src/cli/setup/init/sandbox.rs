//! `toolgate init --sandbox`: its options, and what it changes in the server's entry.

use std::path::{Path, PathBuf};

use super::install::Launch;
use crate::config::sandbox::{Network, SandboxSettings};
use crate::offline::NewUpstream;

#[derive(clap::Args)]
pub(super) struct SandboxOptions {
    /// Confine the command. The server of an npx or uvx command is first installed in servers/NAME
    #[arg(long, requires = "command", conflicts_with_all = ["url", "from"])]
    sandbox: bool,
    /// With --sandbox: a path that the server may read, besides those in its arguments; repeat for several
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    read: Vec<PathBuf>,
    /// With --sandbox: a path that the server may change; repeat for several
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    write: Vec<PathBuf>,
    /// With --sandbox: true, false, or TCP ports such as 53,443 [default: false]
    #[arg(long, value_name = "WHAT", requires = "sandbox", value_parser = parse_network)]
    network: Option<Network>,
}

impl SandboxOptions {
    pub(super) fn is_wanted(&self) -> bool {
        self.sandbox
    }

    /// Installs the server if need be, and gives it its sandbox. Returns the notes for the operator.
    pub(super) fn apply(self, config: &Path, name: &str, server: &mut NewUpstream) -> Result<Vec<String>, String> {
        let config = std::path::absolute(config).map_err(|error| error.to_string())?;
        let config_folder = config.parent().unwrap_or(&config);
        let mut notes = Vec::new();
        if let Some(launch) = Launch::parse(&server.command)? {
            server.command = launch.install(config_folder, name)?;
            // A program is found from the command's own folder.
            if server.cwd.is_some() {
                server.command[0] = config_folder.join(&server.command[0]).display().to_string();
            }
            notes
                .push(format!("the server is installed as {}, without running its install scripts", server.command[0]));
        }

        let mut settings =
            SandboxSettings { read: self.read, write: self.write, network: self.network.unwrap_or_default() };
        let real = |path: &Path| config_folder.join(path).canonicalize().ok();
        let values =
            server.command.iter().skip(1).map(|word| word.split_once('=').map_or(word.as_str(), |(_, value)| value));
        for value in values.filter(|value| !value.is_empty()) {
            let path = Path::new(server.cwd.as_deref().unwrap_or_default()).join(value);
            let Some(target) = real(&path) else { continue };
            let mut granted = settings.read.iter().chain(&settings.write).filter_map(|granted| real(granted));
            if granted.any(|granted| target.starts_with(granted)) {
                continue;
            }
            if real(Path::new(".")).is_some_and(|folder| folder.starts_with(&target)) {
                notes.push(format!("the sandbox does not grant {value}, which holds the gateway's own files"));
            } else {
                notes.push(format!("the server may read {value}; to let it write there, move it to `sandbox.write`"));
                settings.read.push(path);
            }
        }
        if settings.network == Network::Allowed(false) {
            notes.push("the server has no network; if it needs one, set `sandbox.network`".to_owned());
        }
        server.sandbox = Some(settings);
        Ok(notes)
    }
}

fn parse_network(text: &str) -> Result<Network, &'static str> {
    let ports = || text.split(',').map(str::parse).collect::<Result<_, _>>().map(Network::Ports);
    text.parse()
        .map(Network::Allowed)
        .or_else(|_| ports())
        .map_err(|_| "it must be true, false, or ports such as 53,443")
}
