//! What `check`, `explain`, `test` and `simulate` say of logins.

use super::*;
use crate::support::tokens::{ISSUER, Signer};

#[tokio::test]
async fn check_refuses_a_login_that_cannot_work() {
    let hosted = Hosted::start().await;
    let upstream = |patch: Value| json!({ "upstreams": { "up": patch } });
    for (patch, cause) in [
        (json!({ "console": null }), "console"),
        (upstream(json!({ "url": null, "command": ["true"] })), "login"),
        (upstream(json!({ "headers": { "authorization": "Bearer a" } })), "uthorization"),
        (upstream(json!({ "login": { "client_secret": "a" } })), "client_id"),
        (upstream(json!({ "login": { "client_id": "a", "client_secret": "${caller.subject}" } })), "caller"),
        (upstream(json!({ "login": { "token_url": "not a URL" } })), "URL"),
        (upstream(json!({ "login": { "by": "everyone" } })), "gateway"),
    ] {
        let ran = hosted.setup().config(patch.clone()).cli("check").await;
        assert_ne!(ran.status, 0, "{patch}");
        assert_has(ran.out + &ran.err, cause);
    }
}

#[tokio::test]
async fn check_names_those_who_cannot_connect() {
    let (hosted, signer) = (Hosted::start().await, Signer::new("EdDSA", "k"));
    let report = async |setup: Setup| {
        let ran = setup.cli("check").await;
        ran.out + &ran.err
    };
    let by_caller = report(hosted.setup().trusting(&signer)).await;
    assert!(by_caller.contains("rita") && by_caller.contains(ISSUER) && !by_caller.contains("alice"), "{by_caller}");
    let by_gateway = || hosted.setup_with(json!({ "by": "gateway" }));
    assert!(!report(by_gateway()).await.contains("rita"));
    assert_has(report(by_gateway().config(json!({ "console": { "operators": null } }))).await, "operator");
    assert!(hosted.provider.mock().seen("").is_empty());
}

#[tokio::test]
async fn explain_and_test_assume_a_connection_and_say_so() {
    let hosted = Hosted::start().await;
    let setup = hosted.setup();
    let explained = setup.cli("explain up read --subject alice --json").await;
    assert_eq!(explained.json()["decision"]["outcome"], "allow");
    assert_has(explained.out, "connect");
    let tests = "version: 1\nupstream: up\ntests: [{ name: reads, caller: {}, tool: read, expect: allow }]";
    setup.write("policies/up.test.yaml", tests);
    let tested = setup.cli("test").await;
    assert_eq!(tested.status, 0, "{}{}", tested.out, tested.err);
}

#[tokio::test]
async fn simulate_does_not_take_a_missing_login_for_a_change_of_policy() {
    let hosted = Hosted::start().await;
    let setup = hosted.setup().config(json!({ "audit": { "arguments": true, "claims": true } }));
    let mut gateway = setup.start().await;
    read(&gateway.alice()).await.is("LOGIN_REQUIRED");
    hosted.connect(&gateway, "alice").await;
    read(&gateway.alice()).await.is("ok");
    gateway.stop().await;
    let report = setup.cli("simulate audit.jsonl").await.out;
    assert!(report.contains("1 unchanged") && !report.contains("LOGIN_REQUIRED"), "{report}");
    let setup = setup.policy("rules: [{ id: other, allow: { tools: [plain] }, to: anyone }]");
    assert_has(setup.cli("simulate audit.jsonl").await.out, "1 newly refused");
}
