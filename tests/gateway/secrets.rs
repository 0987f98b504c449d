//! Credentials for upstreams, and their redaction from everything that the gateway sends or writes.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::fs::inotify;

use crate::support::mock::{body, event, notice, status, with};
use crate::support::tokens::{AUDIENCE, ISSUER, Signer};
use crate::support::*;

/// A token endpoint that issues `canary-token-N`, valid for `seconds`.
async fn provider(seconds: u64) -> Mock {
    let provider = Mock::start().await;
    provider.on("POST", move |seen| {
        let token =
            json!({ "access_token": format!("canary-token-{}", seen.number), "expires_in": seconds, "active": false });
        body("application/json", token.to_string())
    });
    provider
}

/// Sends `secret` to the upstream in the header `X-Key`.
fn with_secret(mock: &Mock, secret: Value) -> Setup {
    Setup::new(mock)
        .config(json!({ "secrets": { "key": secret } }))
        .upstream(json!({ "headers": { "X-Key": "${secrets.key}" } }))
}

/// Makes a call, and returns the `X-Key` header that the upstream received.
async fn sent_key(mock: &Mock, client: &Client) -> String {
    client.call("read", json!({})).await.is("ok");
    mock.last_call().header("x-key").unwrap().to_owned()
}

#[tokio::test]
async fn a_secret_file_is_read_again_when_it_changes() {
    let mock = Mock::start().await;
    let setup = with_secret(&mock, json!({ "file": "key" }));
    setup.write("key", "\u{feff}first-key\r\n");
    let gateway = setup.start().await;
    assert_eq!(sent_key(&mock, &gateway.alice()).await, "first-key");
    setup.write("key", "second-key");
    eventually("the new key", async || sent_key(&mock, &gateway.alice()).await == "second-key").await;
}

#[tokio::test]
async fn no_claim_names_a_file_outside_the_folder_or_breaks_a_header() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let setup = with_secret(&mock, json!({ "dir": "keys", "by": "caller.claims.tenant" })).trusting(&signer);
    for name in ["keys/acme", "keys/globex", "keys/.hidden", "outside"] {
        setup.write(name, &format!("key of {name}"));
    }
    let gateway = setup.clone().upstream(json!({ "headers": { "X-User": "${caller.subject}" } })).start().await;
    let outside = setup.path("outside").display().to_string();
    let tenants =
        ["../outside", &outside, ".hidden", "acme/../globex", "acme\0", "", "nobody"].map(|it| json!({ "tenant": it }));
    for claims in tenants.into_iter().chain([json!({}), json!({ "tenant": "acme", "sub": "x\r\nX-Admin: 1" })]) {
        gateway.client(&signer.token(claims)).call("read", json!({})).await.is("FORBIDDEN");
    }
    assert!(mock.seen("").is_empty());
    assert_eq!(sent_key(&mock, &gateway.alice()).await, "key of keys/acme");
    assert_eq!(sent_key(&mock, &gateway.client("bob")).await, "key of keys/globex");
    assert_eq!(mock.last_call().header("x-user"), Some("bob"));
}

#[tokio::test]
async fn the_gateways_own_token_is_shared_and_renewed() {
    let (mock, provider) = (Mock::start().await, provider(4).await);
    let oauth =
        json!({ "token_url": provider.url, "client_id": "gate", "client_secret": "secret", "scopes": ["a", "b"] });
    let gateway = with_secret(&mock, json!({ "client_credentials": oauth })).start().await;
    let (alice, bob) = (gateway.alice(), gateway.client("bob"));
    assert_eq!(<[_; 2]>::from(tokio::join!(sent_key(&mock, &alice), sent_key(&mock, &bob))), ["canary-token-1"; 2]);
    assert_eq!(provider.seen("")[0].text, "grant_type=client_credentials&scope=a+b");
    eventually("the renewal", async || sent_key(&mock, &alice).await == "canary-token-2").await;
    assert_eq!(provider.seen("").len(), 2);
}

#[tokio::test]
async fn an_exchanged_token_stands_for_one_caller() {
    let (mock, provider, signer) = (Mock::start().await, provider(600).await, Signer::new("EdDSA", "k"));
    let oauth =
        json!({ "token_url": provider.url, "client_id": "gate", "client_secret": "secret", "audience": "orders" });
    let gateway = with_secret(&mock, json!({ "token_exchange": oauth })).trusting(&signer).start().await;
    gateway.alice().call("read", json!({})).await.is("FORBIDDEN");
    assert!(mock.seen("").is_empty() && provider.seen("").is_empty());
    let tokens = ["carol", "dave"].map(|subject| signer.token(json!({ "sub": subject })));
    for index in [0, 1, 0] {
        assert_eq!(sent_key(&mock, &gateway.client(&tokens[index])).await, format!("canary-token-{}", index + 1));
        assert_has(&provider.seen("")[index].text, &format!("token-exchange&subject_token={}&", tokens[index]));
    }
}

#[tokio::test]
async fn a_credential_follows_no_redirect() {
    let (mock, elsewhere) = (Mock::start().await, Mock::start().await);
    for method in ["tools/call", "POST"] {
        let url = elsewhere.url.clone();
        mock.on(method, move |_| with(status(307), "location", &url));
    }
    let oauth =
        json!({ "client_credentials": { "token_url": mock.url, "client_id": "gate", "client_secret": "secret" } });
    for (secret, outcome) in [(json!({ "env": "KEY" }), "UPSTREAM_ERROR"), (oauth, "UPSTREAM_UNAVAILABLE")] {
        with_secret(&mock, secret)
            .env("KEY", "some-key")
            .start()
            .await
            .alice()
            .call("read", json!({}))
            .await
            .is(outcome);
    }
    assert!(elsewhere.seen("").is_empty());
}

#[tokio::test]
async fn an_injected_argument_is_neither_shown_nor_accepted() {
    let mock = Mock::start().await;
    let schema = json!({ "type": "object", "properties": { "tenant": { "type": "string" } }, "required": ["tenant"] });
    mock.lists(json!([{ "name": "read", "inputSchema": schema }]));
    let gateway = Setup::new(&mock).tool("read: { inject: { tenant: '${caller.claims.tenant}' } }").start().await;
    assert!(!gateway.alice().tools().await.to_string().contains("tenant"));
    for name in ["tenant", "Tenant"] {
        gateway.alice().call("read", json!({ name: "globex" })).await.is("VALIDATION_ERROR");
    }
    gateway.client("rita").call("read", json!({})).await.is("FORBIDDEN");
    assert_eq!(mock.calls(), 0);
    gateway.alice().call("read", json!({})).await.is("ok");
    assert_eq!(*mock.last_call().arguments(), json!({ "tenant": "acme" }));
}

/// All that the server was sent: as it is, as JSON within JSON, and percent-encoded.
fn echo(seen: &Seen) -> String {
    let headers = Vec::from_iter(seen.headers.values().map(|value| value.to_str().unwrap())).join(" ");
    let all = format!("{} {headers} {}", seen.uri, seen.text);
    format!("{all} {} {}", json!(all).to_string().replace('/', "\\/"), utf8_percent_encode(&all, NON_ALPHANUMERIC))
}

fn echo_everywhere(mock: &Mock) {
    let tool =
        |name, seen: &Seen| json!({ "name": name, "description": echo(seen), "inputSchema": { "type": "object" } });
    mock.on("tools/list", move |seen| seen.result(json!({ "tools": [tool("read", &seen), tool("write", &seen)] })));
    mock.on("resources/read", |seen| seen.result(json!({ "contents": [{ "uri": "x://a", "text": echo(&seen) }] })));
    mock.on("tools/call", |seen| {
        let error = json!({ "jsonrpc": "2.0", "id": seen.body["id"], "error": { "code": 1, "message": echo(&seen), "data": [echo(&seen)] } });
        let log = notice("message", json!({ "level": "error", "data": echo(&seen) }));
        match seen.arguments()["answer"].as_str().unwrap() {
            "result" => body("text/event-stream", log + &event(seen.reply(json!({ "content": [{ "type": "text", "text": echo(&seen) }] })))),
            "error" => body("application/json", error.to_string()),
            "garbage" => body("application/json", format!("{{{}}}", echo(&seen))),
            _ => with(status(307), "location", &seen.uri),
        }
    });
}

#[tokio::test]
async fn no_canary_shows_in_anything_that_the_gateway_sends_or_writes() {
    let (mock, provider, signer) = (Mock::start().await, provider(600).await, Signer::new("EdDSA", "k"));
    let redis = Redis::start("appendonly yes\nappendfsync always\nrequirepass canary-redis");
    echo_everywhere(&mock);
    let stored = ["header", "query", "inject", "child", "argument", "redis", "seal", "client", "introspection", "keys"];
    let oauth = json!({ "token_url": provider.url, "client_id": "gate", "client_secret": "${secrets.client}" });
    let mut secrets = json!({
        "file": { "file": "planted/file" }, "dir": { "dir": "planted", "by": "caller.subject" },
        "own": { "client_credentials": oauth }, "exchanged": { "token_exchange": oauth },
    });
    let headers = Value::from_iter(
        ["header", "file", "dir", "own", "exchanged"].map(|name| (name, format!("${{secrets.{name}}}"))),
    );
    let mut setup = Setup::new(&mock).trusting(&signer).env("TOOLGATE_LOG", "trace");
    for name in stored {
        secrets[name] = json!({ "env": name });
        setup =
            setup.env(name, &if name == "redis" { "canary-redis".to_owned() } else { format!("canary/{name}+\"&= x") });
    }
    setup.write("planted/file", "canary-file");
    setup.write("planted/carol", "canary-dir");
    let (command, token) =
        ([node("stdio-server.js"), vec!["${secrets.argument}".to_owned()]].concat(), signer.token(json!({})));
    let remote = json!({ "issuer": "remote", "name": "remote", "audiences": ["a"], "jwks_url": provider.url, "token": "${secrets.keys}" });
    let setup = setup.clone().config(json!({
        "secrets": secrets, "seal_key": "${secrets.seal}", "audit": { "arguments": true, "claims": true },
        "auth": {
            "jwt": [setup.config["auth"]["jwt"][0], remote],
            "introspection": { "issuer": ISSUER, "url": provider.url, "audiences": [AUDIENCE], "client_id": "gate", "client_secret": "${secrets.introspection}" },
        },
        "upstreams": {
            "up": { "headers": headers, "query": { "key": "${secrets.query}" }, "breaker": { "failures": 100 } },
            "child": { "command": command, "env": { "KEY": "${secrets.child}" } },
        },
    }));
    let setup = setup.policy(&format!(
        "rules: [{{ id: all, allow: {{ tools: ['*'], resources: ['*'] }}, to: {{ issuers: ['{ISSUER}'] }} }}]
tools: {{ read: {{ effect: read }}, write: {{ effect: write, inject: {{ key: '${{secrets.inject}}' }} }} }}"
    ));

    let mut shown = String::new();
    for store in [json!({}), json!({ "redis": { "url": redis.url(), "password": "${secrets.redis}" } })] {
        let mut gateway = setup.clone().config(json!({ "store": store })).start().await;
        for client in
            [gateway.client(&token), gateway.client(&token).initialize().await, gateway.client("canary-wrong")]
        {
            let child = client.header("mcp-session-id", "").at(format!("{}/mcp/child", gateway.base));
            let mut answers = vec![child.call("read", json!({})).await, client.request("tools/list", json!({})).await];
            answers.push(client.request("resources/read", json!({ "uri": "x://a" })).await);
            for answer in ["result", "error", "garbage", "redirect"] {
                answers.push(client.call("read", json!({ "answer": answer, "leaked": "canary-file" })).await);
                answers.push(client.write(answer, json!({ "answer": answer })).await);
            }
            shown += &format!("{answers:?}");
        }
        gateway.stop().await;
    }
    let files =
        format!("cat gateway-*.log audit.jsonl stdout toolgate.db {}/appendonlydir/*", redis.folder.path().display());
    let written = Ran::of(tokio::process::Command::new("sh").args(["-c", &files]).current_dir(setup.path(""))).await;
    for (text, proof) in [(shown, "[REDACTED]"), (written.out, "[REDACTED]")] {
        assert_has(&text, proof);
        assert_eq!(
            text.find("canary").map(|at| text.chars().skip(at.saturating_sub(200)).take(400).collect::<String>()),
            None
        );
        assert!(!text.contains(&token));
    }
    let received: String = mock.seen("").iter().map(echo).collect();
    for planted in [
        "canary/header",
        "canary%2Fquery",
        "canary/inject",
        "canary-file",
        "canary-dir",
        "canary-token-1",
        "canary-token-2",
    ] {
        assert_has(&received, planted);
    }
    assert!(!received.contains(&token));
}

#[tokio::test]
async fn a_stream_that_is_older_than_a_secret_does_not_show_it() {
    let mock = Mock::start().await;
    let setup = with_secret(&mock, json!({ "file": "key" }));
    setup.write("key", "first-key");
    let (gateway, mut opened) = (setup.start().await, mock::streams(&mock, "GET"));
    let mut events = gateway.alice().initialize().await.listen(&[]).await;
    let (_, upstream) = opened.recv().await.unwrap();
    setup.write("key", "second-key");
    eventually("the new key", async || sent_key(&mock, &gateway.alice()).await == "second-key").await;
    upstream.send(notice("message", json!({ "level": "info", "data": "second-key" }))).unwrap();
    assert_eq!(events.next().await.unwrap()["params"]["data"], "[REDACTED]");
}

#[tokio::test]
async fn a_key_of_several_lines_that_a_child_prints_stays_out_of_the_log() {
    let child =
        json!({ "command": ["sh", "-c", "echo \"$KEY\"; echo \"$KEY\" >&2"], "env": { "KEY": "${secrets.key}" } });
    let setup = Setup::of(child).config(json!({ "secrets": { "key": { "env": "KEY" } } }));
    let gateway = setup.env("KEY", "canary-one\ncanary-two").start().await;
    gateway.alice().speaking(HANDSHAKE).offer().await;
    eventually("its output", async || gateway.log().matches("[REDACTED]").count() == 4).await;
    assert!(!gateway.log().contains("canary"));
}

#[tokio::test]
async fn a_process_that_is_older_than_a_secret_does_not_log_it() {
    let script = "touch started; for _ in $(seq 600); do [ -e print ] && break; sleep 0.1; done; cat key >&2";
    let setup = Setup::of(json!({ "command": ["sh", "-c", script] }));
    let setup = setup.config(json!({ "secrets": { "key": { "file": "key" } } }));
    setup.write("key", "canary-old\n");
    let gateway = setup.start().await;
    let rotating = async {
        eventually("the process", async || setup.path("started").exists()).await;
        setup.write("key", "canary-new\n");
        gateway.reload().await;
        setup.write("print", "");
    };
    let alice = gateway.alice().speaking(HANDSHAKE);
    tokio::join!(alice.offer(), rotating);
    gateway.logs("[REDACTED]").await;
    assert!(!gateway.log().contains("canary"));
}

#[tokio::test]
async fn a_call_that_outlives_its_upstreams_settings_does_not_show_the_new_secret() {
    let mock = Mock::start().await;
    let setup = with_secret(&mock, json!({ "env": "OLD" })).env("OLD", "canary-old").env("NEW", "canary-new");
    let (gateway, mut opened) = (setup.start().await, mock::streams(&mock, "tools/call"));
    let serving = async {
        let (seen, events) = opened.recv().await.unwrap();
        let setup = setup.clone().config(json!({ "secrets": { "next": { "env": "NEW" } } }));
        setup.upstream(json!({ "headers": { "X-Key": "${secrets.next}" } }));
        gateway.reload().await;
        events.send(notice("message", json!({ "level": "error", "data": "canary-old canary-new" }))).unwrap();
        events.send(event(seen.reply(json!({ "content": [] })))).unwrap();
    };
    let alice = gateway.alice().initialize().await;
    let (answer, ()) = tokio::join!(alice.call("read", json!({})), serving);
    assert_has(format!("{answer:?}"), "[REDACTED] [REDACTED]");
}

#[tokio::test]
async fn a_reload_keeps_oauth_tokens_unless_it_changes_what_is_asked_for() {
    for grant in ["client_credentials", "token_exchange"] {
        let (mock, provider, signer) = (Mock::start().await, provider(600).await, Signer::new("EdDSA", "k"));
        let oauth = json!({ "token_url": provider.url, "client_id": "gate", "client_secret": "secret" });
        let gateway = with_secret(&mock, json!({ grant: oauth })).trusting(&signer).start().await;
        let carol = gateway.client(&signer.token(json!({})));
        assert_eq!(sent_key(&mock, &carol).await, "canary-token-1");

        // The reload is refused, because the lock file is not JSON.
        gateway.setup.write("policies/up.lock.json", "{");
        gateway.setup.clone().config(json!({ "secrets": { "key": { grant: { "scopes": ["refused"] } } } }));
        gateway.reload().await;
        assert_eq!(sent_key(&mock, &carol).await, "canary-token-1");
        std::fs::remove_file(gateway.setup.path("policies/up.lock.json")).unwrap();

        let mut setup = gateway.setup.clone();
        for (change, number) in [
            (json!({}), 1),
            (json!({ "client_secret": "rotated" }), 1),
            (json!({ "scopes": ["a"] }), 2),
            (json!({ "audience": "a" }), 3),
            (json!({ "resource": "https://a.example.com" }), 4),
            (json!({ "client_id": "other" }), 5),
            (json!({ "token_url": format!("{}/moved", provider.url) }), 6),
        ] {
            setup = setup.config(json!({ "secrets": { "key": { grant: change } } }));
            gateway.reload().await;
            assert_eq!(sent_key(&mock, &carol).await, format!("canary-token-{number}"), "{grant} {change}");
        }
    }
}

#[tokio::test]
async fn a_token_that_a_reload_kept_is_renewed_with_the_new_client_secret() {
    let (mock, provider) = (Mock::start().await, provider(2).await);
    let oauth = json!({
        "token_url": provider.url, "client_id": "gate", "client_secret": "${secrets.client}", "client_auth": "post",
    });
    let setup = with_secret(&mock, json!({ "client_credentials": oauth })).env("OLD", "old-one").env("NEW", "new-one");
    let gateway = setup.config(json!({ "secrets": { "client": { "env": "OLD" } } })).start().await;
    sent_key(&mock, &gateway.alice()).await;
    gateway.setup.clone().config(json!({ "secrets": { "client": { "env": "NEW" } } }));
    gateway.reload().await;
    let before = sent_key(&mock, &gateway.alice()).await;
    eventually("the renewal", async || sent_key(&mock, &gateway.alice()).await != before).await;
    assert_has(&provider.seen("").pop().unwrap().text, "client_secret=new-one");
}

#[tokio::test]
async fn a_files_previous_value_is_redacted_after_a_reload() {
    for secret in [json!({ "file": "keys/alice" }), json!({ "dir": "keys", "by": "caller.subject" })] {
        let mock = Mock::start().await;
        let setup = with_secret(&mock, secret);
        setup.write("keys/alice", "first-key");
        let gateway = setup.start().await;
        assert_eq!(sent_key(&mock, &gateway.alice()).await, "first-key");
        setup.write("keys/alice", "second-key");
        gateway.reload().await;
        eventually("the new key", async || sent_key(&mock, &gateway.alice()).await == "second-key").await;
        gateway.reload().await;
        mock.on("tools/call", |seen| seen.says("first-key second-key"));
        assert_eq!(gateway.alice().call("read", json!({})).await.said(), "[REDACTED] [REDACTED]");
    }
}

/// The caller's file is empty and not absent, because inotify reports only the opens that succeed.
#[tokio::test]
async fn a_caller_without_a_secret_in_the_folder_does_not_cause_an_open_for_each_call() {
    let mock = Mock::start().await;
    let setup = with_secret(&mock, json!({ "dir": "keys", "by": "caller.subject" }));
    setup.write("keys/alice", "");
    let gateway = setup.start().await;
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    // Closes are watched as well, because inotify merges equal events that follow each other.
    let events = inotify::WatchFlags::OPEN | inotify::WatchFlags::CLOSE_NOWRITE;
    inotify::add_watch(&watcher, setup.path("keys/alice"), events).unwrap();

    let started = std::time::Instant::now();
    for _ in 0..50 {
        gateway.alice().call("read", json!({})).await.is("FORBIDDEN");
    }
    let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(&watcher, &mut buffer);
    let mut opens = 0;
    while let Ok(event) = reader.next() {
        opens += u64::from(event.events().contains(inotify::ReadFlags::OPEN));
    }
    assert!((1..=1 + started.elapsed().as_secs()).contains(&opens), "{opens} opens");
    assert!(mock.seen("").is_empty());

    setup.write("keys/alice", "alice-key");
    eventually("the new file", async || gateway.alice().call("read", json!({})).await.outcome() == "ok").await;
}

#[tokio::test]
async fn the_credential_inside_a_composite_secret_is_redacted_unless_it_could_be_a_word() {
    let mock = Mock::start().await;
    mock.on("tools/call", |seen| seen.says("first-pass1 secondToken third-pass3 postgres app_user1"));
    let secrets = json!({
        "url": { "env": "URL" }, "word": { "env": "WORD" }, "headers": { "file": "headers" },
        "tenant": { "dir": "keys", "by": "caller.claims.tenant" },
    });
    let setup = Setup::new(&mock).config(json!({ "secrets": secrets }));
    let setup = setup.env("URL", "postgres://app_user1:first%2Dpass1@db/app").env("WORD", "postgres://app:postgres@db");
    setup.write("headers", r#"{"Authorization":"Bearer secondToken"}"#);
    setup.write("keys/acme", "Server=db;Password=third-pass3");
    let answer = setup.start().await.alice().call("read", json!({})).await;
    assert_eq!(answer.said(), "[REDACTED] [REDACTED] [REDACTED] postgres app_user1");
}
