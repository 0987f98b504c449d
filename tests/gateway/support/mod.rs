//! What the tests share. Everything listens on loopback and stops when it is dropped.

pub(crate) mod balancer;
mod client;
pub(crate) mod cluster;
pub(crate) mod conformance;
pub(crate) mod console;
mod gateway;
pub(crate) mod mock;
pub(crate) mod pki;
pub(crate) mod proxy;
pub(crate) mod questions;
mod redis;
pub(crate) mod shop;
pub(crate) mod stdio;
pub(crate) mod tokens;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

pub(crate) use serde_json::{Value, json};

pub(crate) use self::client::{Answer, Client, Events, HANDSHAKE, STATELESS, post_head};
pub(crate) use self::gateway::{Gateway, Ran, STORES, Setup, Store, binary, toolgate};
pub(crate) use self::mock::{Mock, Seen};
pub(crate) use self::redis::{Redis, SentinelSet, free_port, wait_for};

/// Far longer than anything should take. It only turns a hang into a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `check` gives a value.
pub(crate) async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        match check().await {
            Some(value) => return value,
            None => assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}"),
        }
        sleep(20).await;
    }
}

pub(crate) async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    until(what, async || check().await.then_some(())).await;
}

pub(crate) async fn sleep(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(crate) fn source(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository("").join(path)).unwrap()
}

/// A program that `tests/run` has installed.
pub(crate) fn tool(name: &str) -> PathBuf {
    let places = [
        "target/tools/node/bin",
        "target/tools/python/bin",
        "target/tools/kubectl/bin",
        "target/tools/docker-compose/bin",
        "target/tools/helm/bin",
        "target/tools/uv/bin",
        "tests/tools/node_modules/.bin",
        "/usr/sbin",
    ];
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = places
        .into_iter()
        .map(repository)
        .chain(std::env::split_paths(&path))
        .map(|dir| dir.join(name))
        .find(|it| it.exists());
    found.unwrap_or_else(|| panic!("`{name}` is missing; tests/run installs it"))
}

/// The command that runs a script of `tests/tools`, or an npm package's program.
pub(crate) fn node(script: &str) -> Vec<String> {
    let script = if script.ends_with(".js") { repository("tests/tools").join(script) } else { tool(script) };
    [tool("node"), script].map(|path| path.to_str().unwrap().to_owned()).into()
}

/// The command that runs a script of `tests/tools` in an environment of `target/tools`: `python` has version 2 of the
/// MCP SDK, and `langchain` has version 1.
pub(crate) fn python(environment: &str, script: &str) -> Vec<String> {
    let interpreter = repository(&format!("target/tools/{environment}/bin/python"));
    assert!(interpreter.exists(), "the environment `{environment}` is missing; tests/run installs it");
    [interpreter, repository("tests/tools").join(script)].map(|path| path.to_str().unwrap().to_owned()).into()
}

/// Runs a command to its end, and gives its output if it succeeds.
pub(crate) async fn run(command: &[String], arguments: &[&str]) -> String {
    let mut child = tokio::process::Command::new(&command[0]);
    let ran = Ran::of(child.args(&command[1..]).args(arguments)).await;
    assert_eq!(ran.status, 0, "{command:?} {arguments:?}\n{}\n{}", ran.out, ran.err);
    ran.out
}

/// Starts a server and waits for it to listen. `PORT` is also in its environment.
pub(crate) async fn serve(command: &[String], port: u16, arguments: &[&str]) -> tokio::process::Child {
    let mut server = tokio::process::Command::new(&command[0]);
    server.args(&command[1..]).args(arguments).env("PORT", port.to_string());
    server.env("NODE_OPTIONS", format!("--import {:?}", repository("tests/tools/loopback.js")));
    let child = server.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually(&format!("{command:?}"), async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok())
        .await;
    child
}

/// JSON Merge Patch.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => _ = target.shift_remove(&key),
                    value => merge(target.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

/// The member `key` of each item of a list.
pub(crate) fn each(list: &Value, key: &str) -> Vec<String> {
    let items = list.as_array().unwrap_or_else(|| panic!("not a list: {list}"));
    items.iter().map(|item| item[key].as_str().unwrap_or_default().to_owned()).collect()
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in:\n{}", text.to_string());
}
