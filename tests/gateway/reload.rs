//! Changing the files under a running gateway.

use crate::support::*;

fn allowing(tools: &str) -> String {
    format!(
        "rules: [{{ id: r, allow: {{ tools: [{tools}] }}, to: anyone }}]\nrate_limits: [{{ id: l, tools: [plain], calls: 1, per: 1h }}]\n"
    )
}

#[tokio::test]
async fn a_change_is_taken_up_and_announced_and_disturbs_neither_calls_nor_counters() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).policy(&allowing("read, plain"));
    let gateway = setup.start().await;
    let [alice, session] = gateway.both().await;
    let streams = [alice.listen(&[]).await, session.listen(&[]).await];
    alice.call("plain", json!({})).await.is("ok");
    let (in_flight, ()) = tokio::join!(alice.call("read", json!({ "hold": true })), async {
        mock.awaits("tools/call", 2).await;
        setup.clone().policy(&allowing("plain"));
        for mut stream in streams {
            stream.next_of("notifications/tools/list_changed").await;
        }
        mock.release();
    });
    in_flight.is("ok");
    session.call("read", json!({})).await.with_status(403);
    session.call("plain", json!({})).await.is("RATE_LIMITED");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_config_maps_symlink_swap_is_seen() {
    let setup = Setup::new(&Mock::start().await).policy("");
    for (folder, tool) in [("..first", "read"), ("..second", "plain")] {
        setup.write(&format!("policies/{folder}/up.yaml"), &format!("version: 1\nupstream: up\n{}", allowing(tool)));
    }
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(target, setup.path("policies/..new")).unwrap();
        std::fs::rename(setup.path("policies/..new"), setup.path(&format!("policies/{name}"))).unwrap();
    };
    link("..first", "..data");
    link("..data/up.yaml", "up.yaml");
    let gateway = setup.start().await;
    gateway.alice().call("plain", json!({})).await.with_status(403);
    link("..second", "..data");
    gateway.logs("reloaded").await;
    gateway.alice().call("read", json!({})).await.with_status(403);
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_snapshot_in_force() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({})).policy(&allowing("read"));
    setup.cli("pin").await;
    let gateway = setup.start().await;
    for name in ["toolgate.yaml", "policies/up.yaml", "policies/up.lock.json"] {
        let good = setup.read(name);
        for (text, stale) in [(&good[..good.len() / 2], 1.0), ("", 1.0), (&good, 0.0)] {
            setup.write(name, text);
            gateway.reload().await;
            assert_eq!(gateway.metric(&["toolgate_config_stale"]).await, stale, "{name}");
            gateway.alice().call("read", json!({})).await.is("ok");
        }
        gateway.logs_line_with(&["the reload is refused", name]).await;
    }
}

#[tokio::test]
async fn a_removed_key_stops_at_once_and_a_setting_that_needs_a_restart_says_so() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let gateway = setup.start().await;
    let stream = gateway.alice().listen(&[]).await;
    setup
        .clone()
        .config(json!({ "listen": "127.0.0.1:1", "auth": { "api_keys": [setup.config["auth"]["api_keys"][1]] } }));
    gateway.reload().await;
    stream.end().await;
    gateway.alice().call("read", json!({})).await.with_status(401);
    gateway.logs("takes effect only after a restart setting=\"/listen\"").await;
}
