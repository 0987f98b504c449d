//! `stdio-server.js` behind a script that counts its starts, can delay them, and records its input.

use super::{Setup, Value, json, node};

/// `$1` is the folder of the setup, and the other arguments are the server's command.
const SCRIPT: &str = r#"
cd "$1" && shift
echo started >> starts
while [ -e delay-start ]; do sleep 0.02; done
tee -a input | "$@"
"#;

pub(crate) struct WatchedServer {
    pub setup: Setup,
}

/// Processes do not finish starting until this is dropped.
pub(crate) struct StartDelay(std::path::PathBuf);

impl WatchedServer {
    pub(crate) fn new() -> Self {
        let setup = Setup::of(json!({}));
        setup.write("server.sh", SCRIPT);
        let mut command = vec![json!("sh"), json!(setup.path("server.sh")), json!(setup.path(""))];
        command.extend(node("stdio-server.js").into_iter().map(Value::from));
        Self { setup: setup.upstream(json!({ "command": command })) }
    }

    pub(crate) fn delay_start(&self) -> StartDelay {
        self.setup.write("delay-start", "");
        StartDelay(self.setup.path("delay-start"))
    }

    pub(crate) fn starts(&self) -> usize {
        self.setup.read("starts").lines().count()
    }

    /// How many requests with this method the processes have been sent in all.
    pub(crate) fn received(&self, method: &str) -> usize {
        self.setup.read("input").matches(&format!("\"{method}\"")).count()
    }
}

impl Drop for StartDelay {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).unwrap();
    }
}
