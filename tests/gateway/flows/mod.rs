//! `toolgate flows`: the paths by which each role could leak data with no person asked.

mod generated;

use crate::support::*;

const LABELS: &str = r#"
labels:
  - { label: untrusted, tools: [inbox] }
  - { label: private, tools: ["get_*"] }
  - { label: outbound, tools: [send] }
"#;

fn setup(policy: &str) -> Setup {
    Setup::of(json!({ "url": "http://127.0.0.1:1" })).console().policy(policy)
}

/// Each path as `AUDIENCE: NAME VERDICT`.
async fn paths(setup: &Setup, flags: &str) -> Vec<String> {
    let report = setup.cli(&format!("flows --json{flags}")).await.json();
    let mut paths = Vec::new();
    for flows in report["audiences"].as_array().unwrap() {
        let exits = each(&flows["outbound"], "name").into_iter().zip(each(&flows["outbound"], "verdict"));
        paths.extend(exits.map(|(name, verdict)| format!("{}: {name} {verdict}", flows["audience"].as_str().unwrap())));
    }
    paths
}

#[tokio::test]
async fn a_path_is_closed_only_by_a_denial_or_a_person() {
    for (rule, verdict) in [
        (r#"deny: { tools: [send] }, when: '"untrusted" in seen'"#, "closed"),
        (r#"require: { tools: ["s*"] }, when: size(seen) < 2"#, "closed"),
        ("approve: { tools: [send], by: anyone }", "closed"),
        (r#"confirm: { tools: [send], with: user }, when: '"private" in seen || args.to != "a"'"#, "closed"),
        (r#"deny: { tools: [send] }, when: '"untrusted" in seen && !has(args.to)'"#, "conditional"),
        ("deny: { tools: [send] }, when: now.getHours() < 25", "conditional"),
        ("deny: { tools: [send] }, when: '!has(caller.claims.trusted)'", "conditional"),
        (r#"deny: { tools: [send] }, when: '!("outbound" in seen)'"#, "conditional"),
        (r#"deny: { tools: [send] }, when: 'seen == ["untrusted", "private"]'"#, "conditional"),
        ("deny: { tools: [send] }, when: size(caller.roles) < 2", "conditional"),
        ("confirm: { tools: [send], with: flag }", "open"),
        ("deny: { tools: [send] }, mode: monitor", "open"),
        ("deny: { tools: [send] }, to: { claims: { team: red } }", "open"),
        ("deny: { tools: [send] }, to: { subjects: [bob] }", "open"),
        (r#"deny: { tools: [send] }, when: '"outbound" in seen && args.to != "a"'"#, "open"),
    ] {
        let setup =
            setup(&format!("{LABELS}rules: [{{ id: a, allow: {{ tools: ['*'] }}, to: anyone }}, {{ id: r, {rule} }}]"));
        assert_eq!(paths(&setup, "").await, [format!("anyone: send {verdict}")], "{rule}");
        let ran = setup.cli("flows --check").await;
        assert_eq!(ran.status, i32::from(verdict == "open"), "{rule}");
        assert_eq!(ran.out.contains("`r` denies it if `"), verdict == "conditional", "{}", ran.out);
    }
}

#[tokio::test]
async fn roles_that_are_safe_apart_can_leak_together_and_across_upstreams() {
    let setup = setup("").config(json!({ "upstreams": { "web": { "url": "http://127.0.0.1:1" } } }));
    let own = "rules: [{ id: a, allow: { tools: [get_pay, ping] }, to: { roles: [hr] } }]\nlabels: [{ label: private, tools: ['get_*'] }]";
    setup.write("policies/own.yaml", &format!("version: 1\nupstream: up\n{own}"));
    let web = r#"
rules:
  - { id: a, allow: { tools: [fetch], resources: ["https://*"] }, to: { roles: [research] } }
  - { id: b, deny: { tools: [fetch], resources: ["https://*"] }, when: '"untrusted" in seen && "private" in seen' }
labels:
  - { label: untrusted, tools: [fetch] }
  - { label: outbound, tools: [fetch], resources: ["https://*"] }"#;
    setup.write("policies/web.yaml", &format!("version: 1\nupstream: web\n{web}"));
    // Only `fetch` supplies `untrusted`, so its own first call has not seen that.
    assert_eq!(paths(&setup, "").await, ["every role: fetch open", "every role: https://* closed"]);
    assert_eq!(paths(&setup, " --role hr").await, [""; 0]);
    assert_eq!(paths(&setup, " --role hr --role research").await[0], "role hr and research: fetch open");
    assert_has(setup.cli("flows --role rh").await.err, "no rule names the role");
    let printed = setup.cli("flows").await;
    assert_eq!(printed.status, 0);
    for part in ["reaches nothing private", "comes only from this tool", "no label on `up`: ping", "1 open path"] {
        assert_has(&printed.out, part);
    }

    let gateway = setup.start().await;
    assert_eq!(gateway.api("auditor").get("/access/flows").await.body["open"], 1);
    gateway.api("manager").get("/access/flows").await.with_status(403);
}

#[tokio::test]
async fn the_check_fails_if_nothing_is_labelled() {
    let ran = setup("rules: [{ id: a, allow: { tools: ['*'] }, to: anyone }]").cli("flows --check").await;
    assert_eq!(ran.status, 1);
    assert_has(ran.out, "nothing is labelled");
}

#[tokio::test]
async fn a_caller_in_several_audiences_is_found_although_someone_with_every_role_is_stopped() {
    let reads = "{ id: a, allow: { tools: [inbox, 'get_*'] }, to: { roles: [x] } }";
    let interns = "{ id: c, allow: { tools: [ping] }, to: { roles: [intern] } }, \
                   { id: d, deny: { tools: [send] }, to: { roles: [intern] } }";
    for (to, audience) in [("roles: [y]", "role y"), ("subjects: [bob]", "subject bob"), ("claims: { run: r }", "")] {
        let sends = format!("{{ id: b, allow: {{ tools: [send] }}, to: {{ {to} }} }}");
        let setup = setup(&format!("{LABELS}rules: [{reads}, {sends}, {interns}]"));
        let found = paths(&setup, "").await;
        assert!(found.len() == 1 && found[0].starts_with(audience), "{found:?}");
        assert_has(&found[0], " + role x: send open");
        assert_eq!(setup.cli("flows --check --role x").await.status, i32::from(audience != "role y"), "{to}");
    }
    let sends = r#"{ id: b, allow: { tools: [send] }, to: { roles: [y] }, when: '"z" in caller.roles' }"#;
    let setup = setup(&format!("{LABELS}rules: [{reads}, {sends}, {interns}]"));
    assert_eq!(paths(&setup, "").await, ["role y + role z + role x: send open"]);
}

#[tokio::test]
async fn patterns_of_operations_that_only_overlap_are_a_path_and_a_label_that_cannot_apply_is_an_error() {
    let rest = "
  - { label: outbound, tools: ['free#*_mail', 'free#get_*'] }
rules: [{ id: a, allow: { tools: [inbox, 'get_*', 'free#send_*'] }, to: anyone }]
";
    let setup = setup(&format!("{LABELS}{rest}tools: {{ free: {{ operation: action }} }}"));
    assert_eq!(paths(&setup, "").await, ["anyone: free#*_mail open"]);

    let shop = shop::Shop::start().await;
    let setup =
        Setup::new(&shop.mock).policy(&format!("{LABELS}rules: [{{ id: a, allow: {{ tools: ['*'] }}, to: anyone }}]"));
    assert_eq!(setup.cli("pin").await.status, 0);
    let ran = setup.cli("flows --check").await;
    assert!(ran.status == 1 && ran.err.contains("no tool in the lock file is named `inbox`"), "{}", ran.err);
}
