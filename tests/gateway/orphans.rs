//! No process is left behind, whether the gateway is killed or runs as process 1.

use rustix::process::{Pid, Signal, kill_process};

use crate::stdio::{ask, ends, setup};
use crate::support::*;

/// Kills a server's process group if the test fails before the gateway has.
struct Cleanup(Value);

impl Drop for Cleanup {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = rustix::process::kill_process_group(pid_of(&self.0), Signal::KILL);
        }
    }
}

fn pid_of(number: &Value) -> Pid {
    Pid::from_raw(number.as_i64().unwrap() as i32).unwrap()
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero())).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()).collect();
    lists.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
}

fn descendants(parent: Pid) -> Vec<Pid> {
    children(parent).into_iter().flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// `None` once the process has been waited for. It is empty for a zombie.
fn command_line(pid: Pid) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).ok()
}

fn watchdog(gateway: &Gateway) -> Option<Pid> {
    children(gateway.pid()).into_iter().find(|pid| command_line(*pid).is_some_and(|line| line.contains("watchdog")))
}

#[tokio::test]
async fn a_hung_server_and_its_child_end_when_the_gateway_is_killed() {
    let mut gateway = setup(&[], json!({})).start().await;
    let alice = gateway.alice();
    let said = ask(&alice, json!({ "spawn": true })).await;
    let _cleanup = Cleanup(said["pid"].clone());
    kill_process(pid_of(&said["pid"]), Signal::STOP).unwrap();
    gateway.kill();
    ends(&said["pid"]).await;
    ends(&said["grandchild"]).await;
}

#[tokio::test]
async fn a_watchdog_that_dies_is_replaced_and_the_last_one_ends_with_the_gateway() {
    let mut gateway = setup(&[], json!({})).start().await;
    assert_eq!(children(gateway.pid()), [], "there is no watchdog before there is a server");
    let said = ask(&gateway.alice(), json!({ "spawn": true })).await;
    let _cleanup = Cleanup(said["pid"].clone());
    let first = until("the watchdog", async || watchdog(&gateway)).await;
    kill_process(first, Signal::KILL).unwrap();
    gateway.logs("the watchdog is not running").await;
    let second = until("another watchdog", async || watchdog(&gateway).filter(|pid| *pid != first)).await;
    assert_eq!(ask(&gateway.alice(), json!({})).await["pid"], said["pid"]);
    gateway.client("bob").call("read", json!({})).await.is("ok");
    gateway.kill();
    ends(&said["grandchild"]).await;
    ends(&json!(second.as_raw_nonzero())).await;
}

/// It needs user namespaces, and fails with the message of `unshare` on a machine that has none.
#[tokio::test]
async fn as_process_one_the_gateway_collects_orphans_and_still_gets_signals_and_exit_statuses() {
    let namespace = r#"exec unshare --user --map-root-user --pid --fork --kill-child --mount-proc "$0" run"#;
    let mut gateway = setup(&[], json!({})).prelude(namespace).start().await;
    let process_one = children(gateway.pid())[0];
    ask(&gateway.alice(), json!({ "spawn": true })).await;
    let is_grandchild = |pid: &Pid| command_line(*pid).is_some_and(|line| line.contains("sleep"));
    let orphan = until("the grandchild", async || descendants(process_one).into_iter().find(is_grandchild)).await;

    gateway.alice().call("read", json!({ "exit": true })).await;
    eventually("the orphan to be collected", async || command_line(orphan).is_none()).await;
    gateway.logs("exit status: 1").await;

    kill_process(process_one, Signal::HUP).unwrap();
    eventually("the reload", async || gateway.metric(&["toolgate_reloads_total"]).await > 0.0).await;
    kill_process(process_one, Signal::TERM).unwrap();
    assert_eq!(gateway.exit_code().await, Some(0));
    assert_has(gateway.log(), "stopping");
}
