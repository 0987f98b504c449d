//! `init`, `pin` and `check` with servers as they really are.

use crate::support::*;

/// A folder without a config or a policy, in an environment without a proxy.
fn empty() -> Setup {
    let setup = Setup::of(json!({}));
    std::fs::remove_file(setup.path("toolgate.yaml")).unwrap();
    std::fs::remove_dir_all(setup.path("policies")).unwrap();
    ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
        .into_iter()
        .fold(setup, |setup, name| setup.env(name, ""))
}

fn older_server() -> String {
    node("older-server.js").join(" ")
}

fn read_tool(name: &str, properties: Value) -> Value {
    let schema = json!({ "type": "object", "properties": properties });
    json!({ "name": name, "inputSchema": schema, "annotations": { "readOnlyHint": true } })
}

async fn server_of(tools: Value) -> Mock {
    let mock = Mock::start().await;
    mock.lists(tools);
    mock
}

async fn succeeds(setup: &Setup, command: &str) -> Ran {
    let ran = setup.cli(command).await;
    assert_eq!(ran.status, 0, "{command}\n{}{}", ran.out, ran.err);
    ran
}

async fn fails(setup: &Setup, command: &str) -> Ran {
    let ran = setup.cli(command).await;
    assert_eq!(ran.status, 1, "{command}\n{}{}", ran.out, ran.err);
    ran
}

/// Starts a gateway on what `init` wrote, and opens a session with the key that it `made`.
async fn connect(setup: &Setup, made: &Ran) -> (Gateway, Client) {
    let config = setup.read("toolgate.yaml").replace("127.0.0.1:8080", "127.0.0.1:0\nadmin: { listen: '127.0.0.1:0' }");
    setup.write("toolgate.yaml", &config);
    let gateway = setup.start().await;
    let session = gateway.client(made.json()["key"].as_str().unwrap()).initialize().await;
    (gateway, session)
}

#[tokio::test]
async fn only_credentials_become_secrets() {
    let variables = [
        ("PGUSER", "postgres", "postgres"),
        ("JIRA_URL", "https://jira.example.com", "https://jira.example.com"),
        ("JIRA_TOKEN", "first-value", "[REDACTED]"),
        ("DATABASE_URL", "postgres://app:second-value@localhost/app", "[REDACTED]"),
        ("LICENCE", "third-value", "[REDACTED]"),
    ];
    let setup = variables.into_iter().fold(empty(), |setup, (name, value, _)| setup.env(name, value));
    let flags = "--env PGUSER --env JIRA_URL --env JIRA_TOKEN --env DATABASE_URL --secret-env LICENCE";
    let made = succeeds(&setup, &format!("init up --json {flags} -- {}", older_server())).await;
    assert_eq!(made.json()["secrets"], json!(["JIRA_TOKEN", "DATABASE_URL", "LICENCE"]));
    assert_has(&made.json()["notes"], "plain settings: PGUSER, JIRA_URL");
    assert!(!setup.read("toolgate.yaml").contains("-value"));

    let (_gateway, session) = connect(&setup, &made).await;
    let said: Value = serde_json::from_str(session.call("postgres_query", json!({})).await.is("ok").said()).unwrap();
    for (name, _, shown) in variables {
        assert_eq!(said["env"][name], shown);
    }
}

#[tokio::test]
async fn a_secret_in_a_tools_name_stops_init() {
    let setup = empty().env("PGUSER", "postgres").env("PGPASSWORD", "postgres");
    let ran = fails(&setup, &format!("init up --env PGUSER --env PGPASSWORD -- {}", older_server())).await;
    assert_has(&ran.err, "`[REDACTED]_query` holds the value of a secret (one of: PGPASSWORD)");
    assert!(!setup.path("toolgate.yaml").exists() && !setup.path("policies").exists());

    let upstream = json!({ "command": node("older-server.js"), "env": { "PGUSER": "${secrets.user}" } });
    let setup = Setup::of(upstream).config(json!({ "secrets": { "user": { "env": "PGUSER" } } }));
    let ran = succeeds(&setup.env("PGUSER", "postgres"), "pin").await;
    assert_has(ran.out, "the name of `[REDACTED]_query` holds the value of a secret");
}

#[tokio::test]
async fn a_secret_in_an_arguments_name_stops_init() {
    let mock = server_of(json!([read_tool("query", json!({ "postgres_db": {} }))])).await;
    let setup = empty().env("PGPASSWORD", "postgres");
    let ran = fails(&setup, &format!("init up --url {} --token-env PGPASSWORD", mock.url)).await;
    assert_has(&ran.err, "the argument `[REDACTED]_db` of `query` holds the value of a secret");
    assert!(!setup.path("toolgate.yaml").exists() && !setup.path("policies").exists());
}

#[tokio::test]
async fn variables_work_in_a_urls_query_and_a_literal_credential_is_noted() {
    let mock = server_of(json!([read_tool("read", json!({})), read_tool("d*", json!({}))])).await;
    let setup = empty().env("ACME", "first&value").env("ZONE", "west");
    let init = |url: String| format!("init up --json --url {url}");
    assert_has(fails(&setup, &init(mock.url.replace("//", "//me:word@"))).await.err, "Authorization: Basic");
    let in_path = init(mock.url.clone() + "/${env.ACME} --secret-env ACME");
    assert_has(fails(&setup, &in_path).await.err, "only as the value of a query parameter");
    assert!(mock.seen("").is_empty());

    let made = succeeds(&setup, &init(mock.url.clone() + "?api_key=${env.ACME}&token=abc&zone=eu%2F${env.ZONE}")).await;
    assert_eq!(made.json()["secrets"], json!(["ACME"]));
    assert_has(&made.json()["notes"], "the query parameter `token` looks like a credential");
    assert_has(&made.json()["notes"], "the policy leaves out the tool `d*`");
    assert!(!setup.read("toolgate.yaml").contains("first"));
    let (_gateway, session) = connect(&setup, &made).await;
    session.call("read", json!({})).await.is("ok");
    assert_eq!(mock.last_call().uri, "/mcp?token=abc&api_key=first%26value&zone=eu%2Fwest");
}

#[tokio::test]
async fn variables_work_in_a_command_and_a_literal_credential_is_noted() {
    let setup = empty().env("ACME", "first-value").env("ZONE", "west");
    let assignments = "DB=sql://app:${env.ACME}@${env.ZONE} SHELLS=${HOME} ESCAPED=$${env.ZONE} API_TOKEN=abc";
    let made =
        succeeds(&setup, &format!("init up --json -- env {assignments} PGUSER=postgres {}", older_server())).await;
    assert_eq!(made.json()["secrets"], json!(["ACME"]));
    assert_has(&made.json()["notes"], "argument 4 of the command looks like a credential");
    let (_gateway, session) = connect(&setup, &made).await;
    let said: Value = serde_json::from_str(session.call("postgres_query", json!({})).await.is("ok").said()).unwrap();
    let seen = ["DB", "SHELLS", "ESCAPED"].map(|name| &said["env"][name]);
    assert_eq!(seen, ["sql://app:[REDACTED]@west", "${HOME}", "${env.ZONE}"]);
}

#[tokio::test]
async fn an_older_server_is_read_quietly_and_is_probed_only_once() {
    let setup = empty();
    let ran = succeeds(&setup, &format!("init 1st -- {}", older_server())).await;
    assert_has(&ran.err, "The older server has started.");
    assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    assert_has(setup.read("toolgate.yaml"), "revision: \"2025-06-18\"");
    for command in ["check --strict", "test", "pin --check"] {
        succeeds(&setup, command).await;
    }
    let input = setup.read("input");
    assert!(input.matches("server/discover").count() == 1 && !input.contains("\"form\""), "{input}");
}

#[tokio::test]
async fn the_gateway_does_not_probe_a_server_whose_revision_init_wrote() {
    let setup = empty();
    let made = succeeds(&setup, &format!("init up --json -- {}", older_server())).await;
    let (gateway, session) = connect(&setup, &made).await;
    let stateless = gateway.client(made.json()["key"].as_str().unwrap());
    stateless.request("server/discover", json!({})).await.with_status(400);
    stateless.call("run_query", json!({})).await.is("ok");
    session.call("run_query", json!({})).await.is("ok");
    assert_eq!(setup.read("input").matches("server/discover").count(), 1);
}

#[tokio::test]
async fn a_passing_failure_of_the_probe_fixes_no_revision() {
    let (mock, setup) = (Mock::start().await, empty());
    mock.on("server/discover", |_| mock::status(503));
    let ran = succeeds(&setup, &format!("init up --url {}", mock.url)).await;
    assert_has(ran.err, "if it never can, give the upstream `revision: 2025-11-25`");
    assert!(!setup.read("toolgate.yaml").contains("revision"));
}

#[tokio::test]
async fn a_tool_that_is_listed_only_for_a_mode_of_elicitation_is_pinned() {
    let (mock, setup) = (Mock::start().await, empty());
    mock.on("tools/list", |seen| {
        let offered = &seen.params()["_meta"]["io.modelcontextprotocol/clientCapabilities"]["elicitation"];
        let modes = offered.as_object().into_iter().flat_map(|modes| modes.keys());
        seen.result(json!({ "tools": Vec::from_iter(modes.map(|mode| read_tool(mode, json!({})))) }))
    });
    let pinned =
        || each(&serde_json::from_str::<Value>(&setup.read("policies/up.lock.json")).unwrap()["tools"], "name");
    succeeds(&setup, &format!("init up --url {}", mock.url)).await;
    assert_eq!(pinned(), ["form", "url"]);
    succeeds(&setup, "pin --check").await;
}

#[tokio::test]
async fn a_current_server_that_refuses_modes_of_elicitation_is_read() {
    let setup = empty();
    let ran = succeeds(&setup, &format!("init up -- {} {HANDSHAKE}", older_server())).await;
    assert_has(ran.err, "a client that names its modes of elicitation");
    assert_has(setup.read("policies/up.yaml"), "- run_query\n");
    succeeds(&setup, "pin --check").await;
}

#[tokio::test]
async fn a_server_that_speaks_both_generations_is_read_in_both() {
    let mock = Mock::start().await;
    mock.on("tools/list", |seen| {
        let name = if seen.params()["_meta"].is_object() { "stateless" } else { "handshake" };
        seen.result(json!({ "tools": [read_tool(name, json!({}))] }))
    });
    let setup = Setup::new(&mock).upstream(json!({ "revision": STATELESS }));
    let report = succeeds(&setup, "pin --json").await.json();
    assert_eq!(each(&report[0]["changes"], "tool"), ["handshake", "stateless"]);
}

#[tokio::test]
async fn a_command_runs_in_its_cwd_which_must_exist() {
    let (setup, init) = (empty(), format!("init up --json --cwd server -- {}", older_server()));
    assert_has(fails(&setup, &init).await.err, "the folder server does not exist");
    setup.write("server/.keep", "");
    let (_gateway, session) = connect(&setup, &succeeds(&setup, &init).await).await;
    let said: Value = serde_json::from_str(session.call("run_query", json!({})).await.is("ok").said()).unwrap();
    assert_eq!(said["folder"], json!(setup.path("server").canonicalize().unwrap()));
}

#[tokio::test]
async fn headers_are_sent_and_written_and_their_credentials_are_secrets() {
    let mock = server_of(json!([read_tool("read", json!({}))])).await;
    let setup = empty().env("ACME", "first-value").env("ZONE", "europe-west");
    let init = format!("init up --json --url {}", mock.url);
    assert_has(fails(&setup, &format!("{init} --secret-env ACME")).await.err, "no header uses ACME");
    assert_has(fails(&setup, &format!("{init} --header Accept:x")).await.err, "is set by the gateway");
    assert_has(fails(&setup, &format!("{init} --token-env ACME --header authorization:x")).await.err, "given twice");

    let headers = "--header X-Api-Key:${env.ACME} --header X-Zone:${env.ZONE} --header X-Token:a:b";
    let made = succeeds(&setup, &format!("{init} {headers}")).await;
    assert_eq!(made.json()["secrets"], json!(["ACME"]));
    assert_has(&made.json()["notes"], "`X-Token` looks like a credential");
    let (_gateway, session) = connect(&setup, &made).await;
    session.call("read", json!({})).await.is("ok");
    for seen in [mock.awaits("initialize", 1).await, mock.last_call()] {
        let sent = ["x-api-key", "x-zone", "x-token"].map(|name| seen.header(name).unwrap());
        assert_eq!(sent, ["first-value", "europe-west", "a:b"]);
    }
}

#[tokio::test]
async fn a_configured_upstream_is_given_a_starter_policy() {
    let (mock, setup) = (server_of(json!([read_tool("read", json!({}))])).await, empty());
    let upstream = format!("{{ url: '{}', headers: {{ X-Tenant: '${{caller.claims.tenant}}' }} }}", mock.url);
    let auth = format!("auth:\n  api_keys:\n    - {{ subject: me, sha256: '{}' }}", "0".repeat(64));
    setup
        .write("toolgate.yaml", &format!("version: 1\nlisten: 127.0.0.1:8080\n{auth}\nupstreams:\n  up: {upstream}\n"));
    assert_has(fails(&setup, "init upp").await.err, "did you mean `up`");
    assert_has(fails(&setup, &format!("init up --url {}/other", mock.url)).await.err, "run `toolgate init up`");
    assert_has(fails(&setup, "init up").await.err, "--claim NAME=VALUE");

    let made = succeeds(&setup, "init up --claim tenant=acme --json").await;
    succeeds(&setup, "check --strict").await;
    succeeds(&setup, "test").await;
    let (_gateway, session) = connect(&setup, &made).await;
    session.call("read", json!({})).await.is("ok");
    assert_eq!(mock.last_call().header("x-tenant"), Some("acme"));
}

#[tokio::test]
async fn a_starter_policy_is_made_from_a_lock_file_that_exists() {
    let mock = server_of(json!([read_tool("reviewed", json!({}))])).await;
    let setup = Setup::new(&mock);
    succeeds(&setup, "pin").await;
    setup.write("policies/main.yaml", &setup.read("policies/up.yaml").replace("upstream: \"*\"", "upstream: up"));
    std::fs::remove_file(setup.path("policies/up.yaml")).unwrap();
    assert_has(fails(&setup, "init up").await.err, "`up` has a policy already, at policies/main.yaml");
    std::fs::remove_file(setup.path("policies/main.yaml")).unwrap();
    let files = || [setup.read("toolgate.yaml"), setup.read("policies/up.lock.json")];
    let before = files();
    mock.lists(json!([read_tool("unreviewed", json!({}))]));
    assert_has(succeeds(&setup, "init up").await.out, "toolgate api-key NAME --role up-reader");
    assert_has(setup.read("policies/up.yaml"), "- reviewed\n");
    assert_eq!(files(), before);
}

#[tokio::test]
async fn init_writes_the_proxy_setting_where_the_variables_are_set() {
    let (mock, proxy) = (Mock::start().await, Mock::start().await);
    let init = async |setup: &Setup, name: &str| succeeds(setup, &format!("init {name} --url {}", mock.url)).await;
    let behind_proxy = |setup: Setup| setup.env("HTTPS_PROXY", &format!("http://127.0.0.1:{}", proxy.port));

    let new = behind_proxy(empty());
    init(&new, "first").await;
    init(&new, "second").await;
    assert_has(new.read("toolgate.yaml"), "\nproxy: env");
    assert_eq!(new.read("toolgate.yaml").matches("proxy:").count(), 1);

    let existing = empty();
    init(&existing, "first").await;
    assert!(!existing.read("toolgate.yaml").contains("proxy"));
    init(&behind_proxy(existing.clone()), "second").await;
    assert_has(existing.read("toolgate.yaml").split_once("  second:").unwrap().1, "\n    proxy: env");
    assert_eq!(existing.read("toolgate.yaml").matches("proxy:").count(), 1);
}

#[tokio::test]
async fn the_starter_policy_says_what_to_look_at() {
    let text = json!({ "type": "string" });
    let nested = json!({ "type": "array", "items": { "type": "object", "properties": { "filePath": text } } });
    let mock = server_of(json!([
        read_tool("fetch", json!({ "url": text, "feed": { "type": "string", "format": "uri" }, "maxFiles": { "type": "integer" } })),
        read_tool("show", json!({ "paths": { "type": "array", "items": text }, "parts": nested, "fileId": text, "more": { "$ref": "#/properties/parts" } })),
        read_tool("broken", json!({ "a": { "type": "text" } })),
        { "name": "drop", "inputSchema": { "type": "object" }, "annotations": { "destructiveHint": true } },
        { "name": "plain", "inputSchema": { "type": "object" } },
    ]))
    .await;
    let setup = empty();
    succeeds(&setup, &format!("init up --url {}", mock.url)).await;
    let policy = setup.read("policies/up.yaml");
    for part in [
        "`url` of `fetch` takes any URL",
        "`feed` of `fetch` takes any URL",
        "`paths` of `show` takes any path",
        "`parts[].filePath` of `show` takes any path",
        "`more[].filePath` of `show` takes any path",
        "`broken` is not granted",
        "drop: { effect: write } # REVIEW: the server's hint",
        "plain: { effect: write } # REVIEW: no hint",
    ] {
        assert_has(&policy, part);
    }
    assert_eq!(policy.matches("takes any").count(), 5, "{policy}");
    succeeds(&setup, "check --strict").await;
    succeeds(&setup, "test").await;
}

#[tokio::test]
async fn check_warns_of_a_granted_tool_that_is_withheld_for_its_schema() {
    let mock = server_of(json!([
        read_tool("broken", json!({ "a": { "type": "text" } })),
        read_tool("mirrored", json!({ "a": { "type": "number", "x-mcp-header": "A" } })),
        read_tool("sound", json!({})),
    ]))
    .await;
    let granting = |tools: &str| {
        format!("rules: [{{ id: a, allow: {{ tools: [{tools}] }}, to: anyone }}]\ntools: {{ '*': {{ effect: read }} }}")
    };
    let setup = Setup::new(&mock).policy(&granting("'*'"));
    succeeds(&setup, "pin").await;
    succeeds(&setup, "check").await;
    let ran = fails(&setup, "check --strict").await;
    assert_has(&ran.out, "`broken` is allowed, but is withheld from every client, because its inputSchema");
    assert_has(&ran.out, "`mirrored` is allowed, but is withheld from MCP 2026-07-28 clients");
    let setup = setup.policy(&granting("sound, mirrored")).upstream(json!({ "revision": HANDSHAKE }));
    succeeds(&setup, "check --strict").await;
}

#[tokio::test]
async fn pin_goes_on_after_an_upstream_that_it_cannot_read() {
    let mock = Mock::start().await;
    let personal = json!({ "command": node("older-server.js"), "env": { "PGUSER": "${caller.claims.tenant}" } });
    let unset = json!({ "url": mock.url, "headers": { "X-Zone": "${env.TOOLGATE_NOT_SET}" } });
    let setup = Setup::of(personal).config(json!({ "upstreams": { "unset": unset, "last": { "url": mock.url } } }));
    let ran = fails(&setup, "pin --check").await;
    assert!(ran.err.contains("--claim") && !ran.err.contains("--env"), "{}", ran.err);
    assert_has(ran.out, "last: 4 changes");

    let report = fails(&setup, "pin --json --claim tenant=acme").await.json();
    assert_eq!(each(&report, "error"), ["", "this setting needs an environment variable that is not set", ""]);
    succeeds(&setup, "pin last --check").await;
}
