//! Finds the sandboxes that do not confine their servers, or in which a server cannot start.

use std::path::Path;

use crate::config::Config;
use crate::sandbox::find_exposures;
use crate::yaml::Problems;

pub(super) fn check(config: &Config, problems: &mut Problems) {
    for (name, upstream) in config.upstreams.iter().filter(|(_, upstream)| upstream.sandbox.is_some()) {
        for warning in find_exposures(config, name) {
            problems.push(warning);
        }
        let program = upstream.program().unwrap_or_default();
        if let Some(launcher) = ["npx", "uvx"].into_iter().find(|launcher| Path::new(&program).ends_with(launcher)) {
            let at = config.at("/upstreams").key(name).key("command").key(0);
            let message = format!("in a sandbox `{launcher}` has no cache, and must download the server at each start");
            problems
                .push(at.error(message).help("install the server first, as `toolgate init --sandbox` does").warning());
        }
    }
}
