//! Servers that depart from the specification. What works between one and an official client works through the gateway.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use serde::Deserialize;

use crate::support::mock::body;
use crate::support::*;

/// `json` and `events` are Streamable HTTP with either kind of body, and `sse` is HTTP+SSE.
const TRANSPORTS: [&str; 4] = ["stdio", "json", "events", "sse"];
const ANSWER: &str = r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"ok"}]}}"#;

/// The quirks of `tests/tools/quirks.js`.
#[derive(Deserialize)]
struct Catalogue {
    servers: Vec<Server>,
    /// For each quirk, the words with which the docs say that the gateway does not carry it.
    limits: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
struct Server {
    name: String,
    transport: String,
    /// Each is named after its quirk.
    tools: Vec<String>,
}

/// The servers of `quirky-server.js`.
struct QuirkyServers {
    port: u16,
    _process: tokio::process::Child,
}

/// What one client got from one quirk, on one transport.
#[derive(Debug)]
struct Comparison<'a> {
    quirk: &'a str,
    place: String,
    directly: String,
    through_gateway: String,
}

impl Server {
    fn upstream_name(&self) -> String {
        format!("{}-{}", self.transport, self.name)
    }
}

impl QuirkyServers {
    async fn start() -> Self {
        let port = free_port();
        Self { port, _process: serve(&node("quirky-server.js"), port, &["http"]).await }
    }

    /// The `command` or the `url` of a server.
    fn address(&self, transport: &str, name: &str) -> Value {
        if transport == "stdio" {
            json!({ "command": ([node("quirky-server.js"), vec!["stdio".into(), name.into()]].concat()) })
        } else {
            json!({ "url": format!("http://127.0.0.1:{}/{transport}/{name}", self.port) })
        }
    }

    /// Settings under which one bad answer does not affect the next, and a timeout cannot pass for a prompt failure.
    fn upstream(&self, transport: &str, name: &str) -> Value {
        let mut upstream = self.address(transport, name);
        merge(&mut upstream, json!({ "timeout": "5m", "breaker": { "failures": 1000 } }));
        upstream
    }

    /// A setup whose upstream has the tool that [`verbatim`] calls.
    fn setup(&self, transport: &str) -> Setup {
        Setup::of(self.upstream(transport, "shared")).tool("verbatim: { effect: read }")
    }
}

impl Comparison<'_> {
    /// Every tool of the catalogue answers with such a text or with this error.
    fn works_directly(&self) -> bool {
        self.directly.starts_with("ok") || self.directly == "error 1234"
    }

    fn is_broken_by_gateway(&self) -> bool {
        self.works_directly() && self.through_gateway != self.directly
    }
}

/// Has the server write `messages`, with the request's id in place of `ID`, and each character as one byte.
async fn verbatim(client: &Client, messages: &[&str]) -> Answer {
    client.call("verbatim", json!({ "messages": messages })).await
}

/// Runs one client against every server, directly and through the gateway.
async fn compare<'a>(
    client: &str,
    command: Vec<String>,
    catalogue: &'a Catalogue,
    servers: &QuirkyServers,
    gateway: &Gateway,
) -> Vec<Comparison<'a>> {
    let sessions = catalogue.servers.iter().flat_map(|server| {
        let mut direct = servers.address(&server.transport, &server.name);
        merge(&mut direct, json!({ "direct": true, "transport": server.transport, "tools": server.tools }));
        let url = format!("{}/mcp/{}", gateway.base, server.upstream_name());
        [direct, json!({ "direct": false, "url": url, "token": "alice", "tools": server.tools })]
    });
    let printed = run(&command, &[&Value::from_iter(sessions).to_string()]).await;
    let outcomes: Vec<Value> = serde_json::from_str(&printed).unwrap();
    let mut comparisons = Vec::new();
    for (server, pair) in catalogue.servers.iter().zip(outcomes.chunks(2)) {
        for quirk in &server.tools {
            let outcome = |session: &Value| session[quirk].as_str().unwrap_or("no answer").to_owned();
            let place = format!("{client} over {}", server.transport);
            comparisons.push(Comparison {
                quirk,
                place,
                directly: outcome(&pair[0]),
                through_gateway: outcome(&pair[1]),
            });
        }
    }
    comparisons
}

#[tokio::test]
async fn what_works_directly_works_through_the_gateway_or_is_a_documented_limit() {
    let catalogue: Catalogue = serde_json::from_str(&run(&node("quirky-server.js"), &["catalogue"]).await).unwrap();
    let servers = QuirkyServers::start().await;
    let mut upstreams = json!({ "up": null });
    for server in &catalogue.servers {
        upstreams[server.upstream_name()] = servers.upstream(&server.transport, &server.name);
        upstreams[server.upstream_name()]["timeout"] = "30s".into();
    }
    let limits = json!({ "calls_per_caller": 2048 });
    let setup = Setup::of(json!({})).config(json!({ "upstreams": upstreams, "limits": limits }));
    let gateway = setup.tool("'*': { effect: read }").start().await;

    let typescript = |major: &str| [node("quirks-client.js"), vec![major.to_owned()]].concat();
    let clients = [
        ("TypeScript 1", typescript("1")),
        ("TypeScript 2", typescript("2")),
        ("Python 1", python("langchain", "quirks_client.py")),
        ("Python 2", python("python", "quirks_client.py")),
    ];
    let runs = clients.map(|(client, command)| compare(client, command, &catalogue, &servers, &gateway));
    let comparisons = Vec::from_iter(join_all(runs).await.into_iter().flatten());

    let docs = source("docs/reference/compatibility.md");
    let mut problems = Vec::new();
    for (quirk, limit) in &catalogue.limits {
        let tried = Vec::from_iter(comparisons.iter().filter(|it| it.quirk == quirk));
        let broken = Vec::from_iter(tried.iter().filter(|it| it.is_broken_by_gateway()));
        if !tried.iter().any(|it| it.works_directly()) {
            problems.push(format!("{quirk} works with no client, so it tests nothing: {tried:?}"));
        }
        match limit {
            Some(limit) if !docs.contains(limit) => problems.push(format!("{quirk}: the docs do not say {limit:?}")),
            Some(_) if broken.is_empty() => problems.push(format!("{quirk} is not a limit")),
            Some(_) => {}
            None => {
                problems.extend(broken.iter().map(|it| {
                    format!("{quirk}, {}: {:?} directly, but {:?}", it.place, it.directly, it.through_gateway)
                }))
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[tokio::test]
async fn a_write_whose_answer_follows_a_heartbeat_is_done_and_stored() {
    let servers = QuirkyServers::start().await;
    for transport in ["stdio", "events", "sse"] {
        let gateway = servers.setup(transport).tool("verbatim: { effect: write }").start().await;
        let alice = gateway.alice().initialize().await;
        let answer = ANSWER.replace("ID", "\"ID\"");
        let arguments = json!({ "messages": ["ping", "{}", answer], "idempotencyKey": "k" });
        assert_eq!(alice.call("verbatim", arguments.clone()).await.is("ok").said(), "ok");
        assert_eq!(alice.call("verbatim", arguments).await.is("replayed").said(), "ok");
    }
}

#[tokio::test]
async fn a_log_entry_in_a_stream_is_not_stored_as_a_writes_answer() {
    let servers = QuirkyServers::start().await;
    let entries =
        [r#"{"level":"warn","error":{"code":5,"message":"miss"}}"#, r#"{"level":"info","id":ID,"result":{}}"#];
    for transport in ["stdio", "events", "sse"] {
        let gateway = servers.setup(transport).tool("verbatim: { effect: write }").start().await;
        let alice = gateway.alice().initialize().await;
        for (index, entry) in entries.into_iter().enumerate() {
            let arguments = json!({ "messages": [entry, ANSWER], "idempotencyKey": index.to_string() });
            assert_eq!(alice.call("verbatim", arguments.clone()).await.is("ok").said(), "ok", "{transport}");
            assert_eq!(alice.call("verbatim", arguments).await.is("replayed").said(), "ok", "{transport}");
        }
    }
}

#[tokio::test]
async fn an_error_status_with_a_frameworks_json_body_is_the_answer() {
    let mock = Mock::start().await;
    mock.on("tools/call", |_| {
        let mut response = body("application/json", r#"{"path":"/mcp","error":{"code":5,"message":"no"}}"#);
        *response.status_mut() = http::StatusCode::UNPROCESSABLE_ENTITY;
        response
    });
    Setup::new(&mock).start().await.alice().call("read", json!({})).await.is("5");
}

#[tokio::test]
async fn the_log_says_that_an_answer_came_under_another_id() {
    let servers = QuirkyServers::start().await;
    for (transport, outcome) in [("json", "UPSTREAM_ERROR"), ("events", "UPSTREAM_UNAVAILABLE")] {
        let gateway = servers.setup(transport).start().await;
        verbatim(&gateway.alice(), &[&ANSWER.replace("ID", "0")]).await.is(outcome);
        gateway.logs("under another id").await;
    }
}

#[tokio::test]
async fn an_unusable_answer_fails_only_its_own_call_and_does_not_wait_for_the_timeout() {
    let servers = QuirkyServers::start().await;
    for transport in TRANSPORTS {
        let gateway = servers.setup(transport).start().await;
        let alice = gateway.alice().initialize().await;
        for answer in [
            r#"{"jsonrpc":"2.0","id":ID}"#,
            r#"{"jsonrpc":"2.0","id":ID,"result":null}"#,
            r#"{"jsonrpc":"2.0","id":"ID","result":"done"}"#,
            r#"{"jsonrpc":"2.0","id":ID,"error":"it broke"}"#,
            r#"{"jsonrpc":"2.0","id":ID,"result":{},"error":{"code":1,"message":"no"}}"#,
            r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"cu"#,
            r#"{"result":{"content":undefined},"jsonrpc":"2.0","id":ID}"#,
            r#"[{"jsonrpc":"2.0","id":ID,"result":[]}]"#,
        ] {
            assert_eq!(verbatim(&alice, &[answer]).await.outcome(), "UPSTREAM_ERROR", "{transport}: {answer}");
        }
        verbatim(&alice, &[ANSWER]).await.is("ok");
    }
}

#[tokio::test]
async fn each_message_of_a_batch_is_delivered() {
    let servers = QuirkyServers::start().await;
    let progress =
        r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"ID","progress":1}}"#;
    let batch = format!(r#"[{progress}, {{"jsonrpc":"2.0","id":"stray","result":{{}}}}, {ANSWER}]"#);
    let params =
        json!({ "name": "verbatim", "arguments": { "messages": [batch] }, "_meta": { "progressToken": "mine" } });
    for transport in TRANSPORTS {
        let gateway = servers.setup(transport).start().await;
        let alice = gateway.alice().speaking("2025-03-26").initialize().await;
        let answer = alice.request("tools/call", params.clone()).await;
        assert_eq!(answer.is("ok").said(), "ok");
        assert_eq!(answer.events.len(), 1, "{transport}: {answer:?}");
        assert_eq!(answer.events[0]["params"]["progressToken"], "mine");
    }
}

#[tokio::test]
async fn a_repaired_answer_is_valid_json_that_is_redacted_and_filtered() {
    let servers = QuirkyServers::start().await;
    let policy = r#"
rules:
  - { id: all, allow: { tools: ["*"], resources: ["*"] }, to: anyone }
  - { id: private, deny: { resources: ["doc://private*"] }, to: anyone }
tools: { verbatim: { effect: read } }
"#;
    let embedded = |uri: &str| format!(r#"{{"type":"resource","resource":{{{uri},"text":"classified"}}}}"#);
    let answer_with =
        |block: &str| format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{{"n":NaN,"content":[],"content":[{block}]}}}}"#);
    for transport in ["stdio", "json"] {
        let setup = with_secret(servers.setup(transport), transport, "top-secret").policy(policy);
        let gateway = setup.start().await;
        let alice = gateway.alice();

        let answer = verbatim(&alice, &[&answer_with(r#"{"type":"text","text":"étop-\u0073ecreté"}"#)]).await;
        assert_eq!(answer.is("ok").said(), "\u{fffd}[REDACTED]\u{fffd}");
        assert_eq!(answer.result().get("n"), Some(&Value::Null));
        assert_eq!(answer.text.matches("\"content\"").count(), 1);

        let answer = verbatim(&alice, &[&answer_with(&embedded(r#""uri":"doc://private""#))]).await;
        assert_has(answer.is("ok").said(), "left out");
        for uri in [r#""uri":"doc://private","uri":"doc://public""#, r#""uri":"doc://privéate""#] {
            let answer = verbatim(&alice, &[&answer_with(&embedded(uri))]).await;
            assert!(!answer.is("UPSTREAM_ERROR").text.contains("classified"));
        }
    }
}

/// The catalogue cannot have this quirk, because version 1 of the Python client waits for ever after such a result.
#[tokio::test]
async fn half_a_surrogate_pair_in_a_result_is_forwarded_as_it_is() {
    let servers = QuirkyServers::start().await;
    let gateway = servers.setup("stdio").start().await;
    assert_has(verbatim(&gateway.alice(), &[&ANSWER.replace("ok", r"cut \ud83d")]).await.text, r"cut \ud83d");
}

#[tokio::test]
async fn an_answer_in_another_character_set_is_refused_if_it_could_hide_a_secret() {
    let servers = QuirkyServers::start().await;
    let gateway = with_secret(servers.setup("stdio"), "stdio", "mot-de-passé").start().await;
    let answer = verbatim(&gateway.alice(), &[&ANSWER.replace("ok", "mot-de-passé")]).await;
    assert!(!answer.is("UPSTREAM_ERROR").text.contains("mot-de") && !gateway.log().contains("mot-de"));
}

/// Gives the upstream a secret.
fn with_secret(setup: Setup, transport: &str, secret: &str) -> Setup {
    let place = if transport == "stdio" { "env" } else { "headers" };
    let setup = setup.config(json!({ "secrets": { "key": { "env": "KEY" } } })).env("KEY", secret);
    setup.upstream(json!({ place: { "KEY": "${secrets.key}" } }))
}

#[tokio::test]
async fn a_malformed_refusal_never_frees_a_writes_key() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).upstream(json!({ "breaker": { "failures": 100 } })).start().await;
    let [stateless, handshake] = gateway.both().await;
    let cases = [
        (&stateless, 400, r#""id":ID,"error":{"code":"-32020","message":"no"}"#),
        (&stateless, 400, r#""id":ID,"error":{"code":1,"code":-32022,"message":"no"}"#),
        (&stateless, 400, r#""id":ID,"method":"tools/call","error":{"code":-32020,"message":"no"}"#),
        (&stateless, 200, r#""id":ID,"result":{"resultType":"complete","resultType":"input_required"}"#),
        (&stateless, 429, r#""id":"ID.0","result":{}"#),
        (&handshake, 200, r#""id":ID,"error":{"code":-32042.0,"message":"no"}"#),
        (&handshake, 404, r#""id":ID,"result":"done""#),
    ];
    for (index, (client, status, members)) in cases.into_iter().enumerate() {
        mock.on("tools/call", move |seen| {
            let members = members.replace("ID", &seen.body["id"].to_string());
            let mut response = body("application/json", format!(r#"{{"jsonrpc":"2.0",{members}}}"#));
            *response.status_mut() = http::StatusCode::from_u16(status).unwrap();
            response
        });
        for _ in 0..2 {
            assert_eq!(client.write(&index.to_string(), json!({})).await.outcome(), "OUTCOME_UNKNOWN", "{members}");
        }
        assert_eq!(mock.calls(), index + 1, "{members}");
    }
}

#[tokio::test]
async fn request_ids_are_distinct_and_fit_in_31_bits() {
    let mock = Mock::start().await;
    let mut listens = mock::streams(&mock, "subscriptions/listen");
    let gateway = Setup::new(&mock).start().await;
    for client in gateway.both().await {
        client.call("read", json!({})).await.is("ok");
    }
    let alice = gateway.alice();
    let _listen = tokio::spawn(async move { alice.listen(&["doc://1"]).await.end().await });
    tokio::time::timeout(PATIENCE, listens.recv()).await.unwrap();
    let ids =
        Vec::from_iter(mock.seen("").iter().filter_map(|seen| seen.body.get("id").map(|id| id.as_i64().unwrap())));
    assert!(ids.len() >= 6 && ids.iter().all(|id| (1..=i32::MAX.into()).contains(id)), "{ids:?}");
    assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len());
}
