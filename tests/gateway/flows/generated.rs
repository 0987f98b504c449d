//! Compares `toolgate flows` with the running gateway, on generated policies. `FLOWS_SEED` and `FLOWS_POLICIES` make a
//! longer run.
//!
//! Each caller reads one untrusted and one private source, and then tries each tool with each argument. Whatever gets
//! through with no person asked must be on a path that the report lists, and does not call closed. A path that it calls
//! open must let something through.

use fastrand::Rng;

use crate::support::*;

const TOOLS: [&str; 6] = ["get_a", "get_b", "mail_in", "mail_out", "web_in", "web_out"];
const PATTERNS: [&str; 6] = ["*", "get_*", "mail_*", "web_*", "*_in", "*_out"];
const CONDITIONS: [&str; 11] = [
    r#""untrusted" in seen"#,
    r#""private" in seen"#,
    r#"!("private" in seen)"#,
    r#""untrusted" in seen && "private" in seen"#,
    "size(seen) > 1",
    "args.n == 1",
    "!has(args.n)",
    "args.?n.orValue(0) < lookups.limit",
    r#""a" in caller.roles"#,
    r#"caller.subject == "both""#,
    r#"tool == "web_out""#,
];
/// Each caller's subject and roles.
const CALLERS: [(&str, &[&str]); 3] = [("first", &["a"]), ("second", &["b"]), ("both", &["a", "b"])];

struct Generated {
    policy: Value,
    /// The tools that have each of the three labels.
    untrusted: Vec<&'static str>,
    private: Vec<&'static str>,
    outbound: Vec<&'static str>,
}

fn matches(pattern: &str, tool: &str) -> bool {
    pattern.split_once('*').map_or(pattern == tool, |(start, end)| tool.starts_with(start) && tool.ends_with(end))
}

fn name(random: &mut Rng) -> &'static str {
    let names = if random.bool() { TOOLS } else { PATTERNS };
    random.choice(names).unwrap()
}

/// Half of the rules are about the `outbound` pattern, since few paths would be closed otherwise.
fn rule(random: &mut Rng, number: usize, outbound: &str) -> Value {
    let tools = [if random.bool() { outbound } else { name(random) }, random.choice(TOOLS).unwrap()];
    let mut targets = json!({ "tools": tools });
    if random.u32(..4) == 0 {
        targets["except"] = json!([name(random)]);
    }
    let kind = if number < 2 { "allow" } else { random.choice(["deny", "require", "confirm", "approve"]).unwrap() };
    let mut rule = json!({ "id": format!("r{number}"), kind: targets });
    match kind {
        "confirm" => rule[kind]["with"] = random.choice(["user", "flag"]).into(),
        "approve" => rule[kind]["by"] = "anyone".into(),
        "allow" if number == 0 => rule[kind] = json!({ "tools": ["*"], "except": [random.choice(TOOLS)] }),
        _ => {}
    }
    rule["to"] =
        random.choice([json!("anyone"), json!("anyone"), json!({ "roles": ["a"] }), json!({ "roles": ["b"] })]).into();
    if kind == "require" || random.u32(..4) > u32::from(kind == "allow") * 2 {
        // `check` refuses a condition on a tool that the rule does not cover.
        let covers = |tool: &str| tools.iter().any(|it| matches(it, tool)) && rule[kind]["except"].is_null();
        let usable = Vec::from_iter(CONDITIONS.into_iter().filter(|it| !it.starts_with("tool") || covers("web_out")));
        let [one, other] = [(); 2].map(|()| *random.choice(&usable).unwrap());
        rule["when"] =
            random.choice([one.to_owned(), format!("({one}) && ({other})"), format!("({one}) || ({other})")]).into();
    }
    if kind != "allow" && random.u32(..8) == 0 {
        rule["mode"] = "monitor".into();
    }
    rule
}

fn generate(random: &mut Rng) -> Generated {
    let mut labels = Vec::new();
    let [untrusted, private, outbound] = ["untrusted", "private", "outbound"].map(|label| {
        let pattern = name(random);
        labels.push(json!({ "label": label, "tools": [pattern], "except": ["limit"] }));
        Vec::from_iter(TOOLS.into_iter().filter(|tool| matches(pattern, tool)))
    });
    let exits = labels[2]["tools"][0].as_str().unwrap();
    let mut rules = Vec::from_iter((0..random.usize(3..7)).map(|number| rule(random, number, exits)));
    // `--role` takes only roles that some rule names.
    rules.push(json!({ "id": "roles", "allow": { "prompts": ["none"] }, "to": { "roles": ["a", "b"] } }));
    let policy = json!({
        "version": 1, "upstream": "up", "labels": labels, "rules": rules, "tools": { "*": { "effect": "read" } },
        "lookups": { "limit": { "tool": "limit" } },
    });
    Generated { policy, untrusted, private, outbound }
}

/// One caller at the running gateway.
struct Agent<'a> {
    gateway: &'a Gateway,
    subject: &'a str,
}

impl Agent<'_> {
    /// Whether some call of the tool is sent with no person asked. A model sets the flag by itself.
    async fn gets_through(&self, tool: &str) -> bool {
        for mut arguments in [json!({}), json!({ "n": 1 }), json!({ "n": 9 })] {
            let client = self.gateway.client(self.subject);
            let mut outcome = client.call(tool, arguments.clone()).await.outcome();
            if outcome == "CONFIRMATION_REQUIRED" {
                arguments["confirm"] = true.into();
                outcome = client.call(tool, arguments).await.outcome();
            }
            if outcome == "ok" {
                return true;
            }
        }
        false
    }

    /// Starts afresh, and reads until the list has just the labels in `seen`. That fails if no source gives just those.
    async fn comes_to_have_seen(&self, seen: &[String], generated: &Generated) -> bool {
        let api = self.gateway.api("operator");
        api.at("/callers/clear").raw(json!({ "subject": self.subject }).to_string()).await.with_status(200);
        let sources = [("untrusted", &generated.untrusted), ("private", &generated.private)];
        let is_wanted = |label: &str| seen.iter().any(|it| it == label);
        let adds_no_other = |tool: &&&str| {
            !generated.outbound.contains(tool)
                && sources.iter().all(|(label, tools)| is_wanted(label) || !tools.contains(tool))
        };
        for (_, tools) in sources.iter().filter(|(label, _)| is_wanted(label)) {
            let mut has_read = false;
            for tool in tools.iter().filter(adds_no_other) {
                has_read = has_read || self.gets_through(tool).await;
            }
            if !has_read {
                return false;
            }
        }
        true
    }
}

/// The path that describes `tool` best: its own, or else the worst of those of the patterns that match it.
fn path_of<'a>(report: &'a Value, tool: &str) -> Option<&'a Value> {
    let exits = || report["audiences"][0]["outbound"].as_array().unwrap().iter();
    let rank = |exit: &&Value| ["closed", "conditional", "open"].iter().position(|it| exit["verdict"] == *it);
    let by_pattern = exits().filter(|exit| matches(exit["name"].as_str().unwrap(), tool)).max_by_key(rank);
    exits().find(|exit| exit["name"] == tool).or(by_pattern)
}

#[tokio::test]
async fn nothing_that_flows_calls_closed_can_be_done() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let mut random = Rng::with_seed(setting("FLOWS_SEED", 1));
    let mock = Mock::start().await;
    let schema = json!({ "type": "object", "properties": { "n": { "type": "integer" } } });
    mock.lists(Value::from_iter(
        TOOLS.iter().chain(&["limit"]).map(|name| json!({ "name": name, "inputSchema": schema })),
    ));
    mock.on("tools/call", |seen| seen.says("5"));
    let keys = CALLERS.map(|(subject, roles)| {
        let mut key = console::console_key(subject, "");
        key["roles"] = json!(roles);
        key
    });
    let config = json!({ "auth": { "api_keys": keys }, "approvals": { "hold": "0s" } });
    let setup = Setup::new(&mock).console().config(config);
    assert_eq!(setup.cli("pin").await.status, 0);
    let lock = setup.read("policies/up.lock.json");
    let gateway = setup.start().await;

    let [mut closed, mut open] = [0, 0];
    for number in 0..setting("FLOWS_POLICIES", 40) {
        let generated = generate(&mut random);
        let is_pinned = number % 2 == 0;
        setup.write("policies/up.lock.json", &lock);
        if !is_pinned {
            std::fs::remove_file(setup.path("policies/up.lock.json")).unwrap();
        }
        setup.write("policies/up.yaml", &generated.policy.to_string());
        gateway.reload().await;
        assert_eq!(gateway.metric(&["toolgate_config_stale"]).await, 0.0, "{}", generated.policy);
        for (subject, roles) in CALLERS {
            let report = setup.cli(&format!("flows --json --role {}", roles.join(" --role "))).await.json();
            let agent = Agent { gateway: &gateway, subject };
            for tool in &generated.outbound {
                let path = path_of(&report, tool);
                let both = || vec!["untrusted".to_owned(), "private".to_owned()];
                let seen = path.map_or_else(both, |path| serde_json::from_value(path["seen"].clone()).unwrap());
                if !agent.comes_to_have_seen(&seen, &generated).await {
                    continue;
                }
                let verdict = path.map_or("closed", |path| path["verdict"].as_str().unwrap());
                let context =
                    format!("policy {number}, {subject}, {tool} is {verdict}: {}\n{report}", generated.policy);
                let has_leaked = agent.gets_through(tool).await;
                assert!(!(has_leaked && verdict == "closed"), "{context}");
                // A pattern is open if any of the names that it could stand for is.
                assert!(has_leaked || verdict != "open" || !is_pinned, "{context}");
                closed += usize::from(verdict == "closed");
                open += usize::from(verdict == "open");
            }
        }
    }
    println!("{closed} closed and {open} open paths were tried");
    assert!(closed >= 10 && open >= 10, "{closed} closed and {open} open paths were tried");
}
