//! Authentication: which caller a credential identifies, and which credentials are refused.

use futures_util::future::join_all;

use crate::support::mock::{self, body};
use crate::support::pki::Authority;
use crate::support::tokens::{AUDIENCE, ISSUER, Signer, encode, now};
use crate::support::*;

pub(crate) fn document(value: Value) -> mock::Response {
    body("application/json", value.to_string())
}

/// Serves a discovery document and, at `/keys`, the keys.
pub(crate) fn publish(provider: &Mock, signers: &[&Signer]) -> String {
    let issuer = provider.url.replace("/mcp", "");
    let keys = json!({ "keys": Vec::from_iter(signers.iter().map(|signer| signer.jwk())) });
    let discovery = json!({ "issuer": issuer, "jwks_uri": format!("{issuer}/keys") });
    provider.on("GET", move |seen| document(if seen.uri == "/keys" { keys.clone() } else { discovery.clone() }));
    issuer
}

#[tokio::test]
async fn bad_tokens_get_401_and_reach_nothing_and_the_log_says_why() {
    let (mock, signer) = (Mock::start().await, Signer::new("RS256", "k"));
    let gateway = Setup::new(&mock).trusting(&signer).start().await;
    let good = signer.token(json!({}));
    let claims = good.split('.').nth(1).unwrap();
    let headed = |algorithm: &str| format!("{}.{claims}", encode(json!({ "alg": algorithm, "kid": "k" }).to_string()));
    let public_key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, signer.jwk().to_string().as_bytes());
    let confused =
        format!("{}.{}", headed("HS256"), encode(aws_lc_rs::hmac::sign(&public_key, headed("HS256").as_bytes())));
    for (token, cause) in [
        (Signer::new("RS256", "k").token(json!({})), "RS256 signature is not the issuer's"),
        (Signer::new("ES256", "k").token(json!({})), "ES256 signature is not the issuer's"),
        (Signer::new("EdDSA", "other").token(json!({})), "has no key `other`"),
        (headed("none") + ".", "algorithm `none`"),
        (confused, "algorithm `HS256`"),
        (signer.token(json!({ "exp": now() - 1 })), "has expired"),
        (signer.token(json!({ "exp": null })), "has no expiry"),
        (signer.token(json!({ "nbf": now() + 600 })), "not valid yet"),
        (signer.token(json!({ "aud": "https://other.example.com" })), "is not in audiences"),
        (signer.token(json!({ "aud": null })), "has no audience"),
        (signer.token(json!({ "iss": "https://other.example.com" })), "is not configured"),
        (signer.token(json!({ "sub": null })), "has no `sub`"),
        (signer.token(json!({ "cnf": { "jkt": "x" } })), "bound to a key"),
        (signer.token(json!({ "pad": "x".repeat(20_000) })), "larger than 16 KiB"),
        ("mallory".to_owned(), "neither a JWT nor a known API key"),
    ] {
        let answer = gateway.client(&token).call("read", json!({})).await;
        assert_has(answer.with_status(401).is("UNAUTHENTICATED").header("www-authenticate").unwrap(), "invalid_token");
        assert!(answer.body["id"].is_number() && !answer.text.contains(cause));
        gateway.logs_line_with(&[answer.refusal()["requestId"].as_str().unwrap(), cause]).await;
        assert!(!gateway.log().contains(&token));
    }
    for verb in ["GET", "DELETE", "POST"] {
        gateway.client("").verb(verb).await.with_status(401);
    }
    assert!(mock.seen("").is_empty());
    gateway.alice().header("authorization", &format!("bearer {good}")).call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_token_that_was_verified_stops_with_its_expiry_and_with_its_key() {
    let (mock, signer) = (Mock::start().await, Signer::new("ES256", "k"));
    let gateway = Setup::new(&mock).trusting(&signer).start().await;
    let [brief, long] = [3, 600].map(|seconds| gateway.client(&signer.token(json!({ "exp": now() + seconds }))));
    for client in [&brief, &long] {
        client.call("read", json!({})).await.is("ok");
    }
    eventually("the expiry", async || brief.call("read", json!({})).await.status == 401).await;
    gateway.setup.write("jwks.json", &json!({ "keys": [Signer::new("ES256", "k").jwk()] }).to_string());
    eventually("the key's removal", async || long.call("read", json!({})).await.status == 401).await;
}

#[tokio::test]
async fn an_audience_that_names_an_endpoint_works_only_there() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let audience = format!("{AUDIENCE}/mcp/up");
    let jwt = json!([{ "issuer": ISSUER, "audiences": [audience], "jwks_file": "jwks.json" }]);
    let config = json!({ "auth": { "jwt": jwt }, "upstreams": { "other": { "url": mock.url } } });
    let gateway = Setup::new(&mock).trusting(&signer).config(config).start().await;
    let client = gateway.client(&signer.token(json!({ "aud": audience })));
    client.at(format!("{}/mcp/other", gateway.base)).call("read", json!({})).await.with_status(401);
    assert_eq!(mock.calls(), 0);
    client.call("read", json!({})).await.is("ok");
}

/// The claims and settings are in `tests/fixtures/providers.json`, in the shapes that each provider documents.
#[tokio::test]
async fn each_providers_tokens_and_keys_are_understood() {
    let (mock, signer) = (Mock::start().await, Signer::new("RS256", "k"));
    let providers: Value = serde_json::from_str(include_str!("../fixtures/providers.json")).unwrap();
    for (name, provider) in providers.as_object().unwrap() {
        let [mut settings, mut key, mut claims] = ["settings", "key", "claims"].map(|part| provider[part].clone());
        merge(&mut settings, json!({ "name": name, "issuer": claims["iss"], "jwks_file": "jwks.json" }));
        merge(&mut key, signer.jwk());
        merge(&mut claims, json!({ "exp": now() + 600 }));
        let rules = json!([{ "id": "r", "allow": { "tools": ["read"] }, "to": provider["to"] }]);
        let setup =
            Setup::new(&mock).config(json!({ "auth": { "jwt": [settings] } })).policy(&format!("rules: {rules}"));
        let unusable =
            [json!({ "kid": "k", "kty": "RSA", "use": "enc", "alg": "RSA-OAEP" }), json!({ "kty": "invented" })];
        setup.write("jwks.json", &json!({ "keys": [unusable[0], unusable[1], key] }).to_string());
        let gateway = setup.start().await;
        assert_eq!(gateway.client(&signer.sign(&claims)).call("read", json!({})).await.outcome(), "ok", "{name}");
        if let Some(differences) = provider.get("id_token") {
            let mut id_token = claims.clone();
            merge(&mut id_token, differences.clone());
            assert_eq!(read_status(&gateway, &signer.sign(&id_token)).await, 401, "{name}");
        }
        merge(&mut claims, json!({ "aud": "other", "client_id": "other" }));
        gateway.client(&signer.sign(&claims)).call("read", json!({})).await.with_status(401);
    }
}

#[tokio::test]
async fn keys_are_discovered_rotated_and_kept_without_flooding_the_provider() {
    let (mock, provider) = (Mock::start().await, Mock::start().await);
    let (old, new) = (Signer::new("ES256", "old"), Signer::new("EdDSA", "new"));
    let issuer = publish(&provider, &[&old]);
    let gateway = Setup::new(&mock)
        .config(json!({ "auth": { "jwt": [{ "issuer": issuer, "audiences": [AUDIENCE] }] } }))
        .start()
        .await;
    let call = async |signer: &Signer| {
        gateway.client(&signer.token(json!({ "iss": issuer }))).call("read", json!({})).await.status
    };
    let (started, fetches) =
        (std::time::Instant::now(), || provider.seen("GET").iter().filter(|it| it.uri == "/keys").count());
    assert_eq!(call(&old).await, 200);
    assert_eq!(join_all((0..50).map(|_| call(&new))).await, [401; 50]);
    publish(&provider, &[&new]);
    eventually("the new key", async || call(&new).await == 200).await;
    assert!(fetches() as u64 <= 2 + started.elapsed().as_secs() / 10);
    drop(provider);
    gateway.reload().await;
    assert_eq!((call(&new).await, call(&old).await), (200, 401));
}

#[tokio::test]
async fn keys_can_need_a_ca_and_a_token_and_without_any_the_answer_is_503() {
    let (mock, authority, signer) = (Mock::start().await, Authority::new(), Signer::new("EdDSA", "k"));
    let provider = Mock::listen(free_port(), Some(authority.server(false))).await;
    let issuer = publish(&provider, &[&signer]);
    let token = signer.token(json!({ "iss": issuer }));
    for (ca_file, status) in [(None, 503), (Some("ca.pem"), 200)] {
        let mut jwt = json!({ "issuer": issuer, "audiences": [AUDIENCE], "token": "pod-token" });
        merge(&mut jwt, json!({ "ca_file": ca_file }));
        let setup = Setup::new(&mock).config(json!({ "auth": { "jwt": [jwt] } }));
        setup.write("ca.pem", &authority.pem());
        let answer = setup.start().await.client(&token).call("read", json!({})).await;
        assert_eq!(answer.with_status(status).header("www-authenticate"), None);
    }
    assert!(
        mock.calls() == 1
            && provider.seen("GET").iter().all(|it| it.header("authorization") == Some("Bearer pod-token"))
    );
}

#[tokio::test]
async fn one_issuers_subject_and_roles_are_not_anothers() {
    let (mock, ours, theirs) = (Mock::start().await, Signer::new("EdDSA", "k"), Signer::new("EdDSA", "k"));
    let issuer = |name: &str| json!({ "name": name, "issuer": name, "audiences": [AUDIENCE], "jwks_file": name });
    let policy = "rules: [{ id: r, allow: { tools: [read] }, to: { roles: [support], issuers: [corp] } }]";
    let setup =
        Setup::new(&mock).config(json!({ "auth": { "jwt": [issuer("corp"), issuer("partner")] } })).policy(policy);
    for (name, signer) in [("corp", &ours), ("partner", &theirs)] {
        setup.write(name, &json!({ "keys": [signer.jwk()] }).to_string());
    }
    let gateway = setup.start().await;
    for (signer, issuer, status) in [(&theirs, "partner", 403), (&theirs, "corp", 401), (&ours, "corp", 200)] {
        let token = signer.token(json!({ "iss": issuer, "roles": ["support"] }));
        gateway.client(&token).call("read", json!({})).await.with_status(status);
    }
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn opaque_tokens_are_introspected_briefly_cached_and_cannot_flood_the_provider() {
    let (mock, provider) = (Mock::start().await, Mock::start().await);
    provider.on("POST", |seen| {
        document(json!({ "active": seen.text.contains("token=good&"), "sub": "olga", "aud": AUDIENCE }))
    });
    let settings = json!({
        "issuer": ISSUER, "url": provider.url, "client_id": "gate", "client_secret": "secret", "audiences": [AUDIENCE], "cache": "3s",
    });
    let gateway = Setup::new(&mock).config(json!({ "auth": { "introspection": settings } })).start().await;
    let call = async |token: String| gateway.client(&token).call("read", json!({})).await.status;
    assert_eq!(join_all((0..20).map(|_| call("good".into()))).await, [200; 20]);
    assert_eq!(
        (provider.seen("").len(), provider.seen("")[0].header("authorization")),
        (1, Some("Basic Z2F0ZTpzZWNyZXQ="))
    );
    let started = std::time::Instant::now();
    assert!(
        join_all((0..400).map(|n| call(format!("bad-{n}")))).await.iter().all(|status| [401, 503].contains(status))
    );
    assert!(provider.seen("").len() as u64 <= 101 + 50 * started.elapsed().as_secs());
    assert_eq!((call("good".into()).await, mock.calls()), (200, 21));
    provider.on("POST", |_| document(json!({ "active": false })));
    eventually("the revocation", async || call("good".into()).await == 401).await;
}

#[tokio::test]
async fn a_key_from_the_command_works_until_it_expires() {
    let mock = Mock::start().await;
    for (expires, status) in [("2001-01-01T00:00:00Z", 401), ("2999-01-01T00:00:00Z", 200)] {
        let made =
            Setup::new(&mock).cli(&format!("api-key nightly --role reporting --expires {expires} --json")).await.json();
        let gateway = Setup::new(&mock).config(json!({ "auth": { "api_keys": [made["entry"]] } })).start().await;
        gateway.client(made["key"].as_str().unwrap()).call("read", json!({})).await.with_status(status);
    }
    assert_eq!(mock.calls(), 1);
}

/// Says that tokens which start with `good` are active, and never answers about those that start with `hang`.
async fn introspection_provider() -> Mock {
    let provider = Mock::start().await;
    provider.on_async("POST", async |seen| {
        if seen.text.starts_with("token=hang") {
            std::future::pending::<()>().await;
        }
        let active = seen.text.starts_with("token=good");
        Some(document(json!({ "active": active, "sub": "olga", "aud": AUDIENCE, "groups": ["support"] })))
    });
    provider
}

fn introspecting(mock: &Mock, provider: &Mock, cache: &str) -> Setup {
    let settings = json!({
        "issuer": ISSUER, "url": provider.url, "client_id": "gate", "client_secret": "secret", "audiences": [AUDIENCE], "cache": cache,
    });
    Setup::new(mock).config(json!({ "auth": { "introspection": settings } }))
}

pub(crate) async fn read_status(gateway: &Gateway, token: &str) -> u16 {
    gateway.client(token).call("read", json!({})).await.status
}

const SUPPORT_MAY_READ: &str = "rules: [{ id: r, allow: { tools: [read] }, to: { roles: [support] } }]";

#[tokio::test]
async fn a_reload_keeps_introspection_responses_and_checks_them_against_the_new_settings() {
    let (mock, provider) = (Mock::start().await, introspection_provider().await);
    let gateway = introspecting(&mock, &provider, "10m").policy(SUPPORT_MAY_READ).start().await;
    assert_eq!(read_status(&gateway, "good").await, 403);
    provider.on("POST", |_| mock::status(500));
    for (change, status) in [
        (json!({}), 403),
        (json!({ "roles_claim": "groups" }), 200),
        (json!({ "audiences": ["other"] }), 401),
        (json!({ "client_ids": ["other"] }), 401),
        (json!({ "client_secret": "rotated" }), 403),
    ] {
        gateway.setup.clone().config(json!({ "auth": { "introspection": change } }));
        gateway.reload().await;
        assert_eq!(read_status(&gateway, "good").await, status, "{change}");
    }
    assert_eq!((provider.seen("").len(), mock.calls()), (1, 1));

    for change in [json!({ "cache": "1ms" }), json!({ "client_id": "other" })] {
        gateway.setup.clone().config(json!({ "auth": { "introspection": change } }));
        gateway.reload().await;
        assert_eq!(read_status(&gateway, "good").await, 503, "{change}");
    }
    assert_eq!((provider.seen("").len(), mock.calls()), (3, 1));
}

#[tokio::test]
async fn known_opaque_tokens_are_not_rate_limited_after_a_reload() {
    let (mock, provider) = (Mock::start().await, introspection_provider().await);
    let gateway = introspecting(&mock, &provider, "1ms").start().await;
    let tokens = Vec::from_iter((0..200).map(|number| format!("good-{number}")));
    for token in &tokens {
        eventually("the first check", async || read_status(&gateway, token).await == 200).await;
    }
    for change in [json!({}), json!({ "url": format!("{}/moved", provider.url) })] {
        gateway.setup.clone().config(json!({ "auth": { "introspection": change } }));
        gateway.reload().await;
        assert_eq!(join_all(tokens.iter().map(|token| read_status(&gateway, token))).await, [200; 200], "{change}");
    }
    assert_eq!(provider.seen("").iter().filter(|seen| seen.uri.ends_with("/moved")).count(), 200);
}

#[tokio::test]
async fn a_reload_fetches_no_keys_and_checks_verified_tokens_against_the_new_settings() {
    let (mock, provider, signer) = (Mock::start().await, Mock::start().await, Signer::new("EdDSA", "k"));
    let issuer = publish(&provider, &[&signer]);
    let settings = |change: Value| {
        let mut jwt = json!({ "issuer": issuer, "audiences": [AUDIENCE], "jwks_url": format!("{issuer}/keys") });
        merge(&mut jwt, change);
        json!({ "auth": { "jwt": [jwt] } })
    };
    let gateway = Setup::new(&mock).config(settings(json!({}))).policy(SUPPORT_MAY_READ).start().await;
    let token = signer.token(json!({ "iss": issuer, "groups": ["support"] }));
    assert_eq!(read_status(&gateway, &token).await, 403);
    for (change, status) in [
        (json!({ "roles_claim": "groups", "name": "renamed" }), 200),
        (json!({ "audiences": ["other"] }), 401),
        (json!({ "algorithms": ["RS256"] }), 401),
        (json!({}), 403),
    ] {
        gateway.setup.clone().config(settings(change.clone()));
        gateway.reload().await;
        assert_eq!(read_status(&gateway, &token).await, status, "{change}");
    }
    gateway.audited(json!({ "issuer": "renamed" })).await;
    assert_eq!(provider.seen("").len(), 1);

    let other = Mock::start().await;
    let other_url = publish(&other, &[&Signer::new("EdDSA", "k")]) + "/keys";
    gateway.setup.clone().config(settings(json!({ "jwks_url": other_url })));
    gateway.reload().await;
    assert_eq!((read_status(&gateway, &token).await, mock.calls()), (401, 1));
}

/// Sends each token in the background.
fn send_all(gateway: &Gateway, tokens: impl IntoIterator<Item = String>) -> tokio::task::JoinSet<Answer> {
    let clients = tokens.into_iter().map(|token| gateway.client(&token));
    clients.map(|client| async move { client.call("read", json!({})).await }).collect()
}

#[tokio::test]
async fn waits_for_introspection_are_bounded_across_a_reload_and_known_callers_get_through() {
    let (mock, provider, signer) = (Mock::start().await, introspection_provider().await, Signer::new("EdDSA", "k"));
    let setup = introspecting(&mock, &provider, "1ms").trusting(&signer);
    let gateway = setup.config(json!({ "limits": { "calls": 4 } })).start().await;
    assert_eq!(read_status(&gateway, "good").await, 200);

    let waiting = send_all(&gateway, (0..4).map(|number| format!("hang-{number}")));
    provider.awaits("POST", 5).await;
    gateway.reload().await;
    for token in ["hang-0", "hang-new"] {
        gateway.client(token).call("read", json!({})).await.with_status(503).is("OVERLOADED");
    }
    assert_eq!((provider.seen("").len(), mock.calls()), (5, 1));
    for token in ["alice", &signer.token(json!({})), "good"] {
        assert_eq!(read_status(&gateway, token).await, 200);
    }
    assert_eq!(provider.seen("").len(), 6);

    for answer in waiting.join_all().await {
        answer.with_status(503).is("UPSTREAM_UNAVAILABLE");
    }
    assert_eq!(read_status(&gateway, "good-new").await, 200);
}

#[tokio::test]
async fn waits_to_check_known_tokens_again_are_bounded_for_each_token_and_in_all() {
    let (mock, provider) = (Mock::start().await, introspection_provider().await);
    let limits = json!({ "limits": { "calls": 3, "calls_per_caller": 2 } });
    let gateway = introspecting(&mock, &provider, "1ms").config(limits).start().await;
    for token in ["good-a", "good-b", "good-c"] {
        assert_eq!(read_status(&gateway, token).await, 200);
    }
    provider.on_async("POST", |_| std::future::pending());

    let mut same_token = send_all(&gateway, vec!["good-a".to_owned(); 3]);
    same_token.join_next().await.unwrap().unwrap().with_status(503).is("OVERLOADED");
    let _other_token = send_all(&gateway, ["good-b".to_owned()]);
    provider.awaits("POST", 5).await;
    gateway.client("good-c").call("read", json!({})).await.with_status(503).is("OVERLOADED");
    assert_eq!((provider.seen("").len(), mock.calls()), (5, 3));
}

#[tokio::test]
async fn waits_for_signing_keys_are_bounded() {
    let (mock, provider, signer) = (Mock::start().await, Mock::start().await, Signer::new("EdDSA", "k"));
    provider.on_async("GET", |_| std::future::pending());
    let jwt = json!([{ "issuer": ISSUER, "audiences": [AUDIENCE], "jwks_url": provider.url }]);
    let gateway = Setup::new(&mock).config(json!({ "auth": { "jwt": jwt }, "limits": { "calls": 4 } })).start().await;
    let mut requests = send_all(&gateway, vec![signer.token(json!({})); 10]);
    for _ in 0..6 {
        requests.join_next().await.unwrap().unwrap().with_status(503).is("OVERLOADED");
    }
    assert_eq!(read_status(&gateway, "alice").await, 200);
    for answer in requests.join_all().await {
        answer.with_status(503).is("UPSTREAM_UNAVAILABLE");
    }
    assert_eq!((provider.seen("").len(), mock.calls()), (1, 1));
}
