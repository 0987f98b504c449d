//! The gateway's side: tries a sandbox at start-up, and makes the command that starts a server in it.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::helper;
use super::plan::Plan;
use crate::config::Config;
use crate::config::sandbox::{Network, SandboxSettings};
use crate::process::this_program;

pub(crate) struct Sandbox {
    plan: Plan,
}

/// One process's home and temporary folder. Dropping this removes them.
pub(crate) struct PrivateFolders(TempDir);

impl Sandbox {
    /// Fails unless a helper can enter the sandbox, so that no server is ever started with less than was asked for.
    pub(crate) fn new(config: &Config, settings: &SandboxSettings) -> Result<Self, String> {
        let sandbox = Self { plan: Plan::new(config, settings)? };
        let (mut trial, _folders) = sandbox.command(Vec::new()).map_err(|error| error.to_string())?;
        let output = trial.stdin(Stdio::null()).output().map_err(|error| format!("cannot run its helper: {error}"))?;
        if output.status.success() {
            let refused = String::from_utf8_lossy(&output.stdout);
            if !refused.is_empty() {
                tracing::info!("with this kernel's Landlock, a sandboxed server cannot {refused}");
            }
            return Ok(sandbox);
        }
        match String::from_utf8_lossy(&output.stderr).trim() {
            "" => Err(format!("its helper has ended with {}", output.status)),
            cause => Err(cause.to_owned()),
        }
    }

    /// The helper, to which the caller adds the server's program and arguments. The server gets `env` on top of the
    /// variables that name its private folders.
    pub(crate) fn command(&self, env: Vec<(OsString, OsString)>) -> io::Result<(Command, PrivateFolders)> {
        let folders = PrivateFolders::new().map_err(|error| {
            let parent = std::env::temp_dir();
            io::Error::other(format!("cannot make a private folder in {}: {error}", parent.display()))
        })?;
        let private =
            [("HOME", "home"), ("TMPDIR", "tmp")].map(|(variable, name)| (variable, folders.path().join(name)));
        let mut plan = self.plan.clone();
        let mut variables = Vec::new();
        for (variable, folder) in private {
            std::fs::create_dir(&folder)?;
            variables.push((variable.into(), folder.clone().into_os_string()));
            plan.write.push(folder);
        }
        if matches!(plan.network, Network::Ports(_)) {
            // There is no UDP, so this tells glibc to resolve names over TCP.
            variables.push(("RES_OPTIONS".into(), "use-vc".into()));
        }
        variables.extend(env);

        let mut command = this_program::command(helper::SUBCOMMAND)?;
        command.arg(serde_json::to_string(&plan)?).arg("--");
        command.envs(variables.into_iter().map(|(name, value)| (helper::variable_for_server(&name), value)));
        Ok((command, folders))
    }
}

impl PrivateFolders {
    fn new() -> io::Result<Self> {
        let owner_only = std::fs::Permissions::from_mode(0o700);
        tempfile::Builder::new().prefix("toolgate-sandbox-").permissions(owner_only).tempdir().map(Self)
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }
}
