//! Messages that are malformed, ambiguous or too large reach nothing.

use crate::support::*;

async fn start() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    (mock, gateway)
}

fn call(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
}

#[tokio::test]
async fn keys_that_another_parser_could_confuse_are_refused() {
    let (mock, gateway) = start().await;
    for params in [
        r#"{"name":"read","Name":"write"}"#,
        r#"{"name":"read","name\u0000":"write"}"#,
        r#"{"name":"read","argumentſ":{}}"#,
        r#"{"name":"read","_meta":{"ProgressToken":1}}"#,
    ] {
        gateway.alice().raw(call(params)).await.with_status(400).is("-32600");
    }
    for params in [r#"{"name":"read","name":"write"}"#, r#"{"name":"read","arguments":{"a":[{"b":1,"\u0062":2}]}}"#] {
        assert_has(&gateway.alice().raw(call(params)).await.with_status(400).is("-32700").text, "duplicate key");
    }
    for (member, code) in [
        (r#""m\u0065thod":"ping""#, "-32700"),
        (r#""id":null"#, "-32700"),
        (r#""x":1,"x":2"#, "-32700"),
        (r#""Params":{}"#, "-32600"),
    ] {
        let body = call(&format!(r#"{{"name":"read"}},{member}"#));
        gateway.alice().raw(body).await.with_status(400).is(code);
    }
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn an_argument_that_looks_like_a_declared_one_is_refused() {
    let (mock, gateway) = start().await;
    let properties = json!({ "path": {}, "options": { "type": "object", "properties": { "force": {} } } });
    mock.lists(json!([{ "name": "read", "inputSchema": { "type": "object", "properties": properties } }]));
    for arguments in [json!({ "path": "a", "PATH": "b" }), json!({ "options": { "Force": true } })] {
        gateway.alice().call("read", arguments).await.is("VALIDATION_ERROR");
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn only_one_well_formed_request_is_taken() {
    let (mock, gateway) = start().await;
    let (alice, good) = (gateway.alice(), call(r#"{"name":"read"}"#));
    for (body, code) in [
        (format!("[{good}]"), "-32600"),
        (good.replace(r#""id":1,"#, ""), "-32600"),
        (good.replace(r#""id":1"#, r#""id":null"#), "-32600"),
        (good.replace("2.0", "1.0"), "-32600"),
        (format!("{good}{good}"), "-32700"),
        (String::new(), "-32700"),
        (call(r#"{"name":"read","arguments":{"n":123456789012345678901234567890}}"#), "-32700"),
    ] {
        alice.raw(body).await.with_status(400).is(code);
    }
    alice.raw(&b"{\"a\":\"\xff\"}"[..]).await.with_status(400);
    alice.header("content-type", "text/plain").raw(good.clone()).await.with_status(415);
    alice.header("content-encoding", "gzip").raw(good.clone()).await.with_status(415);
    alice.raw(call(r#"{"name":"read","arguments":[]}"#)).await.is("-32602");
    alice.raw(call("{}")).await.is("-32602");
    alice.verb("PUT").await.with_status(405);
    alice.at(format!("{}/mcp/other", gateway.base)).raw(good).await.with_status(404);
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn size_depth_and_the_number_of_values_are_bounded() {
    let (mock, gateway) = start().await;
    let with = async |value: String| {
        gateway.alice().raw(call(&format!(r#"{{"name":"read","arguments":{{"a":{value}}}}}"#))).await
    };
    with(format!("\"{}\"", "x".repeat(8 << 20))).await.with_status(413);
    assert_has(&with("[".repeat(62) + &"]".repeat(62)).await.with_status(400).text, "deeper than 64");
    assert_has(&with(format!("[{}0]", "0,".repeat(500_000))).await.with_status(400).text, "more than 500000 values");
    assert!(mock.seen("").is_empty());
    with("[".repeat(61) + &"]".repeat(61)).await.is("ok");
    with(format!("\"{}\"", "x".repeat((8 << 20) - 200))).await.is("ok");
}

#[tokio::test]
async fn headers_must_agree_with_the_body_and_are_made_from_it() {
    let (mock, gateway) = start().await;
    let properties = json!({ "region": { "type": "string", "x-mcp-header": "Region" } });
    mock.lists(json!([{ "name": "read", "inputSchema": { "type": "object", "properties": properties } }]));
    let (alice, arguments) = (gateway.alice().header("mcp-param-region", "eu"), json!({ "region": "eu" }));
    for (name, value) in
        [("mcp-name", "write"), ("mcp-name", ""), ("mcp-method", "tools/list"), ("mcp-param-region", "us")]
    {
        alice.header(name, value).call("read", arguments.clone()).await.with_status(400).is("-32020");
    }
    assert_eq!(mock.calls(), 0);
    alice
        .header("mcp-param-other", "x")
        .header("cookie", "a=b")
        .header("host", "mcp.example.com")
        .call("read", arguments)
        .await
        .is("ok");
    let seen = mock.last_call();
    assert_eq!(["mcp-name", "mcp-param-region"].map(|name| seen.header(name)), [Some("read"), Some("eu")]);
    assert_eq!(["mcp-param-other", "cookie", "authorization"].map(|name| seen.header(name)), [None; 3]);
    assert_eq!(seen.header("host").unwrap(), format!("127.0.0.1:{}", mock.port));
}

#[tokio::test]
async fn ids_are_echoed_exactly_and_missing_arguments_are_an_empty_object() {
    let (mock, gateway) = start().await;
    for id in ["0", "\"0\"", "\"\"", "9007199254740993", "-1"] {
        let answer =
            gateway.alice().raw(call(r#"{"name":"read"}"#).replace(r#""id":1"#, &format!(r#""id":{id}"#))).await;
        assert_has(&answer.is("ok").text, &format!(r#""id":{id},"#));
        assert_eq!(mock.last_call().arguments(), &json!({}));
    }
}

#[tokio::test]
async fn unknown_methods_and_revisions_are_refused_as_each_revision_says() {
    let (mock, gateway) = start().await;
    let alice = gateway.alice();
    alice.request("tasks/get", json!({})).await.with_status(404).is("-32601");
    alice.request("ping", json!({})).await.with_status(404).is("-32601");
    alice.speaking(HANDSHAKE).request("tasks/get", json!({})).await.with_status(200).is("-32601");
    alice.speaking(HANDSHAKE).request("ping", json!({})).await.is("ok");
    let answer = alice.speaking("2099-01-01").request("tools/list", json!({})).await;
    assert_eq!(answer.with_status(400).is("-32022").body["error"]["data"]["supported"], json!([STATELESS]));
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn results_are_valid_for_the_revision_and_only_what_is_carried_is_advertised() {
    let (mock, gateway) = start().await;
    let hello = gateway.alice().request("server/discover", json!({})).await;
    for answer in [&hello, &gateway.alice().request("tools/list", json!({})).await] {
        let terms = ["resultType", "ttlMs", "cacheScope"].map(|key| answer.result()[key].clone());
        assert_eq!(terms, [json!("complete"), json!(0), json!("private")]);
    }
    for hello in [hello, gateway.alice().speaking(HANDSHAKE).offer().await] {
        let capabilities = Vec::from_iter(hello.result()["capabilities"].as_object().unwrap().keys());
        assert_eq!(capabilities, ["tools", "resources", "prompts", "completions", "logging"]);
    }
    let params = json!({ "name": "read", "task": { "ttl": 1 }, "_meta": { "toolgate/x": 1, "mine": 2 } });
    assert_eq!(gateway.alice().request("tools/call", params).await.result()["resultType"], "complete");
    let seen = mock.last_call();
    assert!(!seen.text.contains("task") && !seen.text.contains("toolgate/") && seen.params()["_meta"]["mine"] == 2);
}

#[tokio::test]
async fn a_foreign_origin_is_refused_and_an_allowed_one_gets_cors() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).config(json!({ "allowed_origins": ["https://app.example.com"] })).start().await;
    for origin in ["https://evil.test", "null", "https://app.example.com.evil.test"] {
        let answer = gateway.alice().header("origin", origin).call("read", json!({})).await;
        assert_eq!(answer.with_status(403).header("access-control-allow-origin"), None);
    }
    assert!(mock.seen("").is_empty());
    gateway.alice().header("origin", &gateway.base).call("read", json!({})).await.is("ok");
    let browser = gateway.client("").header("origin", "https://app.example.com");
    let preflight = browser
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", "authorization");
    assert_eq!(preflight.verb("OPTIONS").await.header("access-control-allow-headers"), Some("authorization"));
    let answer = browser.call("read", json!({})).await;
    assert_eq!(answer.with_status(401).header("access-control-allow-origin"), Some("https://app.example.com"));
    assert_has(answer.header("access-control-expose-headers").unwrap(), "www-authenticate");
}
