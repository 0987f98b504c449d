//! The helper's own work: it enters the sandbox, and becomes the server.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use super::installation;
#[cfg(target_os = "linux")]
use super::linux::confine;
use super::plan::Plan;

/// The hidden subcommand that calls [`run`].
pub(crate) const SUBCOMMAND: &str = "enter-sandbox";

/// The server's variables reach the helper under this prefix. Under its own name, one such as `LD_PRELOAD` would run the
/// server's code in the helper, before it is confined.
const VARIABLE_PREFIX: &str = "TOOLGATE_SERVER_";

pub(super) fn variable_for_server(name: &OsStr) -> OsString {
    OsString::from_iter([VARIABLE_PREFIX.as_ref(), name])
}

/// Without a command, it only tries the sandbox, and prints what this kernel keeps a server from doing.
/// A failure goes to standard error, which the gateway reads.
pub(crate) fn run(plan: &str, command: &[OsString]) -> ExitCode {
    match enter_and_run(plan, command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("{cause}");
            ExitCode::FAILURE
        }
    }
}

fn enter_and_run(plan: &str, command: &[OsString]) -> Result<(), String> {
    let plan: Plan = serde_json::from_str(plan).map_err(|error| error.to_string())?;
    let Some((name, arguments)) = command.split_first() else {
        print!("{}", confine(&plan, &[])?.join(", or "));
        return Ok(());
    };
    let env = server_variables();
    let search_path = env.iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.as_os_str());
    let cannot_start = |cause: &str| format!("cannot start {}: {cause}", name.display());
    let program = installation::find_program(Path::new(name), search_path).ok_or(cannot_start("it is not found"))?;
    confine(&plan, &installation::of(&program, search_path))?;
    let error = Command::new(program).args(arguments).env_clear().envs(env).exec();
    Err(cannot_start(&error.to_string()))
}

fn server_variables() -> Vec<(OsString, OsString)> {
    let without_prefix = |(name, value): (OsString, OsString)| {
        Some((OsStr::from_bytes(name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes())?).to_owned(), value))
    };
    std::env::vars_os().filter_map(without_prefix).collect()
}

#[cfg(not(target_os = "linux"))]
fn confine(_: &Plan, _: &[std::path::PathBuf]) -> Result<Vec<&'static str>, String> {
    Err("a sandbox needs Linux".to_owned())
}
