//! Rate limits and budgets with `across_upstreams`.

use futures_util::future::join_all;

use crate::support::console::console_key;
use crate::support::*;

const RATE: &str = "rate_limits: [{ id: l, tools: [plain], calls: 3, per: 100h, across_upstreams: true }]";
const BUDGET: &str = "budgets: [{ id: l, tools: [plain], max: 3, per: 100h, across_upstreams: true }]";
const LIMITS: [(&str, &str); 2] = [(RATE, "RATE_LIMITED"), (BUDGET, "BUDGET_EXCEEDED")];

/// The upstreams `up`, `b`, `c` and `d`, which are all the same server.
fn four_upstreams(mock: &Mock) -> Setup {
    let server = json!({ "url": mock.url });
    Setup::new(mock).config(json!({ "upstreams": { "b": server, "c": server, "d": server } }))
}

fn write_limits(setup: &Setup, file: &str, upstreams: &str, limits: &str) {
    setup.write(&format!("policies/{file}"), &format!("version: 1\nupstream: {upstreams}\n{limits}\n"));
}

async fn call(gateway: &Gateway, caller: &str, upstream: &str) -> Answer {
    gateway.client(caller).at(format!("{}/mcp/{upstream}", gateway.base)).call("plain", json!({})).await
}

#[tokio::test]
async fn the_upstreams_of_one_file_share_a_count_that_survives_adding_one() {
    for (store, (limit, refusal)) in STORES.into_iter().flat_map(|store| LIMITS.map(|limit| (store, limit))) {
        let mock = Mock::start().await;
        let setup = four_upstreams(&mock).store(store);
        write_limits(&setup, "sales/limits.yaml", "[up, b]", limit);
        write_limits(&setup, "staff/limits.yaml", "[d]", limit);
        let gateway = setup.start().await;
        for (upstream, outcome) in [("up", "ok"), ("b", "ok"), ("up", "ok"), ("b", refusal), ("up", refusal)] {
            call(&gateway, "alice", upstream).await.is(outcome);
        }
        for (caller, upstream) in [("bob", "b"), ("alice", "c"), ("alice", "d")] {
            call(&gateway, caller, upstream).await.is("ok");
        }

        write_limits(&setup, "sales/limits.yaml", "[c, b, up]", limit);
        gateway.reload().await;
        for upstream in ["up", "b", "c"] {
            call(&gateway, "alice", upstream).await.is(refusal);
        }
        assert_eq!(mock.calls(), 6, "{store:?} {limit}");
    }
}

#[tokio::test]
async fn replicas_share_the_count_wherever_they_keep_their_files() {
    for (limit, refusal) in LIMITS {
        let (mock, redis) = (Mock::start().await, Redis::start(""));
        let [first, second] = [(); 2].map(|()| four_upstreams(&mock).redis(&redis));
        write_limits(&first, "limits.yaml", "'*'", limit);
        write_limits(&second, "limits.yaml", "'*'", limit);
        let elsewhere = second.path("elsewhere");
        std::fs::rename(second.path("policies"), &elsewhere).unwrap();
        let gateways = [first.start().await, second.config(json!({ "policies": elsewhere })).start().await];
        let calls = (0..24).map(|index| call(&gateways[index % 2], "alice", ["up", "b", "c"][index % 3]));
        let refused = join_all(calls).await.iter().filter(|answer| answer.outcome() == refusal).count();
        assert_eq!((refused, mock.calls()), (21, 3));
    }
}

#[tokio::test]
async fn an_operator_sees_and_resets_a_shared_budget_and_older_counters_stay() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = four_upstreams(&mock).store(store);
        write_limits(&setup, "limits.yaml", "[up, b]", &BUDGET.replace("true", "false"));
        let mut gateway = setup.start().await;
        call(&gateway, "alice", "up").await.is("ok");
        gateway.stop().await;

        write_limits(&setup, "limits.yaml", "[up, b]", BUDGET);
        let gateway = setup.start().await;
        for (upstream, outcome) in [("up", "ok"), ("b", "ok"), ("b", "ok"), ("up", "BUDGET_EXCEEDED")] {
            call(&gateway, "alice", upstream).await.is(outcome);
        }
        let shown = setup.cli("budgets show --json").await.json();
        assert_eq!(each(&shown, "upstream"), ["file:limits.yaml", "up"]);
        assert_eq!([&shown[0]["spent"], &shown[0]["max"], &shown[1]["spent"]], [3.0, 3.0, 1.0]);
        assert_eq!((&shown[0]["shared_by"], &shown[1]["max"]), (&json!(["up", "b"]), &Value::Null));
        assert_eq!(setup.cli("budgets show b --json").await.json(), json!([shown[0]]));
        assert_eq!(setup.cli("budgets show c --json").await.json(), json!([]));
        for (metric, value) in [("spent_total", 3.0), ("refusals_total", 1.0), ("max", 3.0)] {
            let name = format!("toolgate_budget_{metric}");
            assert_eq!(gateway.metric(&[&name, r#"{upstream="file:limits.yaml",budget="l"}"#]).await, value);
            assert_eq!(gateway.metric(&[&name]).await, value);
        }

        assert_eq!(setup.cli("budgets reset c l --all").await.status, 1);
        assert_has(setup.cli("budgets reset b l --holder alice").await.out, "1 counter, for all the upstreams");
        gateway.audited(json!({ "method": "budgets/reset", "upstream": "file:limits.yaml", "name": "l" })).await;
        call(&gateway, "alice", "up").await.is("ok");
        assert_eq!(setup.cli("budgets reset file:limits.yaml l --all").await.status, 0);
        assert_eq!(setup.cli("budgets show --json").await.json(), json!([shown[1]]));
    }
}

#[tokio::test]
async fn the_console_resets_a_shared_budget_but_not_that_of_the_operators_team() {
    let mock = Mock::start().await;
    let mut operator = console_key("operator", "platform");
    operator["claims"] = json!({ "tenant": "globex" });
    let setup = four_upstreams(&mock).console().config(json!({ "console": { "api_keys": [operator] } }));
    write_limits(&setup, "limits.yaml", "[up, b]", &BUDGET.replace("max:", "by: caller.claims.tenant, max:"));
    let gateway = setup.start().await;
    for (caller, upstream) in [("alice", "up"), ("alice", "b"), ("bob", "b")] {
        call(&gateway, caller, upstream).await.is("ok");
    }
    let (api, browser) = (gateway.api("operator"), gateway.signed_in("operator").await);
    let budgets = api.get("/budgets?upstream=b").await.body["budgets"].clone();
    assert_eq!(each(&budgets, "holder"), ["acme", "globex"]);
    assert_eq!([&budgets[0]["spent"], &budgets[0]["max"]], [2.0, 3.0]);
    assert_eq!(api.get("/budgets?upstream=c").await.body["budgets"], json!([]));
    assert_has(browser.get("/console/callers").await.text, r#"across <bdi dir="ltr">up, b</bdi>"#);
    for (budget, status) in [(&budgets[0], 200), (&budgets[1], 403)] {
        let counter = json!({ "upstream": budget["upstream"], "id": budget["id"], "key": budget["key"] });
        api.post("/budgets/reset", counter).await.with_status(status);
    }
    assert_eq!(each(&api.get("/budgets").await.body["budgets"], "holder"), ["globex"]);
}

#[tokio::test]
async fn the_offline_commands_know_a_shared_limit() {
    let mock = Mock::start().await;
    let setup = four_upstreams(&mock);
    for (upstream, tools) in [("up", &["plain"][..]), ("b", &["plain"]), ("c", &["other"])] {
        let tools = Value::from_iter(tools.iter().map(|name| json!({ "name": name, "inputSchema": {} })));
        setup.write(&format!("policies/{upstream}.lock.json"), &json!({ "version": 1, "tools": tools }).to_string());
    }
    for (upstreams, warning) in [
        ("up", Some("this file governs only `up`")),
        ("[b, b]", Some("this file governs only `b`")),
        ("[c, up]", Some("only `up` has any of these tools")),
        ("[up, d]", None),
        ("[up, b]", None),
    ] {
        write_limits(&setup, "limits.yaml", upstreams, BUDGET);
        let mut messages = each(&setup.cli("check --json").await.json()["problems"], "message");
        messages.retain(|message| message.contains("across_upstreams"));
        let expected = warning.map(|cause| format!("`across_upstreams` does nothing, because {cause}"));
        assert_eq!(messages, Vec::from_iter(expected), "{upstreams}");
    }

    let explained = setup.cli("explain b plain --spent l=3 --json").await.json();
    assert_eq!(explained["decision"]["outcome"], "BUDGET_EXCEEDED");
    assert_has(&explained["limits"][0]["why"], "across up, b");
    let test = json!({ "name": "t", "caller": {}, "tool": "plain", "spent": { "l": 3 }, "expect": "BUDGET_EXCEEDED" });
    setup.write("policies/b.test.yaml", &json!({ "version": 1, "upstream": "b", "tests": [test] }).to_string());
    assert_has(setup.cli("test").await.out, "1 passed, 0 failed");
}
