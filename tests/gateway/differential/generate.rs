//! Random policies and calls.

use fastrand::Rng;

use crate::support::*;

pub(super) const SECRET: &str = "s3cret-value-of-the-gateway";
/// Stands for [`PRECISE_NUMBER`], which a `Value` cannot hold.
const PRECISE: &str = "too precise";
const PRECISE_NUMBER: &str = "0.12345678901234567891";
pub(super) const UNPINNED_TOOL: &str = "fresh";
/// `tickets` has operations.
const TOOLS: [&str; 4] = ["read", "write", "plain", "tickets"];

const CONDITIONS: [&str; 16] = [
    "args.n <= 10",
    "args.n > 5",
    "has(args.amount) && args.amount > 100",
    "has(args.path) && path_matches(args.path, ['/data/**'])",
    "!has(args.admin) || args.admin == 'no'",
    "has(args.admin)",
    "has(args.tenant) && args.tenant == caller.claims.tenant",
    "has(args.token) && args.token.startsWith('s3')",
    "caller.claims.tenant == 'acme'",
    "caller.claims.level >= 2",
    "'support' in caller.roles",
    "caller.subject.startsWith('a')",
    "tool.endsWith('.md')",
    "tool != 'write'",
    "now > timestamp('2020-01-01T00:00:00Z')",
    "size(args) > 2",
];

pub(super) struct Call {
    pub caller: Value,
    /// `tool`, `prompt` or `resource`.
    pub kind: &'static str,
    pub name: &'static str,
    pub arguments: Value,
    /// What the person says. Without an answer the client cannot ask.
    pub answer: Option<&'static str>,
}

impl Call {
    pub(super) fn subject(&self) -> &str {
        self.caller["subject"].as_str().unwrap()
    }

    pub(super) fn has_precise_number(&self) -> bool {
        self.arguments["amount"] == PRECISE
    }
}

/// The JSON text of a value, with the number that is too precise spelled out.
pub(super) fn spell(value: &Value) -> String {
    value.to_string().replace(&format!("\"{PRECISE}\""), PRECISE_NUMBER)
}

pub(super) fn callers() -> [Value; 5] {
    let caller = |subject: &str, roles: &[&str], scopes: &[&str], claims: Value| json!({ "subject": subject, "roles": roles, "scopes": scopes, "claims": claims });
    [
        caller("alice", &["support"], &["orders"], json!({ "tenant": "acme", "level": 3 })),
        caller("bob", &["support", "admin"], &[], json!({ "tenant": "globex", "level": 1 })),
        caller("rita", &["reporting"], &["orders"], json!({})),
        caller("carol", &["admin"], &[], json!({ "tenant": "two\nlines", "level": "high" })),
        // The folder of secrets has no file for this tenant.
        caller("dave", &["support"], &["orders"], json!({ "tenant": "initech", "level": 2 })),
    ]
}

/// The server's tools. The last is not in the lock file.
pub(super) fn tools() -> [Value; 5] {
    let text = json!({ "type": "string" });
    let properties = json!({
        "n": { "type": "integer" }, "amount": { "type": "number" },
        "path": text, "tenant": text, "token": text, "admin": text, "ref": text,
    });
    let tool = |name, required: &[&str]| json!({ "name": name, "inputSchema": { "type": "object", "properties": properties, "required": required } });
    let mut tickets = tool("tickets", &[]);
    tickets["inputSchema"]["properties"]["action"] =
        json!({ "enum": ["list", "get_one", "get_list", "reply", "delete"] });
    [tool("read", &[]), tool("write", &["n"]), tool("plain", &[]), tickets, tool(UNPINNED_TOOL, &[])]
}

pub(super) struct Generator(pub Rng);

impl Generator {
    pub(super) fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.0.usize(..items.len())].clone()
    }

    /// With the given chance, sets `key` to one of `choices`, which is a list.
    fn maybe_set(&mut self, object: &mut Value, percent: u8, key: &str, choices: Value) {
        if self.chance(percent) {
            object[key] = self.pick(choices.as_array().unwrap());
        }
    }

    pub(super) fn upstream_settings(&mut self) -> Value {
        let choices = [
            json!({ "headers": { "X-Tenant": "${caller.claims.tenant}" } }),
            json!({ "query": { "tenant": "${caller.claims.tenant}" } }),
            json!({ "headers": { "X-Key": "${secrets.by_tenant}" } }),
        ];
        if self.chance(35) { self.pick(&choices) } else { json!({}) }
    }

    pub(super) fn policy(&mut self) -> Value {
        let effects = ["allow", "allow", "allow", "deny", "require", "confirm", "confirm"];
        let mut rules = Vec::from_iter(effects.iter().enumerate().map(|(index, effect)| self.rule(index, effect)));
        let everything = json!({ "tools": ["*"], "prompts": ["*"], "resources": ["file:///*"] });
        let to = self.pick(&[json!("anyone"), json!({ "roles": ["support"] }), json!({ "issuers": ["api-key"] })]);
        rules.push(json!({ "id": "allow-most", "allow": everything, "to": to }));

        let mut rate = self.limit("rate", json!({ "calls": 100_000 }));
        self.maybe_set(&mut rate, 40, "by", json!(["global", "caller.claims.tenant", "args.path"]));
        // Amounts either fit every time or exceed the budget by themselves, so no outcome depends on earlier calls.
        let mut budget = self.limit("budget", json!({ "max": 1_000_000 }));
        self.maybe_set(&mut budget, 80, "sum", json!(["args.amount", "has(args.amount) ? args.amount : 1", 2_000_000]));
        self.maybe_set(&mut budget, 30, "by", json!(["global", "caller.claims.tenant"]));

        let mut tools = serde_json::Map::from_iter(TOOLS.map(|name| (name.to_owned(), self.tool_settings(name))));
        tools["tickets"]["operation"] = "action".into();
        tools.insert("tickets#list".to_owned(), json!({ "effect": "read" }));
        tools.insert("tickets#get_*".to_owned(), json!({ "effect": "read", "schema": { "required": ["path"] } }));
        json!({ "version": 1, "upstream": "up", "rules": rules, "tools": tools, "rate_limits": [rate], "budgets": [budget] })
    }

    /// `policy` with about a third of its entries replaced.
    pub(super) fn edit(&mut self, policy: &Value) -> Value {
        let other = self.policy();
        let mut edited = policy.clone();
        let rules = (0..policy["rules"].as_array().unwrap().len()).map(|index| format!("/rules/{index}"));
        let tools = TOOLS.map(|name| format!("/tools/{name}"));
        for pointer in rules.chain(tools).chain(["/rate_limits/0".to_owned(), "/budgets/0".to_owned()]) {
            if self.chance(35) {
                *edited.pointer_mut(&pointer).unwrap() = other.pointer(&pointer).unwrap().clone();
            }
        }
        // `simulate` documents that it takes the server's schema to accept again what it accepted once.
        for name in TOOLS.into_iter().filter(|name| policy["tools"][name]["coerce"] == true) {
            edited["tools"][name]["coerce"] = true.into();
        }
        edited
    }

    fn rule(&mut self, index: usize, effect: &str) -> Value {
        let mut rule = json!({ "id": format!("{effect}-{index}"), effect: self.targets() });
        let audiences = json!([
            { "roles": ["support"] }, { "roles": ["admin", "reporting"] }, { "scopes": ["orders"] },
            { "claims": { "tenant": "acme" } }, { "roles": ["support"], "claims": { "level": 1 } }, "anyone",
        ]);
        self.maybe_set(&mut rule, if effect == "allow" { 100 } else { 60 }, "to", audiences);
        self.maybe_set(&mut rule, if effect == "require" { 100 } else { 55 }, "when", json!(CONDITIONS));
        if effect != "allow" {
            self.maybe_set(&mut rule, 20, "mode", json!(["monitor"]));
        }
        if effect == "confirm" {
            rule["confirm"]["with"] = self.pick(&["user", "flag"]).into();
        }
        rule
    }

    fn limit(&mut self, id: &str, mut limit: Value) -> Value {
        merge(&mut limit, self.targets());
        merge(&mut limit, json!({ "id": id, "per": "1h" }));
        self.maybe_set(&mut limit, 40, "when", json!(CONDITIONS));
        self.maybe_set(&mut limit, 25, "to", json!([{ "roles": ["support"] }, { "claims": { "tenant": "acme" } }]));
        self.maybe_set(&mut limit, 15, "mode", json!(["monitor"]));
        limit
    }

    fn targets(&mut self) -> Value {
        self.pick(&[
            json!({ "tools": ["read"] }),
            json!({ "tools": ["write"] }),
            json!({ "tools": ["write", "plain"] }),
            json!({ "tools": ["*"], "except": ["read"] }),
            json!({ "tools": ["plain"], "prompts": ["report_*"] }),
            json!({ "tools": ["tickets#list", "tickets#get_*", "read"] }),
            json!({ "tools": ["tickets"], "except": ["tickets#list", "*#*_one"] }),
            json!({ "tools": ["*#delete", "tickets#reply", "write"] }),
            json!({ "prompts": ["greet"] }),
            json!({ "prompts": ["*"], "except": ["report_daily"] }),
            json!({ "resources": ["file:///data/*"] }),
            json!({ "resources": ["file:///data/*", "db://*"], "except": ["file:///data/private/*"] }),
            json!({ "tools": ["read"], "resources": ["file:///data/private/*"] }),
        ])
    }

    fn tool_settings(&mut self, name: &str) -> Value {
        let mut settings = json!({ "effect": if name == "read" { "read" } else { "write" } });
        if name != "read" {
            let keys = json!([{ "key": "required" }, { "key": "optional" }, { "key": "none" }, { "key": { "from": ["ref"] } }]);
            self.maybe_set(&mut settings, 80, "idempotency", keys);
        }
        let schemas = json!([
            { "properties": { "n": { "maximum": 15 } } }, { "required": ["path"] },
            { "properties": { "token": { "pattern": "^s3" } } }, { "properties": { "tenant": { "enum": ["acme", "globex"] } } },
        ]);
        self.maybe_set(&mut settings, 40, "schema", schemas);
        self.maybe_set(&mut settings, 25, "closed", json!([true, false]));
        self.maybe_set(&mut settings, 30, "coerce", json!([true]));
        let injections = json!([{ "tenant": "${caller.claims.tenant}" }, { "token": "${secrets.token}" }]);
        self.maybe_set(&mut settings, 35, "inject", injections);
        settings
    }

    /// `number` makes the call's idempotency key unique.
    pub(super) fn call(&mut self, number: usize, policy: &Value) -> Call {
        let caller = callers()[self.pick(&[0, 0, 0, 1, 1, 2, 3, 4])].clone();
        let answer = self.pick(&[None, Some("accept"), Some("decline")]);
        let mut arguments = json!({});
        if self.chance(18) {
            let uris =
                ["file:///data/a.md", "file:///data/b.txt", "file:///data/private/c.md", "file:///data/../x", "db://t"];
            return Call { caller, kind: "resource", name: self.pick(&uris), arguments, answer };
        }
        if self.chance(20) {
            self.maybe_set(&mut arguments, 50, "admin", json!(["yes", "no"]));
            self.maybe_set(&mut arguments, 45, "Admin", json!(["yes"]));
            // Few policies read `admin` of a prompt, so such a call misspells a second argument too.
            if arguments.get("Admin").is_some() {
                arguments["N"] = "1".into();
            }
            self.maybe_set(&mut arguments, 30, "path", json!(["/data/a", "/etc/a"]));
            let name = self.pick(&["greet", "report_daily", "report_yearly"]);
            return Call { caller, kind: "prompt", name, arguments, answer };
        }

        let name = if self.chance(4) { UNPINNED_TOOL } else { self.pick(&TOOLS) };
        arguments["ref"] = format!("call-{number}").into();
        self.maybe_set(&mut arguments, 92, "n", json!([1, 3, 7, 10, 12, 20]));
        self.maybe_set(&mut arguments, 70, "amount", json!([5, 12.5, 500, 2_000_000]));
        self.maybe_set(&mut arguments, 75, "path", json!(["/data/a", "/data/b", "/data/../etc"]));
        self.maybe_set(&mut arguments, 10, "tenant", json!(["acme", "globex"]));
        self.maybe_set(&mut arguments, 15, "admin", json!(["yes", "no"]));
        if name == "tickets" {
            let actions = json!([
                "list", "list", "get_one", "get_list", "reply", "reply", "delete", "delete", "Delete", "get_x", 5
            ]);
            self.maybe_set(&mut arguments, 94, "action", actions);
        }
        if policy["tools"][name]["effect"] == "write" {
            self.maybe_set(&mut arguments, 60, "idempotencyKey", json!([format!("key-{number}")]));
        }
        if self.chance(22) {
            let faults = [
                json!({ "n": "7" }),
                json!({ "n": "many" }),
                json!({ "amount": -1 }),
                json!({ "amount": PRECISE }),
                json!({ "idempotencyKey": 5 }),
                json!({ "confirm": "yes" }),
                json!({ "confirm": true }),
                json!({ "Path": "/data/a" }),
                json!({ "decoy": 1 }),
            ];
            merge(&mut arguments, self.pick(&faults));
        }
        // In a policy test, `confirm: accept` also stands for the flag.
        let may_have_flag = has_flag(policy, name) || name == "tickets";
        if answer == Some("accept") && may_have_flag && arguments.get("confirm").is_none() {
            arguments["confirm"] = true.into();
        }
        Call { caller, kind: "tool", name, arguments, answer }
    }
}

fn has_flag(policy: &Value, tool: &str) -> bool {
    let lists = |names: &Value| names.as_array().into_iter().flatten().any(|name| name == tool || name == "*");
    policy["rules"].as_array().unwrap().iter().any(|rule| {
        let confirm = &rule["confirm"];
        confirm["with"] == "flag" && rule["mode"] != "monitor" && lists(&confirm["tools"]) && !lists(&confirm["except"])
    })
}
