//! Rate limits, budgets and confirmations for resources and prompts, and limits with a condition.

use crate::support::questions::{ask_once, next_round};
use crate::support::*;

/// Each kind of limit: the start of a section with one limit that has room for one request, and its refusal.
const LIMITS: [(&str, &str); 2] =
    [("rate_limits: [{ calls: 1", "RATE_LIMITED"), ("budgets: [{ max: 1", "BUDGET_EXCEEDED")];

/// Other spellings of `file:///data/report.txt`.
const SPELLINGS: [&str; 5] = [
    "file:///data/%72eport.txt",
    "FILE:///data//report.txt",
    "file://localhost/data/report.txt?x",
    "file:/data/report.txt#y",
    "file:///data/report.txt/",
];

#[derive(Clone, Debug)]
struct Request {
    method: &'static str,
    params: Value,
}

fn read(uri: &str) -> Request {
    Request { method: "resources/read", params: json!({ "uri": uri }) }
}

fn subscribe(uri: &str) -> Request {
    Request { method: "resources/subscribe", params: json!({ "uri": uri }) }
}

fn prompt(name: &str, arguments: Value) -> Request {
    Request { method: "prompts/get", params: json!({ "name": name, "arguments": arguments }) }
}

fn tool(name: &str, arguments: Value) -> Request {
    Request { method: "tools/call", params: json!({ "name": name, "arguments": arguments }) }
}

fn complete(reference: Value) -> Request {
    let params = json!({ "ref": reference, "argument": { "name": "page", "value": "" } });
    Request { method: "completion/complete", params }
}

fn complete_prompt(name: &str) -> Request {
    complete(json!({ "type": "ref/prompt", "name": name }))
}

fn complete_template(template: &str) -> Request {
    complete(json!({ "type": "ref/resource", "uri": template }))
}

struct Fixture {
    mock: Mock,
    gateway: Gateway,
}

impl Fixture {
    /// `more` continues the policy after a rule that allows everything.
    async fn start(store: Store, more: &str) -> Self {
        let mock = Mock::start().await;
        mock.declares(&["size"]);
        mock.answers("resources/read", json!({ "contents": [] }));
        mock.answers("prompts/get", json!({ "messages": [] }));
        mock.answers("completion/complete", json!({ "completion": { "values": [] } }));
        let allow = "{ id: all, allow: { tools: ['*'], resources: ['*'], prompts: ['*'] }, to: anyone }";
        let gateway = Setup::new(&mock).store(store).policy(&format!("rules:\n  - {allow}\n{more}")).start().await;
        Self { mock, gateway }
    }

    /// `limit` is one of [`LIMITS`], and `scope` says what it applies to.
    async fn limited(store: Store, limit: &str, scope: &str) -> Self {
        Self::start(store, &format!("{limit}, id: limit, per: 100h, {scope} }}]")).await
    }

    /// A client of each generation. They are different callers, so each has its own counters.
    async fn clients(&self) -> [Client; 2] {
        [self.gateway.alice().interactive(), self.gateway.client("bob").interactive().initialize().await]
    }

    /// Asserts the outcome of a request, and that the upstream saw it only if that is `ok`.
    async fn expect(&self, client: &Client, request: Request, outcome: &str) {
        let case = format!("{request:?}, {}", client.revision);
        let before = self.mock.seen(request.method).len();
        let answer = client.request(request.method, request.params).await;
        assert_eq!(answer.outcome(), outcome, "{case}");
        assert_eq!(self.mock.seen(request.method).len() - before, usize::from(outcome == "ok"), "{case}");
        if outcome != "ok" && request.method != "tools/call" {
            assert_eq!(answer.body["error"]["code"], -31000, "{case}");
        }
    }
}

#[tokio::test]
async fn a_limit_on_resources_applies_to_those_that_it_names() {
    for store in STORES {
        for (limit, refusal) in LIMITS {
            let fixture = Fixture::limited(store, limit, "resources: ['x://docs/*']").await;
            for client in fixture.clients().await {
                fixture.expect(&client, read("x://docs/a"), "ok").await;
                fixture.expect(&client, read("x://docs/b"), refusal).await;
                for other in [read("x://other/a"), prompt("greet", json!({})), tool("read", json!({}))] {
                    fixture.expect(&client, other, "ok").await;
                }
            }
            fixture.gateway.audited(json!({ "name": "x://docs/b", "outcome": refusal, "rule": "limit" })).await;
        }
    }
}

#[tokio::test]
async fn a_limit_on_prompts_applies_to_those_that_it_names() {
    for store in STORES {
        for (limit, refusal) in LIMITS {
            let fixture = Fixture::limited(store, limit, "prompts: ['re*']").await;
            for client in fixture.clients().await {
                fixture.expect(&client, prompt("read", json!({})), "ok").await;
                fixture.expect(&client, prompt("review", json!({})), refusal).await;
                for other in [prompt("greet", json!({})), tool("read", json!({})), read("report://a")] {
                    fixture.expect(&client, other, "ok").await;
                }
            }
        }
    }
}

#[tokio::test]
async fn tools_resources_and_prompts_share_one_limit_and_its_exceptions() {
    let scope = "tools: ['*'], resources: ['*'], prompts: ['*'], except: [read, 'x://free/*', hello]";
    for (limit, refusal) in LIMITS {
        let fixture = Fixture::limited(Store::Embedded, limit, scope).await;
        for client in fixture.clients().await {
            fixture.expect(&client, read("x://docs/a"), "ok").await;
            for limited in [tool("plain", json!({})), read("x://docs/a"), prompt("greet", json!({}))] {
                fixture.expect(&client, limited, refusal).await;
            }
            for excepted in [tool("read", json!({})), read("x://free/a"), prompt("hello", json!({}))] {
                fixture.expect(&client, excepted, "ok").await;
            }
        }
    }
}

#[tokio::test]
async fn another_spelling_of_a_uri_does_not_escape_a_limit() {
    for (limit, refusal) in LIMITS {
        let fixture = Fixture::limited(Store::Embedded, limit, "resources: ['file:///data/report.txt']").await;
        for client in fixture.clients().await {
            fixture.expect(&client, read("file:///data/report.txt"), "ok").await;
            for uri in SPELLINGS {
                fixture.expect(&client, read(uri), refusal).await;
            }
        }
    }
}

#[tokio::test]
async fn a_uri_that_only_looks_like_an_exception_does_not_escape_a_limit() {
    for (limit, refusal) in LIMITS {
        let scope = "resources: ['file:///data/*'], except: ['file:///data/*.md']";
        let fixture = Fixture::limited(Store::Embedded, limit, scope).await;
        let alice = fixture.gateway.alice();
        fixture.expect(&alice, read("file:///data/report.txt"), "ok").await;
        fixture.expect(&alice, read("file:///data/report.txt#.md"), refusal).await;
        fixture.expect(&alice, read("file:///data/notes.md"), "ok").await;
    }
}

#[tokio::test]
async fn a_budget_can_sum_the_arguments_of_a_prompt() {
    let budget = "budgets: [{ id: pages, prompts: [summary], sum: int(args.pages), max: 100, per: 100h }]";
    let fixture = Fixture::start(Store::Embedded, budget).await;
    for client in fixture.clients().await {
        for (pages, outcome) in [("60", "ok"), ("60", "BUDGET_EXCEEDED"), ("many", "FORBIDDEN"), ("40", "ok")] {
            fixture.expect(&client, prompt("summary", json!({ "pages": pages })), outcome).await;
        }
    }
}

#[tokio::test]
async fn a_resource_or_prompt_that_asks_a_question_is_counted_and_charged_once() {
    for (limit, refusal) in LIMITS {
        for request in [read("x://docs/a"), prompt("greet", json!({}))] {
            let fixture = Fixture::limited(Store::Embedded, limit, "resources: ['*'], prompts: ['*']").await;
            ask_once(&fixture.mock, request.method, json!({ "contents": [], "messages": [] }));
            for client in fixture.clients().await {
                let dialogue = client.answering("accept", request.method, request.params.clone()).await;
                dialogue.answer.is("ok");
                assert_eq!(dialogue.questions.len(), 1);
                fixture.expect(&client, request.clone(), refusal).await;
            }
        }
    }
}

#[tokio::test]
async fn a_completion_counts_against_the_rate_limits_of_what_it_completes() {
    let limits = "rate_limits:
  - { id: prompt, prompts: [greet], calls: 1, per: 100h }
  - { id: docs, resources: ['x://docs/*'], calls: 1, per: 100h }";
    for store in STORES {
        let fixture = Fixture::start(store, limits).await;
        for client in fixture.clients().await {
            for (completion, completed) in [
                (complete_prompt("greet"), prompt("greet", json!({}))),
                (complete_template("x://docs/{page}"), read("x://docs/a")),
            ] {
                fixture.expect(&client, completion.clone(), "ok").await;
                fixture.expect(&client, completion, "RATE_LIMITED").await;
                fixture.expect(&client, completed, "RATE_LIMITED").await;
            }
            fixture.expect(&client, complete_prompt("other"), "ok").await;
            fixture.expect(&client, complete_template("x://other/{page}"), "ok").await;
        }
    }
}

#[tokio::test]
async fn a_subscription_counts_against_rate_limits() {
    let fixture = Fixture::limited(Store::Embedded, "rate_limits: [{ calls: 1", "resources: ['x://docs/*']").await;
    let session = fixture.gateway.alice().initialize().await;
    fixture.expect(&session, subscribe("x://docs/a"), "ok").await;
    fixture.expect(&session, subscribe("x://docs/b"), "RATE_LIMITED").await;
    fixture.expect(&session, read("x://docs/a"), "RATE_LIMITED").await;
}

#[tokio::test]
async fn completions_and_subscriptions_are_not_charged_to_budgets() {
    let fixture = Fixture::limited(Store::Embedded, "budgets: [{ max: 1", "resources: ['*'], prompts: ['*']").await;
    for client in fixture.clients().await {
        for outcome in ["ok", "BUDGET_EXCEEDED"] {
            fixture.expect(&client, complete_prompt("greet"), "ok").await;
            fixture.expect(&client, complete_template("x://docs/{page}"), "ok").await;
            if client.revision == HANDSHAKE {
                fixture.expect(&client, subscribe("x://docs/a"), "ok").await;
            }
            fixture.expect(&client, read("x://docs/a"), outcome).await;
        }
    }
}

#[tokio::test]
async fn a_limit_with_a_condition_on_arguments_applies_unless_the_condition_is_false() {
    for store in STORES {
        for (limit, refusal) in LIMITS {
            let scope = "tools: [plain], prompts: [greet], when: 'args.size == \"large\"'";
            let fixture = Fixture::limited(store, limit, scope).await;
            for client in fixture.clients().await {
                fixture.expect(&client, tool("plain", json!({ "size": "small" })), "ok").await;
                fixture.expect(&client, tool("plain", json!({ "size": "large" })), "ok").await;
                for (arguments, outcome) in
                    [(json!({ "size": "large" }), refusal), (json!({ "size": "small" }), "ok"), (json!({}), refusal)]
                {
                    fixture.expect(&client, tool("plain", arguments.clone()), outcome).await;
                    fixture.expect(&client, prompt("greet", arguments), outcome).await;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_limit_with_a_condition_on_the_caller_applies_unless_the_condition_is_false() {
    for (limit, refusal) in LIMITS {
        let scope = "tools: [plain], resources: ['*'], when: 'caller.claims.tenant == \"acme\"'";
        let fixture = Fixture::limited(Store::Embedded, limit, scope).await;
        // Rita has no tenant, so the condition cannot be evaluated for her.
        for (caller, outcome) in [("alice", refusal), ("bob", "ok"), ("rita", refusal)] {
            let client = fixture.gateway.client(caller);
            fixture.expect(&client, tool("plain", json!({})), "ok").await;
            fixture.expect(&client, tool("plain", json!({})), outcome).await;
            fixture.expect(&client, read("x://docs/a"), outcome).await;
        }
    }
}

#[tokio::test]
async fn an_argument_that_only_looks_like_the_one_in_a_limits_condition_is_refused() {
    for (limit, _) in LIMITS {
        let scope = "prompts: [greet], when: 'has(args.size) && args.size == \"large\"'";
        let fixture = Fixture::limited(Store::Embedded, limit, scope).await;
        let request = prompt("greet", json!({ "Size": "large" }));
        fixture.gateway.alice().request(request.method, request.params).await.is("-32602");
        assert!(fixture.mock.seen("prompts/get").is_empty());
    }
}

async fn confirming(with: &str) -> Fixture {
    let targets =
        "resources: ['file:///data/report.txt', 'x://docs/*'], prompts: ['*'], except: ['x://docs/free', hello]";
    Fixture::start(Store::Embedded, &format!("  - {{ id: sure, confirm: {{ {targets}, with: {with} }} }}")).await
}

#[tokio::test]
async fn the_person_is_asked_to_confirm_a_resource_or_prompt_even_with_flag() {
    for with in ["user", "flag"] {
        let fixture = confirming(with).await;
        for client in fixture.clients().await {
            for (request, name) in [(read("x://docs/a"), "x://docs/a"), (prompt("greet", json!({})), "greet")] {
                let Request { method, params } = request;
                let before = fixture.mock.seen(method).len();
                let declined = client.answering("decline", method, params.clone()).await;
                assert_eq!(declined.answer.is("CONFIRMATION_DECLINED").body["error"]["code"], -31000);
                assert_has(&declined.questions[0]["params"]["message"], name);
                assert_eq!(fixture.mock.seen(method).len(), before);

                let accepted = client.answering("accept", method, params).await;
                accepted.answer.is("ok");
                assert_eq!(accepted.questions.len(), 1);
                let sent = fixture.mock.seen(method).split_off(before);
                assert_eq!(sent.len(), 1);
                assert_eq!(["inputResponses", "requestState"].map(|key| sent[0].params().get(key)), [None, None]);
                fixture.gateway.audited(json!({ "name": name, "outcome": "ok", "confirmed": true })).await;
            }
            for unconfirmed in [read("x://docs/free"), prompt("hello", json!({})), tool("read", json!({}))] {
                fixture.expect(&client, unconfirmed, "ok").await;
            }
        }
    }
}

#[tokio::test]
async fn a_client_that_cannot_ask_gets_no_resource_or_prompt_that_needs_confirming() {
    for with in ["user", "flag"] {
        let fixture = confirming(with).await;
        for client in fixture.gateway.both().await {
            let flagged = prompt("greet", json!({ "confirm": true }));
            for request in SPELLINGS.map(read).into_iter().chain([read("x://docs/a"), flagged]) {
                fixture.expect(&client, request, "CONFIRMATION_REQUIRED").await;
            }
        }
    }
}

#[tokio::test]
async fn a_sealed_yes_is_good_for_that_resource_once() {
    let fixture = confirming("user").await;
    let alice = fixture.gateway.alice().interactive();
    let Request { method, params } = read("x://docs/a");
    let yes = next_round(&params, &alice.request(method, params.clone()).await, "accept");
    let mut for_another = yes.clone();
    for_another["uri"] = "x://docs/b".into();
    alice.request(method, for_another).await.is("-32602");
    for outcome in ["ok", "input_required"] {
        alice.request(method, yes.clone()).await.is(outcome);
    }
    assert_eq!(fixture.mock.seen(method).len(), 1);
}

#[tokio::test]
async fn no_spelling_of_a_uri_escapes_a_condition_or_gets_a_counter_of_its_own() {
    let scope = "resources: ['file:///data/*']";
    let is_report = "when: tool.endsWith('report.txt')";
    for (more, first, refusal) in [
        (format!("  - {{ id: no, deny: {{ {scope} }}, {is_report} }}"), "FORBIDDEN", "FORBIDDEN"),
        (
            format!("  - {{ id: no, deny: {{ {scope} }}, when: tool == 'file:///data/report.txt' }}"),
            "FORBIDDEN",
            "FORBIDDEN",
        ),
        (
            format!("  - {{ id: ask, confirm: {{ {scope}, with: user }}, {is_report} }}"),
            "CONFIRMATION_REQUIRED",
            "CONFIRMATION_REQUIRED",
        ),
        (format!("budgets: [{{ id: few, {scope}, {is_report}, max: 1, per: 1h }}]"), "ok", "BUDGET_EXCEEDED"),
        (format!("rate_limits: [{{ id: each, {scope}, by: tool, calls: 1, per: 1h }}]"), "ok", "RATE_LIMITED"),
    ] {
        let Fixture { mock, gateway } = Fixture::start(Store::Embedded, &more).await;
        let read = async |uri: &str| gateway.alice().request("resources/read", json!({ "uri": uri })).await.outcome();
        assert_eq!(read("file:///data/report.txt").await, first, "{more}");
        for uri in SPELLINGS {
            assert_eq!(read(uri).await, refusal, "{uri} under {more}");
        }
        assert_eq!(read("file:///data/other%20file.md?page=2").await, "ok", "{more}");
        assert_eq!(mock.seen("resources/read").len(), if first == "ok" { 2 } else { 1 });
    }
}

#[tokio::test]
async fn a_condition_grants_a_uri_only_if_it_holds_for_every_spelling() {
    let mock = Mock::start().await;
    mock.answers("resources/read", json!({ "contents": [] }));
    let policy = r#"rules:
  - { id: markdown, allow: { resources: ["file:///*"] }, to: anyone, when: tool.endsWith(".md") }
  - { id: exact, allow: { resources: ["db://*"] }, to: anyone, when: 'tool in ["db://Orders/a%20b", "db://t?id=1"]' }"#;
    let gateway = Setup::new(&mock).policy(policy).start().await;
    for (uri, outcome) in [
        ("file:///a%20b.md", "ok"),
        ("file:///secret.txt#.md", "FORBIDDEN"),
        ("file:///secret.txt?.md", "FORBIDDEN"),
        ("db://Orders/a%20b", "ok"),
        ("db://t?id=1", "ok"),
    ] {
        assert_eq!(gateway.alice().request("resources/read", json!({ "uri": uri })).await.outcome(), outcome, "{uri}");
    }
    assert_eq!(mock.seen("resources/read").len(), 3);
}
