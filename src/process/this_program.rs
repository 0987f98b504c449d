//! Starts this program again, for one of its hidden subcommands.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

/// Of the environment, it gets only what it may need to find its libraries.
pub(crate) fn command(subcommand: &str) -> io::Result<Command> {
    // This link still leads to the running program after an upgrade has replaced its file.
    let running = PathBuf::from("/proc/self/exe");
    let mut command = Command::new(if running.exists() { running } else { std::env::current_exe()? });
    command.arg0("toolgate").arg(subcommand).env_clear();
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    Ok(command)
}
