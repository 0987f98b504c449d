//! TLS on both sides, and client certificates.

use crate::support::pki::{self, Authority};
use crate::support::*;

fn install(setup: &Setup, authority: &Authority) {
    let identity = authority.issue("gateway");
    setup.write("cert.pem", &identity.certificate);
    setup.write("key.pem", &identity.key);
}

fn serving_tls(mock: &Mock, authority: &Authority) -> Setup {
    let setup = Setup::new(mock).config(json!({ "tls": { "cert_file": "cert.pem", "key_file": "key.pem" } }));
    install(&setup, authority);
    setup
}

#[tokio::test]
async fn the_listener_speaks_both_http_versions_and_takes_up_a_renewed_certificate() {
    let (mock, old, new) = (Mock::start().await, Authority::new(), Authority::new());
    let gateway = serving_tls(&mock, &old).start().await;
    for (http2, version) in [(false, http::Version::HTTP_11), (true, http::Version::HTTP_2)] {
        let answer = gateway.alice().tls(pki::client(Some(&old), None), http2).call("read", json!({})).await;
        assert_eq!(answer.is("ok").version, version);
    }
    let client = gateway.alice().tls(pki::client(Some(&new), None), false);
    let call = client.message("tools/list", json!({}));
    assert!(client.try_post(&call).await.is_err());
    install(&gateway.setup, &new);
    eventually("the new certificate", async || client.try_post(&call).await.is_ok()).await;
}

#[tokio::test]
async fn a_client_certificate_is_a_caller_and_rescues_no_bad_token() {
    let (mock, authority) = (Mock::start().await, Authority::new());
    let clients = json!({ "ca_file": "ca.pem", "roles": { "spiffe://example.org/agent": ["support"] } });
    let setup = serving_tls(&mock, &authority).config(json!({ "auth": { "client_certificates": clients } }));
    setup.write("ca.pem", &authority.pem());
    let gateway = setup.policy("rules: [{ id: r, allow: { tools: [read] }, to: { roles: [support] } }]").start().await;
    let client = |token, identity: Option<pki::Identity>| {
        gateway.client(token).tls(pki::client(Some(&authority), identity.as_ref()), false)
    };
    client("", None).call("read", json!({})).await.with_status(401);
    client("bad", Some(authority.issue("agent"))).call("read", json!({})).await.with_status(401);
    client("", Some(authority.issue("other"))).call("read", json!({})).await.with_status(403);
    let stranger = client("", Some(Authority::new().issue("agent")));
    assert!(stranger.try_post(&stranger.message("tools/list", json!({}))).await.is_err() && mock.seen("").is_empty());
    client("", Some(authority.issue("agent"))).call("read", json!({})).await.is("ok");
    gateway
        .audited(json!({ "issuer": "client-certificate", "subject": "spiffe://example.org/agent", "outcome": "ok" }))
        .await;
}

#[tokio::test]
async fn an_upstream_can_have_a_private_ca_and_want_a_client_certificate() {
    let authority = Authority::new();
    let mock = Mock::listen(free_port(), Some(authority.server(true))).await;
    for (tls, works) in [
        (json!({ "cert_file": "cert.pem", "key_file": "key.pem" }), false),
        (json!({ "ca_file": "ca.pem" }), false),
        (json!({ "ca_file": "ca.pem", "cert_file": "cert.pem", "key_file": "key.pem" }), true),
    ] {
        let setup = Setup::new(&mock).upstream(json!({ "tls": tls }));
        install(&setup, &authority);
        setup.write("ca.pem", &authority.pem());
        setup.start().await.alice().call("read", json!({})).await.is(if works { "ok" } else { "UPSTREAM_UNAVAILABLE" });
        assert_eq!(mock.calls(), usize::from(works));
    }
}

#[tokio::test]
async fn an_http2_client_that_never_reads_a_response_loses_it() {
    let (mock, authority) = (Mock::start().await, Authority::new());
    let gateway = serving_tls(&mock, &authority).start().await;
    let (alice, large) =
        (gateway.alice().tls(pki::client(Some(&authority), None), true), json!({ "size": 10_000_000 }));
    assert!(alice.call("read", large.clone()).await.said().len() > 10_000_000);
    let _unread = alice.open(&alice.message("tools/call", json!({ "name": "read", "arguments": large }))).await;
    assert_eq!(gateway.metric(&["toolgate_calls_in_flight"]).await, 1.0);
    eventually("the stall to end", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 0.0).await;
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_ca_file_while_it_is_valid_for_the_server() {
    type Change = fn(&mut rcgen::CertificateParams);
    let cases: [(Change, Option<&str>); 6] = [
        (|_| {}, None),
        (|params| params.is_ca = rcgen::IsCa::ExplicitNoCa, None),
        (|params| params.subject_alt_names.clear(), Some("not valid for name")),
        (|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1), Some("expired")),
        (|params| params.not_before = rcgen::date_time_ymd(4000, 1, 1), Some("not valid yet")),
        (|params| params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth], Some("Purpose")),
    ];
    for (change, failure) in cases {
        let identity = pki::Identity::self_signed(change);
        let mock = Mock::listen(free_port(), Some(identity.server())).await;
        let setup = Setup::new(&mock).upstream(json!({ "tls": { "ca_file": "ca.pem" } }));
        setup.write("ca.pem", &(Authority::new().pem() + &identity.certificate));
        let gateway = setup.start().await;
        gateway.alice().call("read", json!({})).await.is(failure.map_or("ok", |_| "UPSTREAM_UNAVAILABLE"));
        if let Some(failure) = failure {
            gateway.logs(failure).await;
            assert!(mock.seen("").is_empty());
        }
    }
}

#[tokio::test]
async fn another_self_signed_certificate_is_refused_with_advice() {
    let mock = Mock::listen(free_port(), Some(pki::Identity::self_signed(|_| {}).server())).await;
    let setup = Setup::new(&mock).upstream(json!({ "tls": { "ca_file": "ca.pem" } }));
    setup.write("ca.pem", &pki::Identity::self_signed(|_| {}).certificate);
    let gateway = setup.start().await;
    gateway.alice().call("read", json!({})).await.is("UPSTREAM_UNAVAILABLE");
    gateway.logs("CA:FALSE").await;
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn a_redis_certificate_that_is_marked_as_a_ca_is_refused_with_advice() {
    let (mock, identity, port) = (Mock::start().await, pki::Identity::self_signed(|_| {}), free_port());
    let settings = json!({ "url": format!("rediss://localhost:{port}"), "tls": { "ca_file": "cert.pem" } });
    let setup = Setup::new(&mock).config(json!({ "store": { "redis": settings } }));
    setup.write("cert.pem", &identity.certificate);
    setup.write("key.pem", &identity.key);
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| setup.path(name).display().to_string());
    let _redis =
        Redis::start(&format!("tls-port {port}\ntls-auth-clients no\ntls-cert-file {cert}\ntls-key-file {key}"));
    assert_has(setup.cli("writes list").await.err, "CA:FALSE");
}
