//! What `check`, `test`, `explain` and `simulate` know of lookups and of `idempotency.verify`.

use super::{POLICY, WITHIN_TOTAL, refund, setup};
use crate::support::shop::Shop;
use crate::support::*;

const EXPLAIN: &str = r#"explain up refund --role support --json --args {"orderId":"a","amount":60}"#;

#[tokio::test]
async fn check_names_each_mistake_in_a_lookup_or_in_verify() {
    let shop = Shop::start().await;
    let setup = setup(&shop, WITHIN_TOTAL);
    assert_eq!(setup.cli("pin").await.status, 0);
    let clean = setup.cli("check").await;
    assert_eq!(clean.status, 0, "{}", clean.out);
    let verify = |settings: &str| format!("key: {{ from: [orderId] }}, verify: {{ {settings} }}");
    for (written, replacement, severity, message) in [
        ("tool: get_order", "tool: refund", "error", "does not have `effect: read`"),
        ("tool: get_order", "tool: get_orders", "error", "no tool in the lock file is named `get_orders`"),
        ("tool: get_order", "tool: get_order, upstream: upp", "error", "no upstream `upp`"),
        ("tools:\n  ", "labels: [{ label: outbound, tools: ['get_*'] }]\ntools:\n  ", "error", "labelled `outbound`"),
        ("{ orderId: args.orderId }", "{}", "error", "requires `orderId`"),
        ("orderId: args.orderId", "orderId: args.orderId, page: 1", "error", "no argument `page`"),
        ("args.orderId", "args.order", "error", "the tool `refund` has no argument `order`"),
        ("args.orderId", "lookups.order.id", "error", "`lookups` can be read only in"),
        ("lookups.order.left", "lookups.orders.left", "error", "no lookup `orders`"),
        ("args.amount <= lookups.order.left", "'has(lookups.order)'", "error", "only as `lookups.NAME`"),
        ("lookups.order.left", "write.started", "error", "`write` can be read only in"),
        ("lookups.order.left", "lookups.order.lft", "warning", "`lookups.order` has no member `lft`"),
        ("args.amount <= lookups.order.left", "lookups.order.left == 'x'", "warning", "never equal"),
        ("args.orderId", "args.amount", "warning", "the argument needs a string"),
        (
            "key: optional",
            &verify("done: lookups.order.left < 1, not_run: lookups.order.left < 1"),
            "error",
            "the same as",
        ),
        (
            "refund: { effect: write, idempotency: { key: optional",
            "'*': { effect: write, idempotency: { verify: { done: lookups.order.left < 1 }",
            "warning",
            "cannot tell an effect of",
        ),
        ("lookups.order.left", "100", "warning", "no condition reads the lookup `order`"),
        ("key: optional", &verify("done: 'true'"), "error", "`done` reads no lookup"),
        ("key: optional", &verify("done: lookups.order.left < write.begun"), "error", "no field `begun`"),
        ("key: optional", &verify("done: lookups.order.left < args.amont"), "error", "no argument `amont`"),
        ("key: optional", &verify("done: lookups.order.left < 1, not_run_after: 1s"), "error", "without `not_run`"),
        ("key: optional", "on_unknown: retry, verify: { done: lookups.order.left < 1 }", "error", "cannot go with"),
        ("key: optional", "verify: { done: lookups.order.left < 1 }", "warning", "the model chooses the key"),
    ] {
        let policy = format!("{POLICY}{WITHIN_TOTAL}");
        assert!(policy.contains(written) && !clean.out.contains(message), "{message}");
        let problems = setup.clone().policy(&policy.replacen(written, replacement, 1)).cli("check --json").await.json();
        let is_it = |it: &Value| it["severity"] == severity && it["message"].as_str().unwrap().contains(message);
        assert!(problems["problems"].as_array().unwrap().iter().any(is_it), "{message}: {problems:#}");
    }
}

#[tokio::test]
async fn explain_and_tests_take_the_values_and_never_guess_one() {
    let shop = Shop::start().await;
    let setup = setup(&shop, WITHIN_TOTAL);
    for (flag, outcome) in [
        ("", "cannot tell"),
        (r#" --lookup order={"left":60}"#, "allow"),
        (r#" --lookup order={"left":59}"#, "FORBIDDEN"),
        (" --lookup order=null", "FORBIDDEN"),
    ] {
        let decision = &setup.cli(&format!("{EXPLAIN}{flag}")).await.json()["decision"];
        assert_eq!(
            (&decision["outcome"], &decision["lookups"][0]["arguments"]),
            (&json!(outcome), &json!({ "orderId": "a" }))
        );
    }
    assert_has(setup.cli(&format!("{EXPLAIN} --lookup ordr=1")).await.err, "did you mean `order`?");

    let test = |rest: &str| {
        let case =
            format!("name: t, caller: {{ roles: [support] }}, tool: refund, arguments: {}, {rest}", refund("a", 60));
        setup.write("policies/up.test.yaml", &format!("version: 1\nupstream: up\ntests: [{{ {case} }}]"));
        setup.cli("test")
    };
    assert_eq!(test("lookups: { order: { left: 1 } }, expect: FORBIDDEN").await.status, 0);
    let unfinished = test("expect: FORBIDDEN").await;
    assert_eq!(unfinished.status, 1);
    assert_has(unfinished.out + &unfinished.err, "needs the value of the lookup `order`");
    assert!(shop.mock.seen("").is_empty());
}

#[tokio::test]
async fn explain_answers_a_retry_as_verify_would() {
    let shop = Shop::start().await;
    let verify = "verify: { done: lookups.order.left < 50, not_run: lookups.order.left > 40, not_run_after: 30s }";
    let setup = Setup::new(&shop.mock).policy(&(POLICY.replace("key: optional", verify) + WITHIN_TOTAL));
    for (left, seconds, outcome) in [
        (0, 0, "ALREADY_DONE"),
        (100, 29, "IN_PROGRESS"),
        (100, 30, "allow"),
        (55, 30, "FORBIDDEN"),
        (45, 30, "OUTCOME_UNKNOWN"),
    ] {
        let times = format!("--write-started 2026-01-01T00:00:00Z --now 2026-01-01T00:00:{seconds:02}Z");
        let explained = setup.cli(&format!(r#"{EXPLAIN} {times} --lookup order={{"left":{left}}}"#)).await.json();
        assert_eq!(explained["decision"]["outcome"], outcome, "{explained}");
    }
}

#[tokio::test]
async fn simulate_skips_the_lines_of_lookups_and_cannot_tell_where_it_needs_one() {
    let shop = Shop::start().await;
    let setup = setup(&shop, WITHIN_TOTAL).config(json!({ "audit": { "arguments": true, "claims": true } }));
    assert_eq!(setup.cli("pin").await.status, 0);
    let mut gateway = setup.start().await;
    for amount in [1, 20] {
        gateway.alice().call("refund", refund("a", amount)).await.is("ok");
    }
    gateway.stop().await;
    assert_eq!(setup.cli("simulate audit.jsonl --json").await.json()["findings"], json!([]));

    let relaxed = WITHIN_TOTAL.replace("when: ", "when: args.amount < 5 || ");
    let simulation = setup.policy(&format!("{POLICY}{relaxed}")).cli("simulate audit.jsonl --json").await.json();
    let [finding] = &simulation["findings"].as_array().unwrap()[..] else { panic!("{simulation}") };
    assert_eq!((&finding["change"], &finding["requests"]), (&json!("cannot tell"), &json!(1)));
    assert_has(&finding["now"], "needs the lookup `order`");
}
