//! Tokens, keys and login metadata, with mock providers.

use crate::callers::{document, publish, read_status};
use crate::support::tokens::{AUDIENCE, ISSUER, Signer, encode, now};
use crate::support::*;

/// Each token is the response that the provider gives for it, as [`opaque`] encodes it.
async fn echoing_provider() -> Mock {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    let provider = Mock::start().await;
    provider.on("POST", |seen| {
        let token = seen.text.split('&').find_map(|field| field.strip_prefix("token=")).unwrap();
        document(serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap())
    });
    provider
}

/// An active token of the client `agent`, with these claims too.
fn opaque(claims: Value) -> String {
    let mut response = json!({ "active": true, "client_id": "agent" });
    merge(&mut response, claims);
    encode(response.to_string())
}

fn introspecting(mock: &Mock, provider: &Mock, changes: Value) -> Setup {
    let mut settings = json!({
        "issuer": ISSUER, "url": provider.url, "client_id": "gate", "client_secret": "secret", "client_ids": ["agent"],
    });
    merge(&mut settings, changes);
    Setup::new(mock).config(json!({ "auth": { "introspection": settings } }))
}

/// Trusts the signer's key from a file, with `changes` to the issuer's settings.
fn trusting(mock: &Mock, signer: &Signer, changes: Value) -> Setup {
    let setup = Setup::new(mock).trusting(signer);
    let mut jwt = setup.config["auth"]["jwt"][0].clone();
    merge(&mut jwt, changes);
    setup.config(json!({ "auth": { "jwt": [jwt] } }))
}

fn typed(signer: &Signer, header_type: &Value, changes: Value) -> String {
    let mut claims = json!({ "iss": ISSUER, "aud": AUDIENCE, "sub": "carol", "exp": now() + 600 });
    merge(&mut claims, changes);
    let mut header = json!({});
    merge(&mut header, json!({ "typ": header_type }));
    signer.sign_with_header(header, &claims)
}

/// The subject that the upstream is told of, or `None` after a 401.
async fn subject_of(gateway: &Gateway, mock: &Mock, token: &str) -> Option<String> {
    let calls = mock.calls();
    if read_status(gateway, token).await == 401 {
        assert_eq!(mock.calls(), calls);
        return None;
    }
    assert_eq!(mock.calls(), calls + 1);
    mock.last_call().header("x-subject").map(str::to_owned)
}

fn telling_the_subject(setup: Setup) -> Setup {
    setup.upstream(json!({ "headers": { "x-subject": "${caller.subject}", "x-sub": "${caller.claims.sub}" } }))
}

#[tokio::test]
async fn an_opaque_tokens_subject_is_sub_else_username_else_client_id() {
    let (mock, provider) = (Mock::start().await, echoing_provider().await);
    let gateway = telling_the_subject(introspecting(&mock, &provider, json!({}))).start().await;
    for (claims, subject) in [
        (json!({ "sub": "u1", "username": "ann" }), Some("u1")),
        (json!({ "username": "ann" }), Some("ann")),
        (json!({ "username": "" }), Some("agent")),
        (json!({}), Some("agent")),
        // A user who cannot be told from others must not become the client.
        (json!({ "username": 7 }), None),
        (json!({ "sub": "", "username": "ann" }), None),
    ] {
        assert_eq!(subject_of(&gateway, &mock, &opaque(claims.clone())).await.as_deref(), subject, "{claims}");
        assert!(subject.is_none() || mock.last_call().header("x-sub") == subject);
    }
}

#[tokio::test]
async fn subject_claim_names_the_subject_for_both_kinds_of_issuer_and_nothing_stands_in() {
    let (mock, provider, signer) = (Mock::start().await, echoing_provider().await, Signer::new("EdDSA", "k"));
    let setting = json!({ "subject_claim": ["user", "id"] });
    let of_jwts = telling_the_subject(trusting(&mock, &signer, setting.clone())).start().await;
    let of_opaque = telling_the_subject(introspecting(&mock, &provider, setting)).start().await;
    for (id, subject) in [
        (json!("u1"), Some("u1")),
        (json!(7), Some("7")),
        (json!(""), None),
        (json!(["u1"]), None),
        (json!(null), None),
    ] {
        let claims = json!({ "sub": "login-name", "user": { "id": id } });
        assert_eq!(subject_of(&of_jwts, &mock, &signer.token(claims.clone())).await.as_deref(), subject, "{id}");
        assert_eq!(subject_of(&of_opaque, &mock, &opaque(claims)).await.as_deref(), subject, "{id}");
    }
}

#[tokio::test]
async fn an_opaque_token_that_is_not_an_access_token_gets_401() {
    let (mock, provider) = (Mock::start().await, echoing_provider().await);
    let gateway = introspecting(&mock, &provider, json!({})).start().await;
    for claims in [
        json!({ "iss": ISSUER, "sub": "u" }),
        json!({ "iss": ISSUER, "sub": "u", "aud": [], "token_type": "" }),
        json!({ "token_type": "Bearer", "token_use": "refresh_token" }),
        json!({ "token_type": "Refresh" }),
        json!({ "token_type": "urn:ietf:params:oauth:token-type:id_token" }),
        json!({ "typ": "Offline", "username": "ann" }),
        json!({ "typ": "ID", "username": "ann" }),
    ] {
        assert_eq!(read_status(&gateway, &opaque(claims.clone())).await, 401, "{claims}");
    }
    assert_eq!(mock.calls(), 0);
    for claims in [
        json!({ "username": "ann" }),
        json!({ "iss": ISSUER, "username": "ann" }),
        json!({ "iss": ISSUER, "aud": "account" }),
        json!({ "iss": ISSUER, "token_type": "Bearer" }),
        json!({ "iss": ISSUER, "token_use": "access_token" }),
    ] {
        assert_eq!(read_status(&gateway, &opaque(claims.clone())).await, 200, "{claims}");
    }
}

#[tokio::test]
async fn settings_decide_about_opaque_tokens_without_a_type() {
    let (mock, provider) = (Mock::start().await, echoing_provider().await);
    let claims =
        [json!({ "iss": ISSUER }), json!({}), json!({ "token_type": "bearer" }), json!({ "token_type": "refresh" })];
    for (settings, statuses) in [
        (json!({ "require_token_type": false }), [200, 200, 200, 401]),
        (json!({ "require_token_type": true }), [401, 401, 200, 401]),
        (json!({ "token_type": "Bearer" }), [401, 401, 200, 401]),
    ] {
        let gateway = introspecting(&mock, &provider, settings.clone()).start().await;
        for (claims, status) in claims.iter().zip(statuses) {
            assert_eq!(read_status(&gateway, &opaque(claims.clone())).await, status, "{settings} {claims}");
        }
    }
    assert_eq!(mock.calls(), 5);
}

#[tokio::test]
async fn a_jwt_that_declares_another_purpose_gets_401() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let gateway = Setup::new(&mock).trusting(&signer).start().await;
    for header_type in
        json!(["logout+jwt", "application/SecEvent+JWT", "dpop+jwt", "id_token+jwt", 1]).as_array().unwrap()
    {
        assert_eq!(read_status(&gateway, &typed(&signer, header_type, json!({}))).await, 401, "{header_type}");
    }
    for claims in [
        json!({ "typ": "ID" }),
        json!({ "typ": "Refresh" }),
        json!({ "typ": "Logout" }),
        json!({ "token_use": "id" }),
        json!({ "token_type": "refresh" }),
        json!({ "events": { "http://schemas.openid.net/event/backchannel-logout": {} } }),
    ] {
        assert_eq!(read_status(&gateway, &typed(&signer, &json!("JWT"), claims.clone())).await, 401, "{claims}");
    }
    assert_eq!(mock.calls(), 0);
    for header_type in json!([null, "JWT", "JOSE", "at+jwt", "application/at+JWT"]).as_array().unwrap() {
        let token = typed(&signer, header_type, json!({ "typ": "Bearer" }));
        assert_eq!(read_status(&gateway, &token).await, 200, "{header_type}");
    }
}

#[tokio::test]
async fn token_type_demands_one_type_of_jwt() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let tokens = [
        typed(&signer, &json!("application/at+jwt"), json!({})),
        typed(&signer, &json!("JWT"), json!({ "typ": "at+jwt" })),
        typed(&signer, &json!("JWT"), json!({ "token_use": "id" })),
        typed(&signer, &json!("txntoken+jwt"), json!({})),
    ];
    for (token_type, statuses) in
        [("at+jwt", [200, 401, 401, 401]), ("id", [401, 401, 200, 401]), ("txntoken+jwt", [401, 401, 401, 200])]
    {
        let gateway = trusting(&mock, &signer, json!({ "token_type": token_type })).start().await;
        for (index, status) in statuses.into_iter().enumerate() {
            assert_eq!(read_status(&gateway, &tokens[index]).await, status, "{token_type}, token {index}");
        }
    }
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn without_audiences_a_token_for_urls_outside_the_public_url_gets_401() {
    let (mock, provider, signer) = (Mock::start().await, echoing_provider().await, Signer::new("EdDSA", "k"));
    let public_url = json!({ "public_url": "https://example.com/gate" });
    let by_client = json!({ "audiences": null, "client_ids": ["agent"] });
    let of_jwts = trusting(&mock, &signer, by_client.clone()).config(public_url.clone()).start().await;
    let of_opaque = introspecting(&mock, &provider, json!({})).config(public_url).start().await;
    for (audience, status) in [
        (json!("https://payroll.example.com"), 401),
        (json!("HTTPS://payroll.example.com"), 401),
        (json!(["account", "https://payroll.example.com"]), 401),
        (json!("https://example.com"), 401),
        (json!("https://example.com/gateway"), 401),
        (json!("https://example.com/gate/../payroll"), 401),
        (json!("https://example.com:8443/gate"), 401),
        (json!("http://example.com/gate"), 401),
        (json!("https://example.com/gate/mcp/other"), 401),
        (json!("https://example.com/gate/mcp/up"), 200),
        (json!(["https://payroll.example.com", "https://EXAMPLE.com:443/gate/"]), 200),
        (json!("account"), 200),
        (json!("api://default"), 200),
        (json!(null), 200),
    ] {
        let claims = json!({ "aud": audience, "client_id": "agent" });
        assert_eq!(read_status(&of_jwts, &signer.token(claims.clone())).await, status, "{audience}");
        assert_eq!(read_status(&of_opaque, &opaque(claims)).await, status, "{audience}");
    }
    assert_eq!(mock.calls(), 10);

    let local = trusting(&mock, &signer, by_client).start().await;
    for (audience, status) in [(local.url(), 200), (AUDIENCE.to_owned(), 401)] {
        assert_eq!(read_status(&local, &signer.token(json!({ "aud": audience, "azp": "agent" }))).await, status);
    }
}

#[tokio::test]
async fn a_key_that_is_withdrawn_from_the_file_stops_working_without_a_request() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let token = signer.token(json!({}));
    for keys in [json!([Signer::new("EdDSA", "new").jwk()]), json!([]), json!([{ "kty": "invented" }])] {
        let gateway = Setup::new(&mock).trusting(&signer).start().await;
        gateway.reload().await;
        assert_eq!(read_status(&gateway, &token).await, 200);
        gateway.setup.write("jwks.json", &json!({ "keys": keys }).to_string());
        gateway.logs("keys have changed").await;
        // The line is logged just before the new keys are stored.
        sleep(500).await;
        assert_eq!(read_status(&gateway, &token).await, 401, "{keys}");
    }
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn fetched_keys_are_refreshed_without_a_request_and_an_empty_set_revokes_them() {
    let (mock, provider, signer) = (Mock::start().await, Mock::start().await, Signer::new("EdDSA", "k"));
    let issuer = publish(&provider, &[&signer]);
    let jwt = json!({ "issuer": issuer, "audiences": [AUDIENCE], "jwks_refresh": "1s" });
    let gateway = Setup::new(&mock).config(json!({ "auth": { "jwt": [jwt] } })).start().await;
    let token = signer.token(json!({ "iss": issuer }));
    assert_eq!(read_status(&gateway, &token).await, 200);

    provider.on("GET", |_| mock::status(500));
    gateway.logs("cannot get an issuer's keys").await;
    assert_eq!(read_status(&gateway, &token).await, 200);

    publish(&provider, &[]);
    gateway.logs("key set is empty").await;
    assert_eq!((read_status(&gateway, &token).await, mock.calls()), (401, 2));
}

#[tokio::test]
async fn a_new_key_during_an_outage_gets_503() {
    let (mock, provider, known) = (Mock::start().await, Mock::start().await, Signer::new("EdDSA", "known"));
    let issuer = publish(&provider, &[&known]);
    let settings =
        |token| json!({ "auth": { "jwt": [{ "issuer": issuer, "audiences": [AUDIENCE], "token": token }] } });
    let gateway = Setup::new(&mock).config(settings("first-token")).start().await;
    let [old, new] = [known, Signer::new("EdDSA", "new")].map(|signer| signer.token(json!({ "iss": issuer })));
    assert_eq!(read_status(&gateway, &old).await, 200);

    provider.on("GET", |_| mock::status(500));
    // A new `token` starts a fetch at once.
    gateway.setup.clone().config(settings("second-token"));
    gateway.reload().await;
    for _ in 0..2 {
        let answer = gateway.client(&new).call("read", json!({})).await;
        assert_eq!(answer.with_status(503).header("www-authenticate"), None);
    }
    assert_eq!((read_status(&gateway, &old).await, mock.calls()), (200, 2));
}

#[tokio::test]
async fn the_token_for_keys_goes_only_to_origins_in_the_config() {
    let (mock, provider, elsewhere) = (Mock::start().await, Mock::start().await, Mock::start().await);
    let signer = Signer::new("EdDSA", "k");
    let (issuer, keys_url) = (provider.url.replace("/mcp", ""), publish(&elsewhere, &[&signer]) + "/keys");
    let discovery = json!({ "issuer": issuer, "jwks_uri": keys_url });
    provider.on("GET", move |_| document(discovery.clone()));
    for (jwks_url, authorization) in [(None, None), (Some(&keys_url), Some("Bearer pod-token"))] {
        let mut jwt = json!({ "issuer": issuer, "audiences": [AUDIENCE], "token": "pod-token" });
        merge(&mut jwt, json!({ "jwks_url": jwks_url }));
        let gateway = Setup::new(&mock).config(json!({ "auth": { "jwt": [jwt] } })).start().await;
        assert_eq!(read_status(&gateway, &signer.token(json!({ "iss": issuer }))).await, 200);
        assert_eq!(elsewhere.seen("GET").pop().unwrap().header("authorization"), authorization);
    }
    assert_eq!(provider.seen("GET")[0].header("authorization"), Some("Bearer pod-token"));
}

#[tokio::test]
async fn a_400_from_introspection_is_401_unless_it_is_about_the_gateways_own_client() {
    let (mock, provider) = (Mock::start().await, Mock::start().await);
    let gateway = introspecting(&mock, &provider, json!({})).start().await;
    for (theirs, error, ours) in [
        (400, "unsupported_token_type", 401),
        (400, "invalid_request", 401),
        (400, "invalid_client", 503),
        (401, "invalid_token", 503),
        (500, "server_error", 503),
    ] {
        provider.on("POST", move |_| {
            let mut response = document(json!({ "error": error }));
            *response.status_mut() = http::StatusCode::from_u16(theirs).unwrap();
            response
        });
        assert_eq!(read_status(&gateway, &format!("token-{error}")).await, ours, "{error}");
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn introspection_can_send_its_secret_in_the_form() {
    let (mock, provider) = (Mock::start().await, echoing_provider().await);
    let gateway = introspecting(&mock, &provider, json!({ "client_auth": "post" })).start().await;
    assert_eq!(read_status(&gateway, &opaque(json!({}))).await, 200);
    let request = provider.seen("POST").remove(0);
    assert_has(&request.text, "client_id=gate&client_secret=secret");
    assert_eq!(request.header("authorization"), None);
}

/// The endpoints `orders` and `billing`. Each issuer is named by the first label of its host.
fn two_endpoints(mock: &Mock, signer: &Signer, issuers: &[(&str, Value)]) -> Setup {
    let jwt = Vec::from_iter(issuers.iter().map(|(name, changes)| {
        let issuer = format!("https://{name}.example.com");
        let mut jwt = json!({ "name": name, "issuer": issuer, "audiences": [AUDIENCE], "jwks_file": "jwks.json" });
        merge(&mut jwt, changes.clone());
        jwt
    }));
    let upstreams = json!({ "up": null, "orders": { "url": mock.url }, "billing": { "url": mock.url } });
    let config = json!({ "public_url": AUDIENCE, "auth": { "jwt": jwt }, "upstreams": upstreams });
    Setup::new(mock).trusting(signer).config(config).policy("")
}

fn allow(setup: &Setup, endpoint: &str, to: Value) {
    let rule = json!({ "id": endpoint, "allow": { "tools": ["read"] }, "to": to });
    let policy = json!({ "version": 1, "upstream": endpoint, "rules": [rule] });
    setup.write(&format!("policies/{endpoint}.yaml"), &policy.to_string());
}

async fn metadata(gateway: &Gateway, endpoint: &str) -> Answer {
    let url = format!("{}/.well-known/oauth-protected-resource/mcp/{endpoint}", gateway.base);
    Client::new(&url, "").verb("GET").await
}

async fn challenge(gateway: &Gateway, endpoint: &str, token: &str) -> String {
    let answer = Client::new(&format!("{}/mcp/{endpoint}", gateway.base), token).call("read", json!({})).await;
    answer.header("www-authenticate").unwrap().to_owned()
}

#[tokio::test]
async fn login_metadata_names_only_the_issuers_and_scopes_that_work_at_the_endpoint() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let billing_url_scope = format!("{AUDIENCE}/mcp/billing/Read");
    let issuers = [
        ("bank", json!({ "audiences": [format!("{AUDIENCE}/mcp/billing")], "scopes": ["bank"] })),
        ("partner", json!({ "scopes": ["partner"] })),
        ("corp", json!({ "scopes": ["openid", "offline_access", "orders:read", "billing:read", billing_url_scope] })),
    ];
    let setup = two_endpoints(&mock, &signer, &issuers);
    allow(&setup, "orders", json!({ "issuers": ["bank", "corp"], "scopes": ["orders:read"] }));
    allow(&setup, "billing", json!({ "issuers": ["bank", "partner", "corp"], "scopes": ["billing:read"] }));
    let gateway = setup.start().await;

    let orders = metadata(&gateway, "orders").await.body;
    assert_eq!(orders["authorization_servers"], json!(["https://corp.example.com"]));
    assert_eq!(orders["scopes_supported"], json!(["openid", "orders:read"]));
    assert_has(challenge(&gateway, "orders", "").await, "scope=\"openid orders:read\"");

    let billing = metadata(&gateway, "billing").await.body;
    assert_eq!(billing["authorization_servers"].as_array().unwrap().len(), 3);
    assert_eq!(billing["scopes_supported"], json!(["bank", "billing:read", billing_url_scope, "openid", "partner"]));
    let token = signer.token(json!({ "iss": "https://partner.example.com", "scope": "offline_access held" }));
    assert_has(challenge(&gateway, "billing", &token).await, "scope=\"billing:read held partner\"");

    assert_has(setup.cli("check").await.out, "not told to ask for `offline_access`");
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn an_issuer_without_a_login_is_not_offered_and_its_tokens_still_work() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let issuer = "https://kubernetes.default.svc.cluster.local";
    let advice = "add `login: false`";
    assert_has(trusting(&mock, &signer, json!({ "issuer": issuer })).cli("check").await.out, advice);

    let setup = trusting(&mock, &signer, json!({ "issuer": issuer, "login": false, "scopes": ["a"] }));
    assert!(!setup.cli("check").await.out.contains(advice));
    let gateway = setup.start().await;
    metadata(&gateway, "up").await.with_status(404);
    assert_eq!(challenge(&gateway, "up", "").await, "Bearer realm=\"toolgate\"");
    assert_eq!(read_status(&gateway, &signer.token(json!({ "iss": issuer }))).await, 200);
}
