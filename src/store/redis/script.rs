//! The Lua scripts, and a call to one.

use std::sync::LazyLock;

use redis::{Cmd, ToRedisArgs};

pub(crate) static RECORDS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("records.lua")));
pub(crate) static BUDGETS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("budgets.lua")));
pub(crate) static DOCUMENTS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("documents.lua")));
pub(crate) static RATE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("rate.lua")));

pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

#[derive(Clone)]
pub(crate) struct ScriptCall {
    script: &'static Script,
    /// The number of keys, the keys, and the arguments.
    arguments: Vec<Vec<u8>>,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    pub(crate) fn call(&'static self, keys: &[String]) -> ScriptCall {
        ScriptCall { script: self, arguments: Vec::with_capacity(16) }.arg(keys.len()).arg(keys)
    }
}

impl ScriptCall {
    pub(crate) fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        argument.write_redis_args(&mut self.arguments);
        self
    }

    /// In a Cluster, this key decides which node runs the call.
    pub(crate) fn first_key(&self) -> &[u8] {
        self.arguments.get(1).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn by_hash(&self) -> Cmd {
        self.command("EVALSHA", &self.script.hash)
    }

    /// Sends the whole script. The node that runs it also caches it for later calls by hash.
    pub(crate) fn by_source(&self) -> Cmd {
        self.command("EVAL", self.script.source)
    }

    fn command(&self, name: &str, script: &str) -> Cmd {
        let mut command = redis::cmd(name);
        command.arg(script).arg(&self.arguments);
        command
    }
}
