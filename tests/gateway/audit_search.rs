//! `toolgate audit search`.

use crate::support::*;

fn with_log(lines: &[Value]) -> Setup {
    let setup = Setup::of(json!({}));
    setup.write("audit.jsonl", &String::from_iter(lines.iter().map(|line| format!("{line}\n"))));
    setup
}

fn call(day: u8, subject: &str, upstream: &str, name: &str, outcome: &str) -> Value {
    json!({
        "time": format!("2020-01-0{day}T00:00:00.000Z"), "request_id": day.to_string(), "subject": subject,
        "upstream": upstream, "method": "tools/call", "name": name, "outcome": outcome, "rule": null,
    })
}

#[tokio::test]
async fn a_line_must_match_every_filter() {
    let mut through_endpoint = call(2, "alice2", "orders", "refund", "FORBIDDEN");
    through_endpoint["endpoint"] = "all".into();
    let setup = with_log(&[
        call(1, "alice", "orders", "refund", "ok"),
        through_endpoint,
        call(3, "alice", "files", "a\"b", "ok"),
    ]);
    for (filters, ids) in [
        ("--subject alice", "13"),
        ("--upstream orders", "12"),
        ("--endpoint all", "2"),
        ("--endpoint all --upstream files", ""),
        ("--endpoint orders", ""),
        ("--tool a\"b", "3"),
        ("--outcome forbidden", "2"),
        ("--subject alice --tool refund", "1"),
        ("--since 2020-01-02", "23"),
        ("--until 2020-01-02T01:00:00+01:00", "1"),
        ("--until 24h", "123"),
        ("--since 24h", ""),
    ] {
        let ran = setup.cli(&format!("audit search audit.jsonl --json {filters}")).await;
        let found = Value::from_iter(ran.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        assert_eq!((ran.status, each(&found, "request_id").concat()), (0, ids.to_owned()), "{filters}");
    }
    assert_eq!(setup.cli("audit search audit.jsonl --since 01/02/2020").await.status, 2);
}

#[tokio::test]
async fn the_table_shows_any_event_and_unreadable_lines_are_reported() {
    let decision = json!({ "time": "2020-01-02T00:00:00.000Z", "method": "x/y", "note": "a b", "by": ["rita"] });
    let setup = with_log(&[call(1, "alice", "orders", "refund", "ok"), json!(1), decision]);
    let ran = setup.cli("audit search audit.jsonl").await;
    let table = r#"TIME                      SUBJECT  UPSTREAM  METHOD      NAME    OUTCOME  RULE  DETAILS
2020-01-01T00:00:00.000Z  alice    orders    tools/call  refund  ok       -
2020-01-02T00:00:00.000Z  -        -         x/y         -       -        -     note="a b" by=["rita"]
"#;
    assert_eq!(ran.out, table);
    assert_has(ran.err, "1 unreadable line left out; the first is audit.jsonl, line 2");

    let long = with_log(&vec![call(1, "alice", "orders", "refund", "ok"); 5000]);
    assert_eq!(long.cli("audit search audit.jsonl").await.out.lines().count(), 5001);
}

#[tokio::test]
async fn escapes_and_formulas_stay_text() {
    let cells = [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        (" -1", "' -1"),
        ("@SUM(1,2)", r#""'@SUM(1,2)""#),
        ("a;=1", r#""a;'=1""#),
        ("a\",=1", r#""a"",=1""#),
        ("\t=1\r\n", r"\u0009=1\u000d\u000a"),
        ("\u{1b}[2J\u{9b}\u{202e}", r"\u001b[2J\u009b\u202e"),
    ];
    let lines = cells.map(|(name, _)| call(1, "alice", "orders", name, "ok"));
    let setup = with_log(&lines);
    let csv = setup.cli("audit search audit.jsonl --csv").await.out;
    let rows = cells.map(|(_, cell)| format!("2020-01-01T00:00:00.000Z,1,,alice,orders,tools/call,{cell},ok,,,,,,,,"));
    assert_eq!(Vec::from_iter(csv.lines().skip(1)), rows);

    let table = setup.cli("audit search audit.jsonl").await.out;
    let json = setup.cli("audit search audit.jsonl --json").await.out;
    assert_eq!(Vec::from_iter(json.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())), lines);
    assert_eq!(table.lines().count(), 1 + cells.len());
    assert!((table + &json).bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')));
}

#[tokio::test]
async fn a_filter_that_nothing_can_match_is_an_error() {
    let setup = with_log(&[call(1, "alice", "orders", "refund", "OF_ANOTHER_VERSION")]);
    for (filters, status, message) in [
        ("--outcome FORBIDEN", 1, "did you mean `FORBIDDEN`"),
        ("--outcome refused --json", 1, "there is no outcome `refused`"),
        ("--since 1h --until 2h --csv", 1, "--since is not earlier than --until"),
        ("--since 2020-01-01 --until 2020-01-01", 1, "--since is not earlier than --until"),
        ("--outcome cross_site", 0, "no line matches"),
        ("--outcome of_another_version", 0, ""),
    ] {
        let ran = setup.cli(&format!("audit search audit.jsonl {filters}")).await;
        assert_eq!(ran.status, status, "{filters}");
        assert_has(ran.err, message);
    }
}
