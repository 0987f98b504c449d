//! The commands that work on files.

use super::*;

async fn pinned(mock: &Mock) -> Setup {
    let setup = setup(mock, RULES);
    assert_eq!(setup.cli("pin").await.status, 0);
    setup
}

/// Each problem that `check` reports, as `severity: message help`.
async fn problems(setup: &Setup, policy: &str) -> String {
    let report = setup.clone().policy(policy).cli("check --json").await.json();
    let describe = |it: &Value| format!("{}: {} {}\n", it["severity"].as_str().unwrap(), it["message"], it["help"]);
    report["problems"].as_array().unwrap().iter().map(describe).collect::<String>().replace('"', "")
}

#[tokio::test]
async fn check_holds_operations_to_the_lock_file() {
    let setup = pinned(&server().await).await;
    let good = format!(
        "{RULES}  - {{ id: d, deny: {{ tools: [tickets], except: [tickets#list] }}, when: args.action == 'close' }}{SETTINGS}"
    );
    assert_eq!(problems(&setup, &good).await, "");
    for (from, to, expected) in [
        (
            "tickets#reply",
            "tickets#replay",
            "error: no operation of `tickets` in the lock file is named `replay` did you mean `reply`?",
        ),
        ("except: [tickets#list]", "except: [tickets#lst]", "is named `lst`"),
        ("tickets#get_*:", "tickets#got_*:", "error: no operation of `tickets` in the lock file matches `got_*`"),
        ("tickets#reply", "tikets#reply", "did you mean `tickets`?"),
        (
            "operation: action, ",
            "",
            "error: `tickets#list` names an operation, but `tickets` has no `operation` setting",
        ),
        ("operation: action", "operation: acton", "error: the tool `tickets` has no argument `acton`"),
        ("operation: action", "operation: id", "error: `id` of `tickets` is never a string"),
        ("effect: write", "inject: { action: list }", "error: `action` names the operation, and so cannot be injected"),
        (
            "effect: write",
            "idempotency: { argument: action }",
            "error: `action` names the operation, and so cannot hold",
        ),
        ("#list: { effect: read", "#list: { operation: id", "error: an operation cannot have operations of its own"),
        (", effect: write", "", "warning: `tickets#reply` is allowed and has no `effect`"),
        ("args.action == 'close'", "tool == 'tickets#close'", "error: this covers no tool named `tickets#close`"),
        (
            "[tickets], except: [tickets#list]",
            "[tickets#list], except: [tickets]",
            "warning: this takes out all that `tickets#list`",
        ),
    ] {
        assert_has(problems(&setup, &good.replace(from, to)).await, expected);
    }
}

#[tokio::test]
async fn check_warns_of_an_operation_that_guards_nothing() {
    let deny = |pattern: &str| {
        format!("{ALLOW_ALL}  - {{ id: keep, deny: {{ tools: ['{pattern}'] }} }}\ntools:\n  '*': {{ effect: write }}\n")
    };
    let mock = Mock::start().await;
    let schema = schema_with(json!({ "enum": OPERATIONS }));
    mock.lists(json!(["tickets", "users", "c#build"].map(|name| json!({ "name": name, "inputSchema": schema }))));
    let setup = Setup::new(&mock);
    assert_has(
        problems(&setup, &deny("tickets#delete")).await,
        "warning: on `up`, `tickets` has no `operation` setting",
    );
    setup.start().await.logs_line_with(&["WARN", "`tickets` has no `operation` setting"]).await;

    assert_eq!(setup.cli("pin").await.status, 0);
    assert_eq!(problems(&setup, &deny("c#build")).await, "");
    let for_one = format!("{}  tickets: {{ operation: action }}", deny("*#delete"));
    assert_has(problems(&setup, &for_one).await, "`users` has no `operation` setting, so `*#delete` covers none");
}

#[tokio::test]
async fn tests_and_explain_take_the_operation_from_the_name_or_the_arguments() {
    let setup = pinned(&server().await).await;
    for (call, outcome) in [
        ("tickets#reply", "allow"),
        ("tickets#delete", "FORBIDDEN"),
        ("tickets#nonsense", "VALIDATION_ERROR"),
        ("tickets", "VALIDATION_ERROR"),
        (r#"tickets --args {"action":"reply"}"#, "allow"),
    ] {
        let explained = setup.cli(&format!("explain up {call} --role support --json")).await.json();
        assert_eq!(explained["decision"]["outcome"], outcome, "{call}");
        assert_eq!(each(&explained["rules"], "rule").len(), usize::from(outcome == "allow"));
    }
    assert_has(setup.cli(r#"explain up tickets#list --args {"action":"delete"}"#).await.err, "has another");

    let run_test = async |tool: &str, expect: &str| {
        let test = format!("{{ name: a, caller: {{ roles: [reporting] }}, tool: {tool}, expect: {expect} }}");
        setup.write("policies/up.test.yaml", &format!("version: 1\nupstream: up\ntests: [{test}]"));
        setup.cli("test").await
    };
    assert_eq!(run_test("tickets#list", "allow").await.status, 0);
    assert_eq!(run_test("tickets#reply", "FORBIDDEN").await.status, 0);
    assert_eq!(run_test("tickets#reply", "allow").await.status, 1);
    let misspelled = run_test("tickets#delte", "FORBIDDEN").await;
    assert_has(misspelled.out + &misspelled.err, "has no operation `delte`");
}

#[tokio::test]
async fn access_has_a_row_for_each_operation() {
    let mock = server().await;
    let rows = pinned(&mock).await.cli("access --role support --json").await.json();
    assert_eq!(each(&rows, "name"), ["tickets#list", "tickets#get_one", "tickets#get_list", "tickets#reply"]);
    assert_eq!(each(&rows, "effect"), ["read", "read", "read", "write"]);

    let rows = setup(&mock, RULES).cli("access --json").await.json();
    assert_eq!(each(&rows, "name"), ["tickets#list", "tickets#list", "tickets#get_*", "tickets#reply", "tickets#*"]);
    assert_eq!(rows[4]["who"], "nobody");
}

#[tokio::test]
async fn the_audit_log_is_searched_and_simulated_by_operation() {
    let mock = server().await;
    let setup = pinned(&mock).await.config(json!({ "audit": { "claims": true } }));
    let mut gateway = setup.start().await;
    act(&gateway.alice(), "list").await.is("ok");
    act(&gateway.alice(), "get_one").await.is("ok");
    gateway.stop().await;
    for (name, count) in [("tickets", 2), ("tickets#list", 1), ("tickets#reply", 0)] {
        assert_eq!(
            setup.cli(&format!("audit search audit.jsonl --json --tool {name}")).await.out.lines().count(),
            count
        );
    }

    let setup = setup.policy(&format!("{RULES}  - {{ id: no, deny: {{ tools: [tickets#get_*] }} }}{SETTINGS}"));
    let findings = async || setup.cli("simulate audit.jsonl --json").await.json()["findings"].clone();
    let refused = findings().await[0].clone();
    assert_eq!([&refused["name"], &refused["change"]], ["tickets#get_one", "newly refused"]);
    setup.write("audit.jsonl", &setup.read("audit.jsonl").replace("\"operation\"", "\"other\""));
    assert_eq!(each(&findings().await, "now"), ["the decision needs the operation"]);
}

#[tokio::test]
async fn init_suggests_the_setting() {
    let mock = server().await;
    let setup = Setup::new(&mock);
    std::fs::remove_dir_all(setup.path("policies")).unwrap();
    let made = setup.cli("init up --json").await.json();
    assert_has(&made["notes"], "`tickets` seems to have several operations; `operation: action`");
    assert_eq!(setup.cli("check --strict").await.status, 0);

    // Following the comment gives a policy that works.
    let policy = setup.read("policies/up.yaml").replace("{ effect: write }", "{ operation: action, effect: write }");
    let example = policy.lines().find(|line| line.contains("tickets#list")).unwrap();
    setup.write("policies/up.yaml", &policy.replace(example, &example.replacen("# ", "", 1)));
    assert_eq!((setup.cli("check --strict").await.status, setup.cli("test").await.status), (0, 0));
    assert_eq!(setup.cli("access --json").await.json()[0]["effect"], "read");
}
