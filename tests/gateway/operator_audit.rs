//! An operator's change reaches a gateway's audit log once, also when that log is standard output.

use redis::Commands;

use crate::support::*;

const WAITING: &str = "the line waits in the store";

fn on_standard_output(mock: &Mock) -> Setup {
    let setup = Setup::new(mock).open_policy("budgets: [{ id: b, tools: [write], max: 10, per: 1h }]");
    // All gateways of a setup append to one file.
    setup.config(json!({ "audit": null })).prelude("exec >> audit.jsonl")
}

async fn unknown_write(gateway: &Gateway) -> String {
    let answer = gateway.alice().write("k", json!({ "hang_up": true })).await;
    answer.is("OUTCOME_UNKNOWN").refusal()["requestId"].as_str().unwrap().to_owned()
}

fn operators_methods(gateway: &Gateway) -> Vec<String> {
    each(&gateway.audit().into_iter().filter(|line| line["issuer"] == "operator").collect(), "method")
}

fn document_key(redis: &Redis) -> String {
    redis.connection().keys::<_, Vec<String>>("*:document:audit:*").unwrap().remove(0)
}

fn waiting_lines(redis: &Redis) -> Value {
    serde_json::from_str(&redis.connection().hget::<_, _, String>(document_key(redis), "content").unwrap()).unwrap()
}

#[tokio::test]
async fn one_of_three_replicas_logs_each_change() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = on_standard_output(&mock).redis(&redis).env("SUDO_USER", "olga");
    let mut gateways = [setup.start().await, setup.start().await, setup.start().await];
    let id = unknown_write(&gateways[0]).await;
    for command in [&format!("writes resolve {id} --done --note checked"), "budgets reset up b --all"] {
        let ran = setup.cli(command).await;
        assert_eq!(ran.status, 0, "{}", ran.err);
        if !ran.err.contains(WAITING) {
            assert_has(&ran.err, "a gateway has written this");
            assert_has(operators_methods(&gateways[0]).concat(), command.split(' ').next().unwrap());
        }
    }
    gateways[0].audited(json!({ "subject": "olga", "outcome": "ok", "resolution": "done", "note": "checked" })).await;
    gateways[0].audited(json!({ "subject": "olga", "outcome": "ok", "name": "b", "holder": "alice" })).await;
    for gateway in &mut gateways {
        gateway.stop().await;
    }
    assert_eq!(operators_methods(&gateways[0]), ["writes/resolve", "budgets/reset"]);
    assert_eq!(waiting_lines(&redis), json!([]));
}

#[tokio::test]
async fn a_change_while_no_gateway_runs_is_logged_by_the_next_one() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = on_standard_output(&mock).store(store);
        let mut gateway = setup.start().await;
        let id = unknown_write(&gateway).await;
        gateway.stop().await;
        let ran = setup.cli(&format!("writes resolve {id} --done --json")).await;
        assert_eq!((ran.status, &ran.json()["resolution"]), (0, &json!("done")));
        assert_has(&ran.err, WAITING);
        for _ in 0..2 {
            let mut gateway = setup.start().await;
            gateway.audited(json!({ "method": "writes/resolve", "outcome": "ok" })).await;
            gateway.stop().await;
        }
        assert_eq!(operators_methods(&gateway), ["writes/resolve"]);
    }
}

#[tokio::test]
async fn a_line_that_a_gateway_took_and_could_not_write_is_logged_by_another() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = on_standard_output(&mock).redis(&redis);
    let mut first = setup.start().await;
    let id = unknown_write(&first).await;
    first.stop().await;

    let mut broken = setup.clone().prelude("exec > /dev/full").start().await;
    assert_has(setup.cli(&format!("writes resolve {id} --done")).await.err, WAITING);
    eventually("the line to be taken", async || waiting_lines(&redis)[0]["state"].get("taken").is_some()).await;
    broken.kill();

    let mut healthy = setup.start().await;
    healthy.audited(json!({ "method": "writes/resolve", "outcome": "ok" })).await;
    healthy.stop().await;
    assert_eq!(operators_methods(&healthy), ["writes/resolve"]);
}

#[tokio::test]
async fn nothing_is_changed_if_the_line_cannot_be_stored() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = on_standard_output(&mock).redis(&redis);
    let gateway = setup.start().await;
    unknown_write(&gateway).await;
    // A full Redis still deletes.
    redis.ask("CONFIG SET maxmemory 1");
    let ran = setup.cli("budgets reset up b --all").await;
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "nothing is changed");
    redis.ask("CONFIG SET maxmemory 0");
    assert_eq!(setup.cli("budgets show --json").await.json()[0]["spent"], 1.0);
}

#[tokio::test]
async fn a_secret_in_a_note_is_redacted() {
    let secrets = json!({ "secrets": { "key": { "env": "KEY" } } });
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(secrets).env("KEY", "canary-4711");
    let gateway = setup.start().await;
    let id = unknown_write(&gateway).await;
    assert_eq!(setup.cli(&format!("writes resolve {id} --done --note saw:canary-4711")).await.status, 0);
    gateway.audited(json!({ "note": "saw:[REDACTED]" })).await;
}
