//! Listings and simulations take little memory, however much they read.

use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const BUDGET_BY_KEY: &str = "budgets: [{ id: b, tools: [write], max: 1, per: 1h, by: 'string(args.n)' }]";

async fn write_many(gateway: &Gateway, count: usize) {
    let alice = gateway.alice();
    let write = async |n: usize| _ = alice.write(&n.to_string(), json!({ "n": n })).await.is("ok");
    futures_util::stream::iter(0..count).for_each_concurrent(16, write).await;
}

fn peak_kib(gateway: &Gateway) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid().as_raw_nonzero())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_listing_does_not_take_its_size_in_the_gateways_memory() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let mut keys = setup.config["auth"]["api_keys"].clone();
    keys[0]["subject"] = "a".repeat(4000).into();
    let setup = setup.config(json!({ "auth": { "api_keys": keys } }));
    let gateway = setup.start().await;
    write_many(&gateway, 6000).await;
    let before = peak_kib(&gateway);
    let listing = setup.cli("writes list --json").await;
    assert_eq!(listing.json().as_array().unwrap().len(), 6000);
    let growth = peak_kib(&gateway).saturating_sub(before);
    assert!(growth < listing.out.len() as u64 / 1024, "the gateway grew by {growth} KiB");
}

#[tokio::test]
async fn long_listings_are_whole_sorted_and_aligned_on_either_store() {
    const COUNT: usize = 1200;
    for store in STORES {
        let mock = Mock::start().await;
        mock.declares(&["n"]);
        let setup = Setup::new(&mock).open_policy(BUDGET_BY_KEY).store(store);
        let gateway = setup.start().await;
        assert_eq!(setup.cli("writes list --json").await.out, "[]\n");
        assert_eq!(setup.cli("writes list").await.out, "ID  STATE  CLAIMED AT  UPSTREAM  TOOL  SUBJECT\n");
        write_many(&gateway, COUNT).await;

        let listed = setup.cli("writes list --json").await;
        let records = listed.json();
        assert_eq!(listed.out, format!("{records:#}\n"));
        let order = Vec::from_iter(each(&records, "claimed_at").into_iter().zip(each(&records, "id")));
        assert!(order.len() == COUNT && order.is_sorted_by(|left, right| left < right));
        let table = setup.cli("writes list").await.out;
        let rows = order.iter().map(|(time, id)| format!("{id}  done   {time}  up        write  alice"));
        assert!(table.lines().skip(1).eq(rows), "{table}");
        let without_folder = setup.clone().env("TMPDIR", "missing");
        assert_eq!(without_folder.cli("writes list").await.out, table);

        let holders = each(&setup.cli("budgets show --json").await.json(), "holder");
        assert!(holders.len() == COUNT && holders.is_sorted());
        assert_eq!(each(&setup.cli("budgets reset up b --all --json").await.json(), "holder"), holders);
        assert_eq!(setup.cli("budgets show --json").await.out, "[]\n");
        let resets = || gateway.audit().iter().filter(|line| line["method"] == "budgets/reset").count();
        eventually("a line for each counter", async || resets() == COUNT).await;
    }
}

#[tokio::test]
async fn the_earlier_command_line_still_gets_one_sorted_array() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    write_many(&gateway, 20).await;
    let mut socket = tokio::net::UnixStream::connect(gateway.setup.path("toolgate.db.sock")).await.unwrap();
    socket.write_all(br#"{"by":"olga","command":{"List":{}}}"#).await.unwrap();
    socket.shutdown().await.unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    let listed = gateway.setup.cli("writes list --json").await.json();
    assert_eq!(serde_json::from_str::<Value>(&response).unwrap(), json!({ "Ok": listed }));
}

#[tokio::test]
async fn simulate_reads_on_past_unreadable_lines_and_reports_them_apart() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let mut gateway = setup.start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    gateway.stop().await;
    let line = setup.read("audit.jsonl");
    let with_time = |time: &str| line.replace(gateway.audit()[0]["time"].as_str().unwrap(), time);
    let lines = [
        format!("{}\n", &line[..40]).into_bytes(),
        with_time("2026-01-02T03:04:05.678+0000").into_bytes(),
        with_time("noon").into_bytes(),
        b"\xff\n".to_vec(),
        format!("{}{line}", " ".repeat(65 << 20)).into_bytes(),
        line.clone().into_bytes(),
    ];
    std::fs::write(setup.path("damaged.jsonl"), lines.concat()).unwrap();

    let report = setup.cli("simulate damaged.jsonl --json").await.json();
    assert_eq!(["unchanged", "skipped", "unreadable"].map(|key| &report[key]), [2, 0, 4]);
    let numbers = Vec::from_iter(report["unreadable_lines"].as_array().unwrap().iter().map(|it| &it["line"]));
    assert_eq!(numbers, [1, 3, 4, 5]);
    let ran = setup.cli("simulate damaged.jsonl").await;
    assert_has(&ran.out, "4 unreadable lines left out");
    assert_has(&ran.out, "line 5 is not an audit line: it is longer than 64 MiB");

    let other_file = setup.cli("simulate policies/up.yaml").await;
    assert_eq!(other_file.status, 1);
    assert_has(other_file.err, "line 1 is not an audit line");
}
