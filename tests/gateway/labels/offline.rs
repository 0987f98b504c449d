//! What `check`, `explain` and `simulate` know of labels.

use super::{POLICY, leak, read_both, setup};
use crate::support::shop::Shop;
use crate::support::*;

#[tokio::test]
async fn check_names_each_mistake_that_would_leave_a_rule_on_seen_without_effect() {
    let shop = Shop::start().await;
    let setup = setup(&shop);
    assert_eq!(setup.cli("pin").await.status, 0);
    let clean = setup.cli("check").await;
    assert_eq!(clean.status, 0, "{}", clean.out);
    for (written, replacement, message) in [
        (r#""untrusted" in seen"#, r#""untrustd" in seen"#, "no policy gives the label `untrustd`"),
        (r#""untrusted" in seen"#, r#"seen.exists(l, l in ["secret"])"#, "no policy gives the label `secret`"),
        (r#""untrusted" in seen"#, r#"seen == "untrusted""#, "never equal"),
        ("label: outbound", "label: outbund", "`toolgate flows` does not read `outbund`"),
        ("[read_inbox]", "[read_inbx]", "no tool in the lock file is named `read_inbx`"),
        ("args.path", "args.file", "no argument `file`"),
        ("!args.path.startsWith(\"public\")", "size(seen) > 0", "`seen` can be read only in the `when` of a rule"),
        (", tools: [send] }\nlookups", " }\nlookups", "the label names no tool"),
    ] {
        assert!(POLICY.contains(written) && !clean.out.contains(message), "{message}");
        assert_has(setup.clone().policy(&POLICY.replace(written, replacement)).cli("check").await.out, message);
    }
    let setup = setup.policy(POLICY);
    for (labels, message) in [
        (json!({ "by": "args.run" }), "must read `caller`, and nothing else"),
        (json!({ "by": "caller.claims.jti" }), "start a fresh list"),
        (json!({ "ttl": "0s" }), "from 1s to 365d"),
    ] {
        assert_has(setup.clone().config(json!({ "labels": labels })).cli("check").await.out, message);
    }
}

#[tokio::test]
async fn explain_takes_seen_and_gives_the_calls_own_labels() {
    let setup = setup(&Shop::start().await);
    let explain =
        async |flags: &str| setup.cli(&format!(r#"explain up send --json --args {{"to":"x@y"}}{flags}"#)).await;
    let allowed = explain(" --seen untrusted").await.json();
    assert_eq!(
        (&allowed["decision"]["outcome"], &allowed["decision"]["labels"]),
        (&json!("allow"), &json!(["outbound"]))
    );
    let refused = explain(r#" --seen untrusted --seen private --lookup contacts="a@b""#).await.json();
    assert_eq!(refused["decision"]["rule"], "no-leak");
    assert_has(explain(" --seen privat").await.err, "did you mean `private`?");
}

#[tokio::test]
async fn simulate_rebuilds_seen_from_a_log_that_was_written_without_labels() {
    let shop = Shop::start().await;
    let open = "rules: [{ id: all, allow: { tools: ['*'] }, to: anyone }]";
    let setup = setup(&shop).policy(open).config(json!({ "audit": { "arguments": true, "claims": true } }));
    assert_eq!(setup.cli("pin").await.status, 0);
    let mut gateway = setup.start().await;
    let [alice, bob, rita] = ["alice", "bob", "rita"].map(|name| gateway.client(name));
    leak(&alice).await;
    read_both(&alice).await;
    leak(&alice.at(format!("{}/mcp/mail", gateway.base))).await;
    leak(&bob).await;
    read_both(&rita).await;
    assert_eq!(setup.cli("callers clear rita").await.status, 0);
    leak(&rita).await;
    gateway.stop().await;

    let setup = setup.policy(&POLICY.replace(" && !lookups.contacts.contains(args.to)", ""));
    let findings = setup.cli("simulate audit.jsonl --json").await.json()["findings"].clone();
    let summary = ["change", "upstream", "subject"].map(|key| each(&findings, key));
    assert_eq!(summary, [["newly refused"], ["mail"], ["alice"]], "{findings}");
}
