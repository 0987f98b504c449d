//! Installs the server of an `npx` or `uvx` command. Those download at each start, which a sandbox does not let them do.
//!
//! The package managers run outside any sandbox, so they are told to run none of the package's own code.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::cli::output;

/// Beside the config. It holds a folder for each installed server.
const SERVERS_FOLDER: &str = "servers";
/// The options of `uvx` that `uv tool install` also has. Each takes a value.
const UV_OPTIONS: [&str; 6] = ["--with", "--python", "-p", "--index", "--default-index", "--index-url"];

/// An `npx` or `uvx` command, taken apart.
#[derive(Debug, PartialEq)]
pub(super) struct Launch {
    manager: Manager,
    /// The launcher as the command names it.
    launcher: PathBuf,
    /// The arguments for the package manager's install command.
    packages: Vec<String>,
    /// `None` for the program that an npm package names itself.
    program: Option<String>,
    arguments: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Manager {
    Npm,
    Uv,
}

impl Launch {
    /// `None` for any other command.
    pub(super) fn parse(command: &[String]) -> Result<Option<Self>, String> {
        let Some((launcher, words)) = command.split_first() else { return Ok(None) };
        let manager = match Path::new(launcher).file_name().and_then(|name| name.to_str()) {
            Some("npx") => Manager::Npm,
            Some("uvx") => Manager::Uv,
            _ => return Ok(None),
        };
        let mut words = words.iter().cloned();
        let (mut packages, mut names_package) = (Vec::new(), false);
        let target = loop {
            let word = words.next().ok_or(format!("the {launcher} command names no package"))?;
            if !word.starts_with('-') {
                break word;
            }
            let (option, attached) = word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value)));
            let mut value =
                || attached.map(str::to_owned).or_else(|| words.next()).ok_or(format!("{option} needs a value"));
            match (&manager, option) {
                (_, "--" | "-q" | "--quiet") | (Manager::Npm, "-y" | "--yes") => {}
                (Manager::Npm, "-p" | "--package") | (Manager::Uv, "--from") => {
                    packages.push(value()?);
                    names_package = true;
                }
                (Manager::Npm, "--registry") => packages.push(format!("{option}={}", value()?)),
                (Manager::Uv, _) if UV_OPTIONS.contains(&option) => packages.extend([option.to_owned(), value()?]),
                _ => {
                    return Err(format!(
                        "--sandbox does not know the option {option} of {launcher}; install the server yourself, and give \
                         the command of its program"
                    ));
                }
            }
        };
        let program = match manager {
            _ if names_package => Some(target.clone()),
            Manager::Npm => None,
            // A version or extras can follow the name, as in `server@1.0` or `server[cli]==1.0`.
            Manager::Uv => target.split(['@', '=', '<', '>', '~', '!', '[']).next().map(str::to_owned),
        };
        packages.extend((!names_package).then_some(target));
        Ok(Some(Self { manager, launcher: launcher.into(), packages, program, arguments: words.collect() }))
    }

    /// Returns the command that starts the installed server, with its program's path from the config's folder.
    pub(super) fn install(self, config_folder: &Path, name: &str) -> Result<Vec<String>, String> {
        let relative = format!("{SERVERS_FOLDER}/{name}");
        let folder = config_folder.join(&relative);
        std::fs::create_dir_all(&folder).map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
        output::progress(&format!("Installing {} in {relative}…", self.packages.join(" ")));
        let (mut installer, programs) = self.installer(&folder);
        installer.args(&self.packages).stdin(Stdio::null()).stdout(std::io::stderr());
        let manager = installer.get_program().display().to_string();
        let status = installer.status().map_err(|error| format!("cannot run {manager}: {error}"))?;
        if !status.success() {
            return Err(format!("{manager} could not install the server ({status})"));
        }
        let program = self.program.map_or_else(|| program_of_npm_package(&folder), Ok)?;
        let path = format!("{relative}/{programs}/{program}");
        if !config_folder.join(&path).exists() {
            return Err(format!(
                "the package has no program `{program}`; {relative}/{programs} has those that it does"
            ));
        }
        Ok([vec![path], self.arguments].concat())
    }

    /// Also returns where in `folder` it puts the programs.
    fn installer(&self, folder: &Path) -> (Command, &'static str) {
        match self.manager {
            Manager::Npm => {
                let mut npm = Command::new(self.launcher.with_file_name("npm"));
                npm.args(["install", "--ignore-scripts", "--save-exact", "--install-links", "--no-audit", "--no-fund"]);
                npm.arg("--prefix").arg(folder);
                (npm, "node_modules/.bin")
            }
            Manager::Uv => {
                let mut uv = Command::new(self.launcher.with_file_name("uv"));
                uv.args(["tool", "install", "--no-build", "--force", "--quiet"]);
                uv.env("UV_TOOL_DIR", folder.join("tools")).env("UV_TOOL_BIN_DIR", folder.join("bin"));
                (uv, "bin")
            }
        }
    }
}

/// As `npx` chooses it: the package's only program, or else the one that has the package's name.
fn program_of_npm_package(folder: &Path) -> Result<String, String> {
    let manifest = |folder: &Path| {
        let path = folder.join("package.json");
        let bytes = std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        serde_json::from_slice::<Value>(&bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    let keys = |object: &Value| Vec::from_iter(object.as_object().into_iter().flat_map(|it| it.keys().cloned()));
    let [package] = &keys(&manifest(folder)?["dependencies"])[..] else {
        return Err(format!("{} also holds another package; remove that folder, and try again", folder.display()));
    };
    let unscoped = package.rsplit('/').next().unwrap_or(package);
    match &keys(&manifest(&folder.join("node_modules").join(package))?["bin"])[..] {
        [only] => Ok(only.clone()),
        _ => Ok(unscoped.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(command: &str) -> Result<Option<Launch>, String> {
        Launch::parse(&Vec::from_iter(command.split(' ').map(str::to_owned)))
    }

    #[test]
    fn a_launchers_options_go_to_the_installer_and_the_rest_to_the_server() {
        for (command, packages, program, arguments) in [
            ("npx -y @scope/server@1.0 --yes /data", "@scope/server@1.0", None, "--yes /data"),
            ("/opt/bin/npx --package=tools -- server", "tools", Some("server"), ""),
            ("uvx server@1.0 --with x", "server@1.0", Some("server"), "--with x"),
            ("uvx --with mcp<2 server[cli]==1.0", "--with mcp<2 server[cli]==1.0", Some("server"), ""),
            ("uvx --python=3.12 --from tools server a", "--python 3.12 tools", Some("server"), "a"),
        ] {
            let launch = parse(command).unwrap().unwrap();
            let parts = (&*launch.packages.join(" "), launch.program.as_deref(), &*launch.arguments.join(" "));
            assert_eq!(parts, (packages, program, arguments));
        }
        assert_eq!(parse("node server.js"), Ok(None));
        assert!(parse("npx -y").is_err() && parse("npx --call x").is_err() && parse("uvx --from").is_err());
    }
}
