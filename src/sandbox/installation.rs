//! Finds the files that a program needs to run: its package, its interpreter, and that interpreter's libraries.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// What belongs to a program in `PREFIX/bin`. The whole prefix would be too much, since it can be a home folder.
const PARTS_OF_PREFIX: [&str; 7] =
    ["bin", "lib", "lib64", "libexec", PYTHON_ENVIRONMENT, "ssl/openssl.cnf", "ssl/cacert.pem"];
const PYTHON_ENVIRONMENT: &str = "pyvenv.cfg";
/// Linux reads no more of a script's first line.
const MAX_FIRST_LINE_BYTES: u64 = 256;

/// A name without a slash is looked for in `search_path`, as a shell does.
pub(super) fn find_program(name: &Path, search_path: Option<&OsStr>) -> Option<PathBuf> {
    let found = if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        Some(name.to_owned()).filter(|path| is_executable(path))
    } else {
        std::env::split_paths(search_path?).map(|folder| folder.join(name)).find(|path| is_executable(path))
    };
    std::path::absolute(found?).ok()
}

/// The files and folders to let the server read. Each exists, and is given without symbolic links.
pub(super) fn of(program: &Path, search_path: Option<&OsStr>) -> Vec<PathBuf> {
    let mut paths = BTreeSet::new();
    let mut visited = BTreeSet::new();
    let mut programs = vec![program.to_owned()];
    while let Some(program) = programs.pop() {
        let Ok(real) = program.canonicalize() else { continue };
        if !visited.insert(program.clone()) {
            continue;
        }
        // A virtual environment's Python is a link to another installation, and needs both.
        let in_environment = prefix(&program).filter(|prefix| prefix.join(PYTHON_ENVIRONMENT).exists());
        for prefix in prefix(&real).into_iter().chain(in_environment) {
            paths.extend(PARTS_OF_PREFIX.map(|part| prefix.join(part)));
            if prefix.join(PYTHON_ENVIRONMENT).exists() {
                programs.push(prefix.join("bin/python"));
            }
        }
        // The outermost one also holds the package's dependencies.
        paths.extend(real.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(Path::to_owned));
        programs.extend(interpreter(&real).and_then(|name| find_program(&name, search_path)));
        paths.insert(real);
    }
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn prefix(program: &Path) -> Option<&Path> {
    program.parent().filter(|folder| folder.ends_with("bin"))?.parent()
}

/// The program that a script's first line names. For `#!/usr/bin/env node` that is `node`.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(File::open(script).ok()?.take(MAX_FIRST_LINE_BYTES)).read_line(&mut line).ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let first = words.next()?;
    if Path::new(first).ends_with("env") {
        return words.find(|word| !word.starts_with('-') && !word.contains('=')).map(PathBuf::from);
    }
    Some(first.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_gets_its_package_and_its_interpreter_and_not_the_home_that_holds_them() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for (name, text) in [
            (".ssh/id", ""),
            ("bin/node", ""),
            ("lib/libuv.so", ""),
            ("app/node_modules/a/node_modules/b/main.js", "#!/usr/bin/env -S node --no-warnings\n"),
            ("python/bin/python3", ""),
            ("venv/pyvenv.cfg", ""),
            ("venv/bin/server", "#!/bin/missing\n"),
        ] {
            let path = home.join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, text).unwrap();
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        for (link, target) in
            [("link", "app/node_modules/a/node_modules/b/main.js"), ("venv/bin/python", "python/bin/python3")]
        {
            std::os::unix::fs::symlink(home.join(target), home.join(link)).unwrap();
        }
        let outermost = |program: &str| {
            let paths = of(&home.join(program), Some(home.join("bin").as_os_str()));
            let is_outermost = |path: &&PathBuf| paths.iter().filter(|other| path.starts_with(other)).count() == 1;
            let relative = |path: &PathBuf| path.strip_prefix(&home).unwrap().display().to_string();
            Vec::from_iter(paths.iter().filter(is_outermost).map(relative))
        };
        assert_eq!(outermost("link"), ["app/node_modules", "bin", "lib"]);
        assert_eq!(outermost("venv/bin/server"), ["python/bin", "venv/bin", "venv/pyvenv.cfg"]);
    }
}
