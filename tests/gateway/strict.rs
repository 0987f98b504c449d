//! Reloads and start-up refuse what `check` refuses.

use crate::support::*;

const ALLOW: &str = "  - { id: all, allow: { tools: ['*'] }, to: anyone }\n";
const DENY: &str = "  - { id: never, deny: { tools: [plain] } }\n";
const MISSPELLED: &str = "  - { id: typo, deny: { tools: [raed] } }\n";
const LOCK: &str = "policies/up.lock.json";

fn rules(lines: &[&str]) -> String {
    format!("rules:\n{}", lines.concat())
}

async fn pinned(mock: &Mock, lines: &[&str]) -> Setup {
    let setup = Setup::new(mock).policy(&rules(lines));
    assert_eq!(setup.cli("pin").await.status, 0);
    setup
}

/// Reloads with this policy, and says whether the gateway took it.
async fn takes(gateway: &Gateway, policy: &str) -> bool {
    gateway.setup.clone().policy(policy);
    gateway.reload().await;
    gateway.metric(&["toolgate_config_stale"]).await == 0.0
}

#[tokio::test]
async fn a_reload_that_adds_an_error_of_check_is_refused() {
    let mock = Mock::start().await;
    let gateway = pinned(&mock, &[ALLOW, DENY]).await.start().await;
    for (policy, cause) in [
        (rules(&[ALLOW, &DENY.replace("plain", "plan")]), "is named `plan`"),
        (rules(&[ALLOW, &DENY.replace("] }", "] }, when: has(args.force)")]), "has no argument `force`"),
        (rules(&[ALLOW]) + "budgets: [{ id: few, tools: [plian], max: 1, per: 1h }]", "is named `plian`"),
        (rules(&[ALLOW]) + "tools: { wirte: { effect: write } }", "is named `wirte`"),
    ] {
        assert!(!takes(&gateway, &policy).await, "{policy}");
        assert_eq!(gateway.setup.cli("check").await.status, 1);
        gateway.logs_line_with(&["the reload is refused", cause]).await;
        gateway.alice().call("plain", json!({})).await.with_status(403);
    }
    assert_eq!(mock.calls(), 0);
    assert!(takes(&gateway, &rules(&[ALLOW])).await);
    gateway.alice().call("plain", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_new_lock_file_that_leaves_a_deny_without_its_tool_is_refused() {
    let mock = Mock::start().await;
    let gateway = pinned(&mock, &[ALLOW, DENY]).await.start().await;
    mock.lists(json!([{ "name": "plain_v2", "inputSchema": { "type": "object" } }]));
    let pinning = gateway.setup.cli("pin").await;
    assert!(!takes(&gateway, &rules(&[ALLOW, DENY])).await);
    assert_has(pinning.out, "run `toolgate check`");
    gateway.alice().call("plain_v2", json!({})).await.is("TOOL_UNAVAILABLE");
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn an_error_at_start_up_is_logged_and_blocks_no_reload_until_it_has_been_mended() {
    let gateway = pinned(&Mock::start().await, &[ALLOW, MISSPELLED]).await.start().await;
    gateway.logs_line_with(&["ERROR", "is named `raed`"]).await;
    assert!(takes(&gateway, &rules(&[ALLOW, DENY, MISSPELLED])).await, "the error has only moved");
    gateway.alice().call("plain", json!({})).await.with_status(403);

    let again = MISSPELLED.replace("typo", "again");
    assert!(!takes(&gateway, &rules(&[ALLOW, MISSPELLED, &again])).await, "the error is there twice");
    assert!(!takes(&gateway, &rules(&[ALLOW, &MISSPELLED.replace("raed", "reda")])).await, "the error is another");
    assert!(takes(&gateway, &rules(&[ALLOW])).await);
    assert!(!takes(&gateway, &rules(&[ALLOW, MISSPELLED])).await, "the error is back");
}

#[tokio::test]
async fn a_strict_gateway_starts_with_neither_an_error_nor_an_unpinned_upstream() {
    let mock = Mock::start().await;
    let misspelled = pinned(&mock, &[ALLOW, MISSPELLED]).await;
    for (setup, cause) in [(misspelled, "is named `raed`"), (Setup::new(&mock), "`up` has no lock file")] {
        let setup = setup.config(json!({ "strict": true }));
        for command in ["check", "run"] {
            let ran = setup.cli(command).await;
            assert_eq!(ran.status, 1);
            assert_has(ran.out + &ran.err, cause);
        }
        let mended = setup.policy(&rules(&[ALLOW]));
        assert_eq!(mended.cli("pin").await.status, 0);
        mended.start().await.alice().call("plain", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn losing_a_lock_file_is_refused_if_strict_and_otherwise_a_warning() {
    let setup = pinned(&Mock::start().await, &[ALLOW]).await;
    let lock = setup.read(LOCK);
    let gateway = setup.start().await;
    std::fs::remove_file(setup.path(LOCK)).unwrap();
    assert!(takes(&gateway, &rules(&[ALLOW])).await);
    gateway.logs_line_with(&["WARN", "no longer pinned"]).await;

    setup.write(LOCK, &lock);
    let setup = setup.config(json!({ "strict": true }));
    assert!(takes(&gateway, &rules(&[ALLOW])).await);
    std::fs::remove_file(setup.path(LOCK)).unwrap();
    assert!(!takes(&gateway, &rules(&[ALLOW])).await);
}

#[tokio::test]
async fn renaming_an_upstream_away_from_its_lock_file_is_a_warning() {
    let mock = Mock::start().await;
    let setup = pinned(&mock, &[ALLOW]).await;
    let gateway = setup.start().await;
    setup.config(json!({ "upstreams": { "up": null, "renamed": { "url": mock.url } } }));
    gateway.reload().await;
    gateway.logs("its tools are not pinned upstream=\"renamed\"").await;
}

#[tokio::test]
async fn a_refused_typo_stays_refused_when_the_lock_file_goes_away() {
    let gateway = pinned(&Mock::start().await, &[ALLOW, DENY]).await.start().await;
    let misspelled = rules(&[ALLOW, &DENY.replace("plain", "plan")]);
    assert!(!takes(&gateway, &misspelled).await);
    std::fs::remove_file(gateway.setup.path(LOCK)).unwrap();
    assert!(!takes(&gateway, &misspelled).await);
    gateway.alice().call("plain", json!({})).await.with_status(403);
}
