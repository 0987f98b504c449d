//! What the gateway tells the helper.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::config::sandbox::{Network, SandboxSettings};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: Network,
    /// The newest version of Landlock to use, where the operator wants to try an older kernel's.
    pub landlock_limit: Option<u8>,
}

/// Lowers the version of Landlock that the sandbox uses. Every version keeps the same promises, or refuses to start.
const LANDLOCK_LIMIT_VARIABLE: &str = "TOOLGATE_LANDLOCK_ABI";

impl Plan {
    /// Paths are made absolute, since the helper runs in the command's folder.
    pub(super) fn new(config: &Config, settings: &SandboxSettings) -> Result<Self, String> {
        let absolute = |paths: &[PathBuf]| {
            let paths = paths.iter().map(|path| std::path::absolute(config.path(path)));
            paths.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())
        };
        let (mut read, mut write) = (absolute(&settings.read)?, absolute(&settings.write)?);
        // A path inside a writable folder is granted already, and the server could replace it with a link to any other.
        let writable = write.clone();
        let is_inside_writable = |path: &PathBuf| writable.iter().any(|folder| is_inside(path, folder));
        read.retain(|path| !is_inside_writable(path));
        write.retain(|path| !is_inside_writable(path));

        let limit = std::env::var(LANDLOCK_LIMIT_VARIABLE).ok().map(|text| text.parse());
        let landlock_limit = limit.transpose().map_err(|_| format!("{LANDLOCK_LIMIT_VARIABLE} must be a number"))?;
        Ok(Self { read, write, network: settings.network.clone(), landlock_limit })
    }
}

fn is_inside(path: &Path, folder: &Path) -> bool {
    let goes_down = |rest: &Path| rest.file_name().is_some() && !rest.iter().any(|name| name == "..");
    path.strip_prefix(folder).is_ok_and(goes_down)
}
