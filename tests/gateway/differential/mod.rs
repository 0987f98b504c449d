//! Compares `test`, `explain`, `simulate` and `access` with the running gateway, on generated policies and calls.
//!
//! `TOOLGATE_SEED` picks other policies and calls, and `--nocapture` prints the counts.

mod generate;

use std::collections::{BTreeMap, HashMap};

use regex::Regex;

use self::generate::{Call, Generator, SECRET, UNPINNED_TOOL, callers, spell, tools};
use crate::support::*;

const POLICIES: usize = 20;
const CALLS_PER_POLICY: usize = 130;
const EXPLAINED_PER_POLICY: usize = 8;
/// A name for each kind of audit log, and the fields that it lacks.
const LOGS: [(&str, &[&str]); 4] = [
    ("full", &[]),
    ("no claims", &["roles", "scopes", "claims"]),
    ("no arguments", &["arguments"]),
    ("bare", &["roles", "scopes", "claims", "arguments"]),
];

/// One policy with its calls, and the audit line that the gateway wrote for each.
struct Recording {
    setup: Setup,
    policy: Value,
    is_pinned: bool,
    calls: Vec<Call>,
    lines: Vec<Value>,
}

#[derive(Default)]
struct Tally {
    counts: BTreeMap<String, usize>,
    disagreements: Vec<String>,
}

#[tokio::test]
async fn the_offline_commands_agree_with_the_gateway() {
    let seed = std::env::var("TOOLGATE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut generator = Generator(fastrand::Rng::with_seed(seed));
    let mock = Mock::start().await;
    mock.answers("resources/read", json!({ "contents": [] })).answers("prompts/get", json!({ "messages": [] }));
    mock.lists(json!(tools()[..4]));
    let pinning = Setup::new(&mock);
    assert_eq!(pinning.cli("pin").await.status, 0);
    let lock = pinning.read("policies/up.lock.json");
    mock.lists(json!(tools()));

    let mut tally = Tally::default();
    for index in 0..POLICIES {
        let is_pinned = index % 5 != 0;
        let setup = setup(&mock, &mut generator, is_pinned.then_some(&lock));
        let policy = generator.policy();
        let mut calls = Vec::from_iter((0..CALLS_PER_POLICY).map(|number| generator.call(number, &policy)));
        let lines = run_gateway(&setup, &policy, &calls).await;
        let recording = Recording { setup, policy, is_pinned, calls, lines };
        recording.compare_test(&mut tally).await;
        recording.compare_explain(&mut tally).await;
        recording.compare_access(&mut tally).await;
        recording.compare_simulate("same", &recording.policy, &recording.lines, &mut tally).await;

        // This has another digest, and decides every call alike.
        let mut equivalent = recording.policy.clone();
        equivalent["rules"].as_array_mut().unwrap().push(json!({ "id": "unused", "deny": { "tools": ["unused"] } }));
        recording.compare_simulate("equivalent", &equivalent, &recording.lines, &mut tally).await;

        // `simulate` cannot know what a person who was not asked would have said.
        calls = recording.calls;
        for (call, line) in calls.iter_mut().zip(&recording.lines) {
            if line["confirmed"] != true && line["outcome"] != "CONFIRMATION_DECLINED" {
                call.answer = None;
            }
        }
        let recording = Recording { calls, ..recording };
        let edited = generator.edit(&recording.policy);
        let lines = run_gateway(&recording.setup, &edited, &recording.calls).await;
        recording.compare_simulate("edited", &edited, &lines, &mut tally).await;
    }

    println!("{:#?}", tally.counts);
    let shown = &tally.disagreements[..tally.disagreements.len().min(6)];
    assert!(shown.is_empty(), "seed {seed}, {} disagreements:\n{}", tally.disagreements.len(), shown.join("\n\n"));
    assert!(tally.get("test") >= 2000);
    let outcomes = "allow FORBIDDEN VALIDATION_ERROR CONFIRMATION_REQUIRED CONFIRMATION_DECLINED BUDGET_EXCEEDED \
        TOOL_UNAVAILABLE INVALID_PARAMS";
    for outcome in outcomes.split(' ') {
        assert!(tally.get(&format!("outcome {outcome}")) >= 5, "too few calls end in {outcome}");
    }
    for outcome in ["allow", "FORBIDDEN", "VALIDATION_ERROR"] {
        assert!(tally.get(&format!("outcome {outcome}, with operations")) >= 20, "too few operations end in {outcome}");
    }
    for change in ["newly allowed", "newly refused"] {
        assert!(tally.get(&format!("simulate edited, full: {change}")) >= 20, "too few calls are {change}");
    }
    assert!(tally.get("test: cannot tell") + tally.get("test: a noted assumption is false") < tally.get("test") / 20);
    assert!(tally.get("simulate edited, full: cannot tell") < tally.get("test") / 5);
}

fn setup(mock: &Mock, generator: &mut Generator, lock: Option<&String>) -> Setup {
    let keys = callers().map(|mut key| {
        let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key["subject"].as_str().unwrap().as_bytes());
        key["sha256"] = const_hex::encode(hash).into();
        key
    });
    let mask: &[&str] = if generator.chance(20) { &["amount", "level"] } else { &[] };
    let config = json!({
        "auth": { "api_keys": keys },
        "audit": { "arguments": true, "claims": true, "mask": mask },
        "secrets": { "token": { "env": "TOKEN" }, "by_tenant": { "dir": "keys", "by": "caller.claims.tenant" } },
    });
    let setup = Setup::new(mock).config(config).upstream(generator.upstream_settings()).env("TOKEN", SECRET);
    setup.write("keys/acme", "the-key-of-acme");
    setup.write("keys/globex", "the-key-of-globex");
    if let Some(lock) = lock {
        setup.write("policies/up.lock.json", lock);
    }
    setup
}

/// Makes each call through a gateway with an empty store, and gives its last audit line.
async fn run_gateway(setup: &Setup, policy: &Value, calls: &[Call]) -> Vec<Value> {
    let setup = Setup::clone(setup).config(json!({ "store": { "file": format!("{}.db", fastrand::u64(..)) } }));
    setup.write("policies/up.yaml", &format!("{policy:#}"));
    setup.write("audit.jsonl", "");
    let mut gateway = setup.start().await;
    let pool = gateway.alice();
    // Each question is a round with an audit line of its own.
    let mut questions = vec![0; calls.len()];
    for (number, call) in calls.iter().enumerate() {
        let client = pool.header("authorization", &format!("Bearer {}", call.subject()));
        let meta = json!({ "toolgate/idempotencyKey": format!("meta-{number}") });
        let (method, params) = match call.kind {
            "tool" => ("tools/call", json!({ "name": call.name, "arguments": call.arguments, "_meta": meta })),
            "prompt" => ("prompts/get", json!({ "name": call.name, "arguments": call.arguments })),
            _ => ("resources/read", json!({ "uri": call.name })),
        };
        if let Some(action) = call.answer.filter(|_| !call.has_precise_number()) {
            questions[number] = client.interactive().answering(action, method, params).await.questions.len();
        } else {
            let message = client.message(method, params);
            client.post_spelled(&message, spell(&message)).await;
        }
    }
    gateway.stop().await;
    let mut audit = gateway.audit().into_iter();
    let lines = Vec::from_iter(questions.into_iter().map(|asked| audit.nth(asked).unwrap()));
    assert_eq!(audit.next(), None);
    assert_eq!(each(&json!(lines), "name"), Vec::from_iter(calls.iter().map(|call| call.name)));
    lines
}

fn outcome_of(line: &Value) -> &str {
    let outcome = line["outcome"].as_str().unwrap();
    if outcome == "ok" { "allow" } else { outcome }
}

fn caller_flags(caller: &Value) -> Vec<String> {
    let mut flags = vec![format!("--subject={}", caller["subject"].as_str().unwrap())];
    for (flag, key) in [("role", "roles"), ("scope", "scopes")] {
        flags.extend(caller[key].as_array().unwrap().iter().map(|it| format!("--{flag}={}", it.as_str().unwrap())));
    }
    flags.extend(caller["claims"].as_object().unwrap().iter().map(|(name, value)| format!("--claim={name}={value}")));
    flags
}

impl Tally {
    fn add(&mut self, name: impl Into<String>) {
        *self.counts.entry(name.into()).or_default() += 1;
    }

    fn get(&self, name: &str) -> usize {
        self.counts.get(name).copied().unwrap_or_default()
    }
}

impl Recording {
    async fn json_of(&self, command: &[&str], flags: &[String]) -> Value {
        let arguments = command.iter().copied().chain(flags.iter().map(String::as_str)).chain(["--json"]);
        toolgate(&self.setup.path(""), &Vec::from_iter(arguments)).await.json()
    }

    async fn compare_test(&self, tally: &mut Tally) {
        // A test file cannot spell a number that is too precise.
        let numbers = Vec::from_iter((0..self.calls.len()).filter(|number| !self.calls[*number].has_precise_number()));
        let tests = numbers.iter().map(|number| {
            let call = &self.calls[*number];
            let outcome = outcome_of(&self.lines[*number]);
            tally.add(format!("outcome {outcome}"));
            if call.name == "tickets" {
                tally.add(format!("outcome {outcome}, with operations"));
            }
            let expect = if call.name == UNPINNED_TOOL && self.is_pinned { "TOOL_UNAVAILABLE" } else { outcome };
            let mut test = json!({
                "name": number.to_string(), "caller": call.caller, call.kind: call.name, "arguments": call.arguments,
                "expect": expect,
            });
            merge(&mut test, json!({ "confirm": call.answer }));
            test
        });
        let file = json!({ "version": 1, "upstream": "up", "tests": Vec::from_iter(tests) });
        self.setup.write("policies/up.test.yaml", &file.to_string());
        let report = self.json_of(&["test"], &[]).await;
        for (position, number) in numbers.into_iter().enumerate() {
            self.compare_decision("test", number, &report["tests"][position]["actual"], tally);
        }
    }

    async fn compare_explain(&self, tally: &mut Tally) {
        for (number, call) in self.calls.iter().enumerate() {
            if number >= EXPLAINED_PER_POLICY && !call.has_precise_number() {
                continue;
            }
            let mut flags = caller_flags(&call.caller);
            flags.push(format!("--args={}", spell(&call.arguments)));
            flags.extend(call.answer.map(|answer| format!("--confirm={answer}")));
            flags.extend((call.kind != "tool").then(|| format!("--{}", call.kind)));
            let explained = self.json_of(&["explain", "up", call.name], &flags).await;
            self.compare_decision("explain", number, &explained["decision"], tally);
        }
    }

    fn compare_decision(&self, command: &str, number: usize, decision: &Value, tally: &mut Tally) {
        let line = &self.lines[number];
        let call = &self.calls[number];
        let outcome = outcome_of(line);
        // Where no rule refused a call, its audit line names the allow that had matched.
        let names_allow = line["rule"].as_str().is_some_and(|rule| rule.starts_with("allow"));
        let is_rule_same = decision["rule"] == line["rule"] || decision["rule"].is_null() && names_allow;
        let is_possible = decision["possible"].as_array().into_iter().flatten().any(|it| it["outcome"] == outcome);
        let is_rule_possible =
            decision["possible"].as_array().into_iter().flatten().any(|it| it["rule"] == line["rule"]);
        let assumes = |part: &str| decision["assumptions"].to_string().contains(part);
        let needs_server_schema = outcome == "VALIDATION_ERROR" || self.policy["tools"][call.name]["coerce"] == true;
        let is_assumption_false =
            assumes("no lock file") && needs_server_schema || assumes("has the secret") && call.subject() == "dave";
        tally.add(command);
        if decision["outcome"] == outcome && is_rule_same {
            tally.add(format!("{command}: same outcome and rule"));
        } else if decision["outcome"] == "cannot tell" && is_possible {
            tally.add(format!("{command}: cannot tell"));
        } else if is_assumption_false || decision["outcome"] == outcome && is_rule_possible {
            tally.add(format!("{command}: a noted assumption is false"));
        } else {
            tally.disagreements.push(format!("{command} says {decision}\nof {line}\nunder {}", self.policy));
        }
    }

    async fn compare_access(&self, tally: &mut Tally) {
        let for_all = self.json_of(&["access"], &[]).await;
        for caller in callers() {
            let for_caller = self.json_of(&["access"], &caller_flags(&caller)).await;
            let succeeded = self.calls.iter().zip(&self.lines).filter(|(_, line)| line["outcome"] == "ok");
            for (call, line) in succeeded.filter(|(call, _)| call.caller == caller) {
                let covers = |row: &Value| {
                    let pattern = || regex::escape(row["name"].as_str().unwrap()).replace(r"\*", ".*");
                    let name =
                        line["operation"].as_str().map_or(call.name.to_owned(), |it| format!("{}#{it}", call.name));
                    row["kind"] == call.kind
                        && row["rule"] == line["rule"]
                        && Regex::new(&format!("^{}$", pattern())).unwrap().is_match(&name)
                };
                tally.add("access");
                for rows in [&for_all, &for_caller] {
                    if !rows.as_array().unwrap().iter().any(covers) {
                        tally.disagreements.push(format!("access says {rows}\nof {line}\nunder {}", self.policy));
                    }
                }
            }
        }
    }

    /// `actual` is what a gateway under `policy` does with each call.
    async fn compare_simulate(&self, label: &str, policy: &Value, actual: &[Value], tally: &mut Tally) {
        // A suffix on each subject, which no generated rule can notice, gives each line a finding of its own.
        let subject = |log: &str, number: usize| format!("{}/{log}/{number}", self.calls[number].subject());
        let mut text = String::new();
        for (log, lacking) in LOGS {
            for (number, mut line) in self.lines.iter().cloned().enumerate() {
                line.as_object_mut().unwrap().retain(|field, _| !lacking.contains(&field.as_str()));
                line["subject"] = subject(log, number).into();
                text += &format!("{line}\n");
            }
        }
        self.setup.write("replayed.jsonl", &text);
        self.setup.write("policies/up.yaml", &format!("{policy:#}"));
        let report = self.json_of(&["simulate", "replayed.jsonl"], &[]).await;
        assert_eq!(report["skipped"], 0);
        let findings = report["findings"].as_array().unwrap().iter();
        let findings: HashMap<_, _> = findings.map(|finding| (finding["subject"].as_str().unwrap(), finding)).collect();
        for (log, _) in LOGS {
            for (number, (before, after)) in self.lines.iter().zip(actual).enumerate() {
                let finding = findings.get(subject(log, number).as_str());
                let reported = finding.map_or("unchanged", |finding| finding["change"].as_str().unwrap());
                let change = match (before["outcome"] == "ok", after["outcome"] == "ok") {
                    (false, true) => "newly allowed",
                    (true, false) => "newly refused",
                    _ => "unchanged",
                };
                tally.add(format!("simulate {label}, {log}: {reported}"));
                if reported != change && reported != "cannot tell" {
                    let said = format!("simulate ({label}, {log}) says {reported}: {}", json!(finding));
                    tally.disagreements.push(format!("{said}\nof {before}\nwhich became {after}\nunder {policy}"));
                }
            }
        }
    }
}
