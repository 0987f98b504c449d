//! The real binary, in a folder of its own.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use super::tokens::{AUDIENCE, ISSUER, Signer};
use super::{Client, Mock, Redis, Value, eventually, json, merge, until};

/// Lets anyone call anything. `read` is a read, `write` takes a key, and `plain` has no settings.
const OPEN: &str = r#"
rules:
  - { id: all, allow: { tools: ["*"], resources: ["*"], prompts: ["*"] }, to: anyone }
tools:
  read: { effect: read }
  write: { effect: write }
"#;

/// A config and a policy for one upstream, `up`. Each caller's API key is their name.
#[derive(Clone)]
pub(crate) struct Setup {
    folder: Arc<tempfile::TempDir>,
    pub config: Value,
    env: Vec<(String, String)>,
    /// Shell commands to run before the gateway, in its process.
    prelude: String,
    /// The server that [`Self::store`] started.
    _redis: Option<Arc<Redis>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Store {
    Embedded,
    Redis,
}

pub(crate) const STORES: [Store; 2] = [Store::Embedded, Store::Redis];

pub(crate) struct Gateway {
    pub setup: Setup,
    pub base: String,
    admin: String,
    child: Child,
    log: PathBuf,
}

pub(crate) struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// `TOOLGATE_BINARY` lets the long runs use a release build.
pub(crate) fn binary() -> PathBuf {
    std::path::absolute(std::env::var("TOOLGATE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_toolgate").to_owned())).unwrap()
}

pub(crate) async fn toolgate(folder: &Path, arguments: &[&str]) -> Ran {
    Ran::of(tokio::process::Command::new(binary()).args(arguments).current_dir(folder).env("TMPDIR", folder)).await
}

impl Ran {
    pub(crate) async fn of(command: &mut tokio::process::Command) -> Self {
        let output =
            tokio::time::timeout(5 * super::PATIENCE, command.kill_on_drop(true).output()).await.unwrap().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status.code().unwrap_or(-1), out, err }
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON:\n{}\n{}", self.out, self.err))
    }
}

impl Setup {
    pub(crate) fn new(mock: &Mock) -> Self {
        Self::of(json!({ "url": mock.url }))
    }

    pub(crate) fn of(upstream: Value) -> Self {
        let key = |subject: &str, role: &str, claims: Value| {
            let hash = const_hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, subject.as_bytes()));
            json!({ "subject": subject, "sha256": hash, "roles": [role], "claims": claims })
        };
        let keys = [
            key("alice", "support", json!({ "tenant": "acme", "team": "blue" })),
            key("bob", "support", json!({ "tenant": "globex", "team": "blue" })),
            key("rita", "reporting", json!({})),
        ];
        let config = json!({
            "version": 1, "listen": "127.0.0.1:0", "admin": { "listen": "127.0.0.1:0" }, "audit": { "file": "audit.jsonl" },
            "auth": { "api_keys": keys }, "upstreams": { "up": upstream },
        });
        let folder = Arc::new(tempfile::tempdir().unwrap());
        Self { folder, config, env: Vec::new(), prelude: String::new(), _redis: None }.config(json!({})).policy(OPEN)
    }

    /// Merges `patch` into the config.
    pub(crate) fn config(mut self, patch: Value) -> Self {
        merge(&mut self.config, patch);
        self.write("toolgate.yaml", &format!("{:#}", self.config));
        self
    }

    pub(crate) fn upstream(self, patch: Value) -> Self {
        self.config(json!({ "upstreams": { "up": patch } }))
    }

    pub(crate) fn redis(self, redis: &Redis) -> Self {
        self.config(json!({ "store": { "redis": { "url": redis.url() } } }))
    }

    /// Uses an empty store of this kind. Gateways that start from one setup share its Redis.
    pub(crate) fn store(self, store: Store) -> Self {
        match store {
            Store::Embedded => self,
            Store::Redis => {
                let redis = Arc::new(Redis::start(""));
                Self { _redis: Some(redis.clone()), ..self }.redis(&redis)
            }
        }
    }

    /// Also takes this signer's tokens.
    pub(crate) fn trusting(self, signer: &Signer) -> Self {
        self.write("jwks.json", &json!({ "keys": [signer.jwk()] }).to_string());
        self.config(
            json!({ "auth": { "jwt": [{ "issuer": ISSUER, "audiences": [AUDIENCE], "jwks_file": "jwks.json" }] } }),
        )
    }

    /// Replaces the policy. `text` is what follows `version` and `upstream`.
    pub(crate) fn policy(self, text: &str) -> Self {
        self.write("policies/up.yaml", &format!("version: 1\nupstream: \"*\"\n{text}"));
        self
    }

    /// Adds to the open policy. Indented lines at the start of `text` go under its `tools`.
    pub(crate) fn open_policy(self, text: &str) -> Self {
        self.policy(&(OPEN.to_owned() + text))
    }

    /// Lets anyone call anything, with `settings` as the only entry under `tools`.
    pub(crate) fn tool(self, settings: &str) -> Self {
        self.policy(&format!("{}tools:\n  {settings}\n", OPEN.split("tools:\n").next().unwrap()))
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn prelude(self, commands: &str) -> Self {
        Self { prelude: commands.to_owned(), ..self }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step.
    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(".new"), text).unwrap();
        std::fs::rename(self.path(".new"), self.path(name)).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Runs a command whose arguments are separated by spaces.
    pub(crate) async fn cli(&self, arguments: &str) -> Ran {
        let mut command = tokio::process::Command::new(binary());
        Ran::of(command.args(arguments.split(' ')).current_dir(self.path("")).envs(self.env.clone())).await
    }

    pub(crate) async fn start(&self) -> Gateway {
        let log = self.path(&format!("gateway-{}.log", fastrand::u32(..)));
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{}\nexec \"$0\" run", self.prelude)]).arg(binary()).current_dir(self.path(""));
        command.stdout(File::create(self.path("stdout")).unwrap()).stderr(File::create(&log).unwrap());
        let child = command.envs(self.env.clone()).spawn().unwrap();
        let mut gateway = Gateway { setup: self.clone(), base: String::new(), admin: String::new(), child, log };
        let [address, admin] = until("the gateway to listen", async || {
            assert!(gateway.child.try_wait().unwrap().is_none(), "the gateway stopped:\n{}", gateway.log());
            let log = gateway.log();
            let find = |lead: &str| Some(log.split_once(lead)?.1.split_once('\n')?.0.to_owned());
            Some([
                find("listening address=")?,
                find("is open address=").or(self.config.get("admin").is_none().then(String::new))?,
            ])
        })
        .await;
        let scheme = if self.config.get("tls").is_some() { "https" } else { "http" };
        (gateway.base, gateway.admin) = (format!("{scheme}://{address}"), format!("http://{admin}"));
        gateway
    }
}

impl Gateway {
    pub(crate) fn url(&self) -> String {
        format!("{}/mcp/up", self.base)
    }

    /// A client of the stateless revision.
    pub(crate) fn client(&self, token: &str) -> Client {
        Client::new(&self.url(), token)
    }

    pub(crate) fn alice(&self) -> Client {
        self.client("alice")
    }

    /// Alice, once in each protocol generation.
    pub(crate) async fn both(&self) -> [Client; 2] {
        [self.alice(), self.alice().initialize().await]
    }

    pub(crate) async fn connect(&self) -> tokio::net::TcpStream {
        tokio::net::TcpStream::connect(self.base.rsplit('/').next().unwrap()).await.unwrap()
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub(crate) async fn logs(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), async || self.log().contains(text)).await;
    }

    /// Waits for one line of the log that has all of `parts`.
    pub(crate) async fn logs_line_with(&self, parts: &[&str]) {
        let fits = |line: &str| parts.iter().all(|part| line.contains(part));
        eventually(&format!("a line with {parts:?} in the log"), async || self.log().lines().any(fits)).await;
    }

    pub(crate) fn audit(&self) -> Vec<Value> {
        let text = self.setup.read("audit.jsonl");
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits for an audit line that has all the members of `wanted`.
    pub(crate) async fn audited(&self, wanted: Value) -> Value {
        let fits = |line: &Value| wanted.as_object().unwrap().iter().all(|(key, value)| line[key] == *value);
        until(&format!("the audit line {wanted}"), async || self.audit().into_iter().find(fits)).await
    }

    pub(crate) async fn admin(&self, path: &str) -> super::Answer {
        Client::new(&format!("{}{path}", self.admin), "").verb("GET").await
    }

    /// The sum of the samples whose name and labels contain all of `parts`.
    pub(crate) async fn metric(&self, parts: &[&str]) -> f64 {
        let text = self.admin("/metrics").await.text;
        let samples =
            text.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Stands in for a full disk.
    pub(crate) fn limit_files(&self, bytes: Option<u64>) {
        prlimit(Some(self.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Sends SIGHUP, and waits for the reload to succeed or fail.
    pub(crate) async fn reload(&self) {
        let before = self.metric(&["toolgate_reloads_total"]).await;
        self.signal(Signal::HUP);
        eventually("the reload", async || self.metric(&["toolgate_reloads_total"]).await > before).await;
    }

    pub(crate) async fn exit_code(&mut self) -> Option<i32> {
        until("the gateway to exit", async || self.child.try_wait().unwrap()).await.code()
    }

    pub(crate) async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0), "{}", self.log());
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the gateway's log ends:\n{}", Vec::from_iter(self.log().lines().rev().take(8)).join("\n"));
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
