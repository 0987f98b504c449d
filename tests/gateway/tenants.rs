//! Write records of callers who act for several tenants, or whose subject has changed.

use crate::support::mock::body;
use crate::support::tokens::{AUDIENCE, ISSUER, Signer, now};
use crate::support::*;

const INJECTS_TENANT: &str = "inject: { tenant: '${caller.claims.tenant}' }";

/// Carol, with a token for one tenant.
fn acting_for(gateway: &Gateway, signer: &Signer, tenant: &str) -> Client {
    gateway.client(&signer.token(json!({ "tenant": tenant })))
}

#[tokio::test]
async fn another_tenants_write_never_gets_the_stored_result() {
    let (signer, provider) = (Signer::new("EdDSA", "k"), Mock::start().await);
    provider.on("POST", |_| body("application/json", r#"{"access_token":"exchanged-token"}"#));
    let oauth = json!({ "token_url": provider.url, "client_id": "gate", "client_secret": "secret" });
    let secrets = json!({
        "folder": { "dir": "keys", "by": "caller.claims.tenant" }, "exchanged": { "token_exchange": oauth },
    });
    for store in STORES {
        for (upstream, settings) in [
            (json!({}), INJECTS_TENANT),
            (json!({}), "inject: { key: '${secrets.folder}' }"),
            (json!({ "headers": { "X-Tenant": "${caller.claims.tenant}" } }), ""),
            (json!({ "query": { "key": "${secrets.folder}" } }), ""),
            (json!({ "headers": { "X-Key": "${secrets.exchanged}" } }), ""),
        ] {
            let mock = Mock::start().await;
            let setup = Setup::new(&mock).store(store).trusting(&signer).config(json!({ "secrets": secrets }));
            setup.write("keys/acme", "key-of-acme");
            setup.write("keys/globex", "key-of-globex");
            let setup = setup.upstream(upstream).tool(&format!("write: {{ effect: write, {settings} }}"));
            let gateway = setup.start().await;
            let [acme, globex] = ["acme", "globex"].map(|tenant| acting_for(&gateway, &signer, tenant));
            acme.write("k", json!({})).await.is("ok");
            for arguments in [json!({}), json!({ "other": 1 })] {
                assert!(!globex.write("k", arguments).await.is("DUPLICATE_REQUEST").text.contains("run 1"));
            }
            acme.write("k", json!({})).await.is("replayed");
            assert_eq!(mock.calls(), 1);
        }
    }
}

#[tokio::test]
async fn a_renewed_token_and_a_rotated_secret_still_replay() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let headers = json!({ "X-Key": "${secrets.key}", "X-Token": "${caller.claims.jti}", "X-Roles": "${caller.roles}" });
    let setup = Setup::new(&mock).trusting(&signer).upstream(json!({ "headers": headers }));
    let setup = setup.config(json!({ "secrets": { "key": { "dir": "keys", "by": "caller.claims.tenant" } } }));
    setup.write("keys/acme", "first-key");
    let mut gateway = setup.start().await;
    let first = signer.token(json!({ "tenant": "acme", "jti": "1", "roles": ["a", "b"], "team": "blue" }));
    gateway.client(&first).write("k", json!({})).await.is("ok");
    gateway.stop().await;

    setup.write("keys/acme", "second-key");
    let gateway = setup.start().await;
    let renewed = signer.token(json!({ "tenant": "acme", "jti": "2", "roles": ["b", "a"], "exp": now() + 7200 }));
    gateway.client(&renewed).write("k", json!({})).await.is("replayed");
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn by_gives_each_tenant_its_own_records() {
    let signer = Signer::new("EdDSA", "k");
    for store in STORES {
        let mock = Mock::start().await;
        let tools = "'*': { idempotency: { by: caller.claims.tenant } }
  write: { idempotency: { ttl: 1h } }
  plain: { idempotency: { key: { from: [order] }, scope: global } }";
        let gateway = Setup::new(&mock).store(store).trusting(&signer).tool(tools).start().await;
        for outcome in ["ok", "replayed"] {
            for (tenant, result) in [("acme", "run 1"), ("globex", "run 2")] {
                let answer = acting_for(&gateway, &signer, tenant).write("k", json!({})).await;
                assert_eq!(answer.is(outcome).said(), result);
            }
        }
        for claims in [json!({}), json!({ "tenant": "" }), json!({ "tenant": ["acme"] })] {
            gateway.client(&signer.token(claims)).write("k", json!({})).await.is("FORBIDDEN");
        }
        let order = json!({ "order": 7 });
        gateway.alice().call("plain", order.clone()).await.is("ok");
        acting_for(&gateway, &signer, "acme").call("plain", order.clone()).await.is("DUPLICATE_REQUEST");
        acting_for(&gateway, &signer, "globex").call("plain", order).await.is("ok");
        assert_eq!(mock.calls(), 4);
    }
}

#[tokio::test]
async fn check_and_test_know_by() {
    let setup = Setup::new(&Mock::start().await);
    let with = |settings: &str| setup.clone().tool(&format!("write: {{ idempotency: {{ {settings} }} }}"));
    for (settings, cause) in [
        ("by: args.tenant", "may read only `caller`"),
        ("by: caller.claims.tenant + tool", "may read only `caller`"),
        ("by: string(now)", "may read only `caller`"),
        ("by: caller.tenant", "has no field `tenant`"),
        ("by: caller", "names nothing"),
        ("by: caller.subject", "names nothing"),
        ("by: caller.claims.tenant, key: none", "keeps no records"),
    ] {
        let ran = with(settings).cli("check").await;
        assert_eq!(ran.status, 1, "{settings}");
        assert_has(ran.out + &ran.err, cause);
    }
    let tests = "version: 1\nupstream: up\ntests:
  - { name: with, caller: { claims: { tenant: acme } }, tool: write, expect: allow }
  - { name: without, caller: { subject: rita }, tool: write, expect: FORBIDDEN }";
    setup.write("policies/up.test.yaml", tests);
    let ran = with("by: caller.claims.tenant").cli("test").await;
    assert_eq!(ran.status, 0, "{}{}", ran.out, ran.err);
}

/// A setup on a store of format 1, from this folder of `tests/fixtures`. Its records note no claims.
fn on_fixture(folder: &str, mock: &Mock, redis: Option<&Redis>) -> Setup {
    let setup = Setup::new(mock);
    let Some(redis) = redis else {
        std::fs::copy(repository(&format!("tests/fixtures/{folder}/toolgate.db")), setup.path("toolgate.db")).unwrap();
        return setup;
    };
    let dump: Value = serde_json::from_str(&source(format!("tests/fixtures/{folder}/redis.json"))).unwrap();
    for (key, fields) in dump.as_object().unwrap() {
        for (name, value) in fields.as_object().unwrap() {
            redis::cmd("HSET").arg(key).arg(name).arg(value.as_str()).exec(&mut redis.connection()).unwrap();
        }
    }
    setup.redis(redis)
}

/// The keys and arguments of format 1's records for `write`, and what a retry of each gets.
fn stored_writes() -> [(&'static str, Value, &'static str); 5] {
    [
        ("done", json!({ "a": [1, 2.5, "é", null, true], "b": { "c": 9007199254740993u64 } }), "replayed"),
        ("error", json!({ "rpc_error": -32603 }), "replayed"),
        ("unknown", json!({ "hang_up": true }), "OUTCOME_UNKNOWN"),
        ("running", json!({ "hold": true }), "OUTCOME_UNKNOWN"),
        ("waiting", json!({}), "OUTCOME_UNKNOWN"),
    ]
}

#[tokio::test]
async fn a_record_that_notes_no_claims_matches_any_and_does_not_run_again() {
    for redis in [None, Some(Redis::start(""))] {
        let mock = Mock::start().await;
        let tools = format!(
            "write: {{ effect: write, {INJECTS_TENANT} }}\n  plain: {{ idempotency: {{ key: {{ from: [order] }} }} }}"
        );
        let headers = json!({ "headers": { "X-Team": "${caller.claims.team}" } });
        let gateway = on_fixture("format-1", &mock, redis.as_ref()).upstream(headers).tool(&tools).start().await;
        for (key, arguments, outcome) in stored_writes() {
            gateway.alice().write(key, arguments).await.is(outcome);
        }
        gateway.alice().call("plain", json!({ "order": 7 })).await.is("replayed");
        assert_eq!(mock.calls(), 0);
    }
}

/// Takes the tokens of a provider that names the client `alice` and no `sub`. A token is its user's name, except that
/// `client` has no user.
async fn introspecting(setup: Setup) -> (Setup, Mock) {
    let provider = Mock::start().await;
    provider.on("POST", |seen| {
        let token = seen.text.trim_start_matches("token=").split('&').next().unwrap();
        let mut answer = json!({ "active": true, "client_id": "alice", "aud": AUDIENCE, "token_type": "Bearer" });
        if token != "client" {
            answer["username"] = token.into();
        }
        body("application/json", answer.to_string())
    });
    let settings = json!({
        "issuer": ISSUER, "name": "provider", "url": provider.url, "client_id": "gate", "client_secret": "secret",
        "audiences": [AUDIENCE],
    });
    (setup.config(json!({ "auth": { "api_keys": null, "introspection": settings } })), provider)
}

#[tokio::test]
async fn a_write_that_was_stored_under_the_client_id_does_not_run_again_for_its_user() {
    for store in STORES {
        let mock = Mock::start().await;
        let (setup, _provider) = introspecting(Setup::new(&mock).store(store)).await;
        let gateway = setup.start().await;
        gateway.client("client").write("k", json!({ "n": 1 })).await.is("ok");
        let [carol, dave] = ["carol", "dave"].map(|user| gateway.client(user));
        assert!(!carol.write("k", json!({ "n": 1 })).await.is("DUPLICATE_REQUEST").text.contains("run 1"));
        assert_eq!(mock.calls(), 1);
        for outcome in ["ok", "replayed"] {
            assert_eq!(dave.write("k", json!({ "n": 2 })).await.is(outcome).said(), "run 2");
        }
    }
}

/// 6aa8d4b stored this write of Carol's, and took her for the client.
#[tokio::test]
async fn a_record_of_format_1_does_not_run_again_for_a_user_of_its_client_id() {
    for redis in [None, Some(Redis::start(""))] {
        let mock = Mock::start().await;
        let (setup, _provider) = introspecting(on_fixture("format-1-introspection", &mock, redis.as_ref())).await;
        let gateway = setup.start().await;
        for (token, outcome) in [("carol", "DUPLICATE_REQUEST"), ("dave", "DUPLICATE_REQUEST"), ("client", "replayed")]
        {
            gateway.client(token).write("k", json!({ "n": 1 })).await.is(outcome);
        }
        assert_eq!(mock.calls(), 0);
    }
}

#[tokio::test]
async fn a_derived_key_that_the_client_has_used_refuses_its_user_and_names_the_record() {
    let mock = Mock::start().await;
    let (setup, _provider) =
        introspecting(Setup::new(&mock).tool("plain: { idempotency: { key: { from: [order] } } }")).await;
    let gateway = setup.start().await;
    gateway.client("client").call("plain", json!({ "order": 1, "amount": 1 })).await.is("ok");
    let answer = gateway.client("carol").call("plain", json!({ "order": 1, "amount": 2 })).await;
    let hint = answer.is("DUPLICATE_REQUEST").refusal()["hint"].to_string();
    let record = hint.split(' ').find(|word| word.len() == 32).unwrap();
    assert_has(setup.cli(&format!("writes show {record}")).await.out, "done");
    assert_eq!(mock.calls(), 1);
}
