//! Connections to upstreams and identity providers: their reuse, and proxies.
//!
//! Names under `.test` are known only to the tests' own proxy. No gateway here is told to reach one directly.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::mock::{body, with};
use crate::support::pki::Authority;
use crate::support::proxy::HttpProxy;
use crate::support::tokens::{AUDIENCE, Signer};
use crate::support::*;

const PASSWORD: &str = "s3cret%2Fword";
/// For the user `gate` and [`PASSWORD`].
const CREDENTIALS: &str = "Basic Z2F0ZTpzM2NyZXQvd29yZA==";

fn url_with_password(proxy: &HttpProxy) -> String {
    format!("http://gate:{PASSWORD}@127.0.0.1:{}", proxy.port)
}

/// A gateway whose connections to `mock` are counted by the relay in between.
async fn counting_connections(mock: &Mock) -> (Gateway, HttpProxy) {
    let relay = HttpProxy::to(mock.port, None).await;
    (Setup::of(json!({ "url": format!("{}/mcp", relay.url()) })).start().await, relay)
}

/// The upstream `orders.test`, and a proxy that leads to it.
async fn behind_proxy(scheme: &str) -> (Setup, Mock, HttpProxy) {
    let authority = Authority::new();
    let mock = Mock::listen(free_port(), (scheme == "https").then(|| authority.server(false))).await;
    let mut setup = Setup::of(json!({ "url": format!("{scheme}://orders.test/mcp") }));
    setup.write("ca.pem", &authority.pem());
    if scheme == "https" {
        setup = setup.upstream(json!({ "tls": { "ca_file": "ca.pem" } }));
    }
    let proxy = HttpProxy::to(mock.port, None).await;
    (without_proxy_variables(setup), mock, proxy)
}

fn without_proxy_variables(setup: Setup) -> Setup {
    let names = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];
    names.into_iter().fold(setup, |setup, name| setup.env(name, ""))
}

#[tokio::test]
async fn reads_that_are_seconds_apart_share_a_connection_which_a_write_does_not_risk() {
    let mock = Mock::start().await;
    let (gateway, relay) = counting_connections(&mock).await;
    let alice = gateway.alice();
    let mut counts = Vec::new();
    for _ in 0..4 {
        alice.call("read", json!({})).await.is("ok");
        counts.push(relay.heads().len());
        sleep(1700).await;
    }
    // The first call also fetches the tool list, and may open a spare connection that the second one takes.
    let opened = counts[1];
    assert_eq!(counts[2..], [opened, opened]);
    alice.write("k", json!({})).await.is("ok");
    assert_eq!(relay.heads().len(), opened + 1);
}

#[tokio::test]
async fn a_write_takes_no_connection_that_the_server_is_about_to_close() {
    let mock = Mock::start().await;
    mock.on("tools/call", |seen| with(seen.says("done"), "keep-alive", "timeout=1"));
    mock.on("tools/list", |seen| {
        let tools = json!({ "tools": [{ "name": "write", "inputSchema": { "type": "object" } }] });
        with(seen.result(tools), "keep-alive", "timeout=1")
    });
    let (gateway, relay) = counting_connections(&mock).await;
    gateway.alice().write("first", json!({})).await.is("ok");
    let opened = relay.heads().len();
    sleep(900).await;
    gateway.alice().write("second", json!({})).await.is("ok");
    assert_eq!(relay.heads().len(), opened + 1);
}

#[tokio::test]
async fn a_read_on_a_connection_that_closes_is_sent_again_and_a_write_is_not() {
    let mock = Mock::start().await;
    mock.on_async("tools/call", |seen| std::future::ready((seen.number % 2 == 1).then(|| seen.says("done"))));
    let gateway = Setup::new(&mock).start().await;
    for _ in 0..2 {
        gateway.alice().call("read", json!({})).await.is("ok");
    }
    assert_eq!(mock.calls(), 3);
    gateway.alice().write("k", json!({})).await.is("OUTCOME_UNKNOWN");
    assert_eq!(mock.calls(), 4);
}

#[tokio::test]
async fn an_introspection_on_a_connection_that_closes_is_sent_again() {
    let (mock, provider) = (Mock::start().await, Mock::start().await);
    let has_hung_up = AtomicBool::new(false);
    provider.on_async("POST", move |seen| {
        let hangs_up = seen.text.contains("second") && !has_hung_up.swap(true, Ordering::Relaxed);
        let answer = json!({ "active": true, "sub": "carol", "aud": AUDIENCE });
        std::future::ready((!hangs_up).then(|| body("application/json", answer.to_string())))
    });
    let introspection = json!({
        "url": provider.url, "issuer": "https://idp.test", "audiences": [AUDIENCE],
        "client_id": "gate", "client_secret": "secret",
    });
    let gateway = Setup::new(&mock).config(json!({ "auth": { "introspection": introspection } })).start().await;
    for token in ["first", "second"] {
        gateway.client(token).call("read", json!({})).await.is("ok");
    }
    assert_eq!(provider.seen("POST").len(), 3);
}

#[tokio::test]
async fn plain_http_is_sent_to_the_proxy_with_its_whole_url() {
    let (setup, mock, proxy) = behind_proxy("http").await;
    let gateway = setup.config(json!({ "proxy": url_with_password(&proxy) })).start().await;
    for client in gateway.both().await {
        client.call("read", json!({})).await.is("ok");
    }
    for seen in mock.seen("") {
        assert_eq!(seen.uri, "http://orders.test/mcp");
        assert_eq!(seen.header("host"), Some("orders.test"));
        assert_eq!(seen.header("proxy-authorization"), Some(CREDENTIALS));
    }
}

#[tokio::test]
async fn https_goes_through_a_tunnel_and_each_side_sees_only_its_own_credentials() {
    let (setup, mock, proxy) = behind_proxy("https").await;
    let setup = setup.upstream(json!({ "headers": { "Authorization": "Bearer for-orders" } }));
    let gateway = setup.config(json!({ "proxy": "env" })).env("https_proxy", &url_with_password(&proxy)).start().await;
    gateway.alice().write("k", json!({})).await.is("ok");
    let head = proxy.heads().remove(0);
    assert!(head.starts_with("CONNECT orders.test:443 HTTP/1.1\r\n") && !head.contains("for-orders"), "{head}");
    assert_has(head, CREDENTIALS);
    let call = mock.last_call();
    assert_eq!(call.uri, "/mcp");
    assert_eq!(call.header("proxy-authorization"), None);
}

#[tokio::test]
async fn a_proxy_can_itself_use_tls() {
    for scheme in ["http", "https"] {
        let (setup, mock, _) = behind_proxy(scheme).await;
        let authority = Authority::new();
        let proxy = HttpProxy::to(mock.port, Some(authority.server(false))).await;
        setup.write("roots.pem", &authority.pem());
        let setup = setup.config(json!({ "proxy": format!("https://127.0.0.1:{}", proxy.port) }));
        setup.env("SSL_CERT_FILE", "roots.pem").start().await.alice().call("read", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn the_advice_for_a_self_signed_proxy_names_the_roots_that_it_is_checked_against() {
    let (setup, mock, _) = behind_proxy("http").await;
    let proxy = HttpProxy::to(mock.port, Some(pki::Identity::self_signed(|_| {}).server())).await;
    let gateway = setup.config(json!({ "proxy": format!("https://127.0.0.1:{}", proxy.port) })).start().await;
    gateway.alice().call("read", json!({})).await.is("UPSTREAM_UNAVAILABLE");
    gateway.logs("SSL_CERT_FILE").await;
    assert!(!gateway.log().contains("ca_file"));
}

#[tokio::test]
async fn a_write_that_the_proxy_refuses_has_not_run_and_the_log_names_the_proxy_without_its_password() {
    for (scheme, status) in [("https", 403), ("https", 407), ("https", 502), ("http", 407)] {
        let (setup, mock, proxy) = behind_proxy(scheme).await;
        let gateway = setup.config(json!({ "proxy": url_with_password(&proxy) })).start().await;
        gateway.alice().call("read", json!({})).await.is("ok");
        proxy.refuse(Some(status));
        // The write then needs a new connection.
        sleep(1600).await;
        gateway.alice().write("k", json!({})).await.is("UPSTREAM_UNAVAILABLE");
        assert_eq!(mock.calls(), 1);
        gateway.logs(&format!("the proxy {}", proxy.url())).await;
        gateway.logs(&format!("answered {status}")).await;
        proxy.refuse(None);
        gateway.alice().write("k", json!({})).await.is("ok");
        let written = gateway.log() + &gateway.setup.read("audit.jsonl");
        assert!(!written.contains("s3cret") && !written.contains(CREDENTIALS), "{written}");
    }
}

#[tokio::test]
async fn the_log_names_a_proxy_that_is_down_or_cannot_reach_a_plain_http_server() {
    let (setup, mock, proxy) = behind_proxy("http").await;
    proxy.refuse(Some(503));
    for url in [proxy.url(), format!("http://127.0.0.1:{}", free_port())] {
        let gateway = setup.clone().config(json!({ "proxy": url })).start().await;
        let answer = gateway.alice().call("read", json!({})).await;
        answer.is("UPSTREAM_UNAVAILABLE");
        assert!(!answer.text.contains(&url), "{}", answer.text);
        gateway.logs(&format!("the proxy {url}")).await;
    }
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn credentials_that_a_proxy_passes_on_and_the_server_repeats_are_redacted() {
    let (setup, mock, proxy) = behind_proxy("http").await;
    mock.on("tools/call", |seen| seen.says(seen.header("proxy-authorization").unwrap()));
    let gateway = setup.config(json!({ "proxy": "env" })).env("HTTP_PROXY", &url_with_password(&proxy)).start().await;
    assert_has(gateway.alice().call("read", json!({})).await.text, "Basic [REDACTED]");
}

#[tokio::test]
async fn a_variable_that_names_no_usable_proxy_stops_the_start_and_not_check() {
    let (setup, _, proxy) = behind_proxy("http").await;
    let socks = format!("socks5://gate:{PASSWORD}@127.0.0.1:{}", proxy.port);
    let setup = setup.config(json!({ "proxy": "env" })).env("HTTP_PROXY", &socks);
    assert_eq!(setup.cli("check").await.status, 0);
    let ran = setup.cli("run").await;
    assert_has(&ran.err, "HTTP_PROXY must be");
    assert!(ran.status != 0 && !ran.err.contains("s3cret"), "{}", ran.err);
}

#[tokio::test]
async fn a_reload_changes_the_proxy_and_an_upstreams_own_setting_wins() {
    let (setup, mock, first) = behind_proxy("http").await;
    let (second, own) = (HttpProxy::to(mock.port, None).await, HttpProxy::to(mock.port, None).await);
    let mut setup = setup.config(json!({ "proxy": first.url() }));
    let gateway = setup.start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    let changes =
        [(json!({ "proxy": second.url() }), &second), (json!({ "upstreams": { "up": { "proxy": own.url() } } }), &own)];
    for (change, proxy) in changes {
        setup = setup.config(change);
        gateway.reload().await;
        gateway.alice().call("read", json!({})).await.is("ok");
        assert!(!proxy.heads().is_empty());
    }
}

#[tokio::test]
async fn loopback_is_reached_directly() {
    let mock = Mock::start().await;
    let proxy = HttpProxy::to(mock.port, None).await;
    let gateway = Setup::new(&mock).config(json!({ "proxy": proxy.url() })).start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    assert!(proxy.heads().is_empty());
}

#[tokio::test]
async fn keys_introspection_and_tokens_come_through_the_proxy_that_a_reload_names() {
    let (mock, authority, signer) = (Mock::start().await, Authority::new(), Signer::new("EdDSA", "k"));
    let provider = Mock::listen(free_port(), Some(authority.server(false))).await;
    let keys = json!({ "keys": [signer.jwk()] }).to_string();
    provider.on("GET", move |_| body("application/json", keys.clone()));
    let answer = json!({ "access_token": "issued", "active": true, "sub": "carol", "aud": AUDIENCE }).to_string();
    provider.on("POST", move |_| body("application/json", answer.clone()));
    let (broken, proxy) = (HttpProxy::to(provider.port, None).await, HttpProxy::to(provider.port, None).await);
    broken.refuse(Some(403));

    let setup = Setup::new(&mock).upstream(json!({ "headers": { "Authorization": "Bearer ${secrets.token}" } }));
    setup.write("ca.pem", &authority.pem());
    let setup = setup.config(json!({
        "proxy": broken.url(),
        "auth": {
            "jwt": [{
                "issuer": "https://idp.test", "audiences": [AUDIENCE], "jwks_url": "https://idp.test/keys",
                "ca_file": "ca.pem",
            }],
            "introspection": {
                "url": "https://idp.test/introspect", "issuer": "https://idp.test", "audiences": [AUDIENCE],
                "client_id": "gate", "client_secret": "secret", "ca_file": "ca.pem",
            },
        },
        "secrets": { "token": { "client_credentials": {
            "token_url": "https://idp.test/token", "client_id": "gate", "client_secret": "secret", "ca_file": "ca.pem",
        } } },
    }));
    let gateway = setup.start().await;
    gateway.logs(&format!("through the proxy {}", broken.url())).await;
    assert!(provider.seen("").is_empty());

    setup.config(json!({ "proxy": proxy.url() }));
    gateway.reload().await;
    for token in [&signer.token(json!({ "iss": "https://idp.test" })), "opaque"] {
        gateway.client(token).call("read", json!({})).await.is("ok");
    }
    assert_eq!(mock.last_call().header("authorization"), Some("Bearer issued"));
}

#[tokio::test]
async fn check_refuses_a_proxy_that_cannot_be_used_and_shows_no_password() {
    let socks = format!("socks5://gate:{PASSWORD}@127.0.0.1:1");
    let cases = [
        (json!({ "proxy": socks }), "`proxy`: must be `env`, `false` or a URL"),
        (json!({ "proxy": true }), "false"),
        (json!({ "upstreams": { "up": { "proxy": "evn" } } }), "`proxy` of the upstream `up`: must be"),
        (json!({ "upstreams": { "up": { "socket": "up.sock", "proxy": "env" } } }), "with a `socket`"),
    ];
    let mock = Mock::start().await;
    for (change, message) in cases {
        let ran = Setup::new(&mock).config(change).cli("check").await;
        let output = ran.out + &ran.err;
        assert_has(&output, message);
        assert!(ran.status != 0 && !output.contains("s3cret"), "{output}");
    }
    let unset = Setup::new(&mock).config(json!({ "proxy": "${env.TOOLGATE_TEST_UNSET}" }));
    assert_eq!(unset.upstream(json!({ "proxy": false })).cli("check").await.status, 0);
}
