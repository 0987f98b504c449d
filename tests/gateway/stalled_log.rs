//! The gateway's log, when standard error is a pipe that nobody reads.

use futures_util::future::join_all;

use crate::support::*;

/// Makes standard error a pipe whose reader copies it to the usual log, and pauses while the file `stall` exists.
const STALLING_READER: &str = r#"
mkfifo pipe
while IFS= read -r line; do
    while [ -e stall ]; do sleep 0.02; done
    printf '%s\n' "$line"
done <pipe >&2 &
exec 2>pipe
"#;

async fn start_stalled(setup: Setup) -> Gateway {
    let gateway = setup.prelude(STALLING_READER).start().await;
    gateway.setup.write("stall", "");
    gateway
}

/// Each of these requests is logged. Together they are more than a pipe holds.
async fn send_wrong_keys(gateway: &Gateway) {
    let stranger = gateway.client("wrong");
    for _ in 0..80 {
        for answer in join_all((0..10).map(|_| stranger.call("read", json!({})))).await {
            answer.is("UNAUTHENTICATED");
        }
    }
}

#[tokio::test]
async fn calls_the_admin_port_and_sigterm_do_not_wait_for_the_log() {
    let mock = Mock::start().await;
    let mut gateway = start_stalled(Setup::new(&mock)).await;
    send_wrong_keys(&gateway).await;
    gateway.alice().write("k", json!({})).await.is("ok");
    for path in ["/healthz", "/metrics"] {
        gateway.admin(path).await.with_status(200);
    }
    gateway.stop().await;
    assert_eq!(gateway.audit().len(), 801);
}

#[tokio::test]
async fn a_flood_of_lines_is_dropped_and_counted_and_leaves_room_for_a_warning() {
    let script = format!("yes {} | head -n 2000 >&2; exec \"$@\"", "x".repeat(1000));
    let command = [["sh", "-c", &script, "sh"].map(String::from).into(), node("stdio-server.js")].concat();
    let gateway = start_stalled(Setup::of(json!({ "command": command }))).await;
    gateway.alice().initialize().await.tools().await;
    send_wrong_keys(&gateway).await;
    assert!(gateway.metric(&["toolgate_log_dropped_lines_total"]).await > 800.0);

    gateway.setup.clone().config(json!({ "listen": "127.0.0.1:1" }));
    gateway.reload().await;
    std::fs::remove_file(gateway.setup.path("stall")).unwrap();
    gateway.logs("takes effect only after a restart").await;
    gateway.logs("log lines were dropped").await;
}

#[tokio::test]
async fn the_gateway_exits_when_its_log_and_its_audit_log_are_one_stalled_pipe() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "audit": { "file": null } }));
    let mut gateway = setup.prelude(&format!("{STALLING_READER}exec 1>&2")).start().await;
    gateway.setup.write("stall", "");
    send_wrong_keys(&gateway).await;
    gateway.signal(rustix::process::Signal::TERM);
    assert_eq!(gateway.exit_code().await, Some(1));
}

#[tokio::test]
async fn a_failed_start_prints_what_it_logged_and_then_its_error() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).open_policy("  raed: { effect: read }");
    assert_eq!(setup.cli("pin").await.status, 0);
    let ran = setup.config(json!({ "listen": format!("127.0.0.1:{}", mock.port) })).cli("run").await;
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "raed");
    assert_has(ran.err.lines().last().unwrap(), "error: cannot listen on");
}
