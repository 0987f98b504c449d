//! Starting: the demo, mistakes in files, and files as people save them.

use crate::support::*;

fn setup() -> Setup {
    Setup::of(json!({ "url": "http://127.0.0.1:1/mcp" }))
}

#[tokio::test]
async fn the_demo_shows_each_safeguard() {
    let ran = toolgate(tempfile::tempdir().unwrap().path(), &["demo"]).await;
    assert_eq!(ran.status, 0, "{}{}", ran.out, ran.err);
    for outcome in
        "UNAUTHENTICATED FORBIDDEN VALIDATION_ERROR replayed CONFIRMATION_REQUIRED RATE_LIMITED CIRCUIT_OPEN".split(' ')
    {
        assert_has(&ran.out, &format!("-> {outcome}"));
    }
    for part in
        ["-> APPROVAL_PENDING", "-> approved", "-> ALREADY_DONE", "only to customers", "The server has paid 4 refunds"]
    {
        assert_has(&ran.out, part);
    }
    assert!(!ran.out.contains('\u{1b}'));
}

#[tokio::test]
async fn a_mistake_in_a_policy_stops_start_up_with_its_place_and_cause() {
    for (text, place, cause) in [
        ("rules:\n  - { id: a, alow: {} }", ":4:14", "did you mean `allow`"),
        ("rules: []\nrules: []", ":4:1", "rules"),
        ("rules:\n  - id: a\n    deny: { tools: [x] }\n    when: ! true", ":6:", "tag"),
        ("rules:\n  - { id: a, allow: { tools: [x] } }", ":4:14", "needs `to`"),
        ("rules:\n  - { id: a, deny: { tools: [x] }, when: 'arg.x' }", ":4:42", "no variable `arg`"),
        ("rules:\n  - { id: a, deny: { tools: [x] }, to: { issuers: [corp] } }", ":4:52", "no issuer `corp`"),
        ("rules:\n  - { id: a, deny: { tools: [*] } }", ":4:", "quote a whole value"),
        (
            "rules:\n  - { id: a, deny: { tools: [x] }, when: 'path_matches(args.p, [\"/*.{a,b}\"])' }",
            ":4:42",
            "has braces",
        ),
        ("rules:\n  - { id: a, deny: { tools: [x] }, when: 'path_matches(args.p, [\"/etc/\"])' }", ":4:42", "`/**`"),
        ("tools:\n  x: { schema: { maximun: 1 } }", ":4:18", "did you mean `maximum`"),
        ("tools:\n  a*: { effect: read }\n  '*b': { effect: write }", ":5:", "just as specific"),
        ("rate_limits:\n  - { id: a, tools: [x], calls: 1, per: 60 }", ":4:41", "per"),
    ] {
        let ran = setup().policy(text).cli("run").await;
        assert_eq!(ran.status, 1);
        assert_has(&ran.err, &format!("up.yaml{place}"));
        assert_has(&ran.err, cause);
    }
}

#[tokio::test]
async fn a_mistake_in_the_config_does_too() {
    for (patch, cause) in [
        (json!({ "lisen": "x" }), "did you mean `listen`"),
        (json!({ "version": 2 }), "version"),
        (json!({ "listen": "0.0.0.0:1" }), "`public_url` is required"),
        (json!({ "auth": { "api_keys": [] } }), "no unauthenticated mode"),
        (json!({ "auth": { "jwt": [{ "issuer": "https://idp.example.com" }] } }), "needs `audiences`"),
        (json!({ "secrets": { "a": { "env": "NOT_SET" } } }), "NOT_SET is not set"),
        (json!({ "upstreams": { "up": { "url": "${env.NOT_SET}" } } }), "NOT_SET is not set"),
        (json!({ "upstreams": { "up": { "headers": { "A": "${secrets.b}" } } } }), "no secret is named `b`"),
    ] {
        let ran = setup().config(patch).cli("run").await;
        assert!(ran.status == 1 && ran.err.contains("toolgate.yaml:") && ran.err.contains(cause), "{}", ran.err);
    }
    assert_eq!((setup().cli("run -c missing.yaml").await.status, setup().cli("rum").await.status), (1, 2));
}

#[tokio::test]
async fn an_alias_bomb_and_an_enormous_file_are_refused_by_their_limit() {
    let levels = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    for text in [format!("a0: &a0 x\n{}", String::from_iter(levels)), "#".repeat(17 << 20)] {
        let ran = setup().policy(&text).cli("run").await;
        assert!(ran.status == 1 && ran.err.contains("limit") && ran.err.len() < 2000, "{:.2000}", ran.err);
    }
}

#[tokio::test]
async fn line_ends_a_byte_order_mark_and_the_extension_make_no_difference() {
    let setup = setup().policy(
        "rules:\n  - id: a\n    allow: { tools: [x] }\n    to: anyone\n    when: >-\n      args.n <\n      5\n",
    );
    let access = async || setup.cli("access --json").await.json();
    let clean = access().await;
    for (from, to) in [("toolgate.yaml", "toolgate.yaml"), ("policies/up.yaml", "policies/up.yml")] {
        let text = setup.read(from);
        std::fs::remove_file(setup.path(from)).unwrap();
        setup.write(to, &format!("\u{feff}# saved on Windows\n{text}").replace('\n', "\r\n"));
    }
    assert_eq!((access().await, &clean[0]["conditions"]), (clean.clone(), &json!(["only if args.n < 5"])));
}
