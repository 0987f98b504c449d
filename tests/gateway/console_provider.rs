//! Signing in to the console with OpenID Connect, at a provider that can get everything wrong. `console_browser` signs
//! in at a real one.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use url::form_urlencoded;

use crate::support::console::Browser;
use crate::support::mock::body;
use crate::support::tokens::{AUDIENCE, Signer, encode, now};
use crate::support::*;

struct Provider {
    server: Mock,
    issuer: String,
    signer: Signer,
}

/// A browser that has been sent to the provider, and the query that it was sent with.
struct Attempt {
    browser: Browser,
    query: HashMap<String, String>,
}

fn fields(encoded: &str) -> HashMap<String, String> {
    form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

impl Provider {
    /// `changes` are merged into its discovery document.
    async fn start(changes: Value) -> Self {
        let server = Mock::start().await;
        let issuer = format!("http://127.0.0.1:{}", server.port);
        let mut document = json!({
            "issuer": issuer, "subject_types_supported": ["public"],
            "authorization_endpoint": format!("{issuer}/authorize?tenant=1"), "token_endpoint": format!("{issuer}/token"),
        });
        merge(&mut document, changes);
        server.on("GET", move |_| body("application/json", document.to_string()));
        Self { server, issuer, signer: Signer::new("ES256", "k") }
    }

    /// `settings` are merged into the issuer's entry.
    fn setup(&self, settings: Value) -> Setup {
        let mut jwt =
            json!({ "name": "corp", "issuer": self.issuer, "audiences": [AUDIENCE], "jwks_file": "jwks.json" });
        merge(&mut jwt, settings);
        let login = json!({ "issuer": "corp", "client_id": "console", "client_secret": "${secrets.console}", "scopes": ["profile"] });
        let console = json!({ "login": login, "operators": { "roles": ["platform"] } });
        let secrets = json!({ "secrets": { "console": { "env": "CLIENT_SECRET" } } });
        Setup::new(&self.server)
            .env("CLIENT_SECRET", "a secret")
            .config(secrets)
            .trusting(&self.signer)
            .config(json!({ "auth": { "jwt": [jwt] }, "console": console }))
    }

    fn claims(&self, attempt: &Attempt, changes: Value) -> Value {
        let nonce = &attempt.query["nonce"];
        let mut claims =
            json!({ "iss": self.issuer, "aud": "console", "sub": "u1", "exp": now() + 600, "nonce": nonce });
        merge(&mut claims, changes);
        claims
    }

    fn will_issue(&self, id_token: String) {
        self.server.on("POST", move |_| body("application/json", json!({ "id_token": id_token }).to_string()));
    }

    /// Begins a sign-in, for which the provider will issue a good ID token but for `changes`.
    async fn attempt(&self, gateway: &Gateway, changes: Value) -> Attempt {
        self.attempt_in(Browser::new(&gateway.base), changes).await
    }

    async fn attempt_in(&self, browser: Browser, changes: Value) -> Attempt {
        let sent = browser.get("/console/login/provider?next=/console/writes").await;
        let query = fields(sent.with_status(303).header("location").unwrap().split_once('?').unwrap().1);
        let attempt = Attempt { browser, query };
        self.will_issue(self.signer.sign(&self.claims(&attempt, changes)));
        attempt
    }
}

impl Attempt {
    fn callback(&self) -> String {
        format!("/console/callback?code=the-code&state={}", self.query["state"])
    }

    async fn come_back(&self) -> Answer {
        self.browser.get(&self.callback()).await
    }

    async fn me(&self) -> Answer {
        self.browser.get("/api/me").await
    }
}

#[tokio::test]
async fn a_sign_in_begins_at_one_replica_ends_at_another_and_cannot_be_repeated() {
    let provider = Provider::start(json!({})).await;
    let setup = provider.setup(json!({ "roles_claim": "groups", "token_type": "at+jwt" })).store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    // So many groups would not fit in a cookie.
    let groups = Vec::from_iter((0..200).map(|number| format!("{number:036}")).chain(["platform".to_owned()]));
    let attempt = provider.attempt(&first, json!({ "groups": groups })).await;
    let query = ["tenant", "scope", "code_challenge_method"].map(|name| attempt.query[name].as_str());
    assert_eq!(query, ["1", "openid profile", "S256"]);

    let browser = attempt.browser.copy_at(&second.base);
    assert_eq!(browser.get(&attempt.callback()).await.header("location"), Some("/console/writes"));
    let me = browser.copy_at(&first.base).get("/api/me").await.body;
    assert_eq!((&me["issuer"], &me["subject"], &me["operator"]), (&json!("corp"), &json!("u1"), &json!(true)));
    let verifier = &fields(&provider.server.seen("POST")[0].text)["code_verifier"];
    assert_eq!(encode(digest(&SHA256, verifier.as_bytes())), attempt.query["code_challenge"]);
    first.audited(json!({ "method": "console/sign-in", "name": "provider", "issuer": "corp", "subject": "u1" })).await;

    // This browser still has the cookie of the sign-in, and this provider would take the code again.
    assert_has(&attempt.come_back().await.with_status(401).text, "already been used");
    attempt.me().await.with_status(401);
    assert_eq!(provider.server.seen("POST").len(), 1);
}

#[tokio::test]
async fn an_id_token_that_is_not_for_this_sign_in_is_refused() {
    let provider = Provider::start(json!({})).await;
    let gateway = provider.setup(json!({})).start().await;
    for changes in [
        json!({ "nonce": "another" }),
        json!({ "nonce": null }),
        json!({ "aud": AUDIENCE }),
        json!({ "aud": ["console", "agent"] }),
        json!({ "aud": ["console", "agent"], "azp": "agent" }),
        json!({ "iss": "https://other.example.com" }),
        json!({ "exp": now() - 1 }),
        json!({ "exp": null }),
        json!({ "nbf": now() + 500 }),
        json!({ "sub": null }),
    ] {
        let attempt = provider.attempt(&gateway, changes.clone()).await;
        assert_eq!((attempt.come_back().await.status, attempt.me().await.status), (401, 401), "{changes}");
    }
    let attempt = provider.attempt(&gateway, json!({})).await;
    let claims = provider.claims(&attempt, json!({}));
    for token in [
        Signer::new("ES256", "k").sign(&claims),
        format!("{}.{}.", encode(r#"{"alg":"none"}"#), encode(claims.to_string())),
        provider.signer.sign_with_header(json!({ "typ": "at+jwt" }), &claims),
    ] {
        provider.will_issue(token);
        attempt.come_back().await.with_status(401);
    }
    let good = provider.signer.sign(&claims);
    provider.will_issue(good.clone());
    attempt.come_back().await.with_status(303);
    gateway.client(&good).call("read", json!({})).await.with_status(401);
    gateway.api(&good).get("/me").await.with_status(401);
}

#[tokio::test]
async fn a_callback_counts_only_in_the_browser_that_began_the_sign_in() {
    let provider = Provider::start(json!({ "authorization_response_iss_parameter_supported": true })).await;
    let gateway = provider.setup(json!({})).start().await;
    let other = provider.attempt(&gateway, json!({})).await;
    let attempt = provider.attempt(&gateway, json!({})).await;
    let callback = format!("{}&iss={}", attempt.callback(), provider.issuer);
    for browser in [&other.browser, &Browser::new(&gateway.base)] {
        assert_has(&browser.get(&callback).await.with_status(401).text, "not begun in this browser");
    }
    for wrong in [attempt.callback(), format!("{}&iss=https://other.example.com", attempt.callback())] {
        attempt.browser.get(&wrong).await.with_status(401);
    }
    let declined = attempt.browser.get(&callback.replace("code=the-code", "error=%3Cb%3Edenied")).await;
    assert_has(&declined.with_status(401).text, "&#60;b&#62;denied");
    let cancelled = attempt.browser.get(&attempt.callback().replace("code=the-code", "error=access_denied")).await;
    assert_has(&cancelled.with_status(401).text, "The sign-in was cancelled, or the provider denied it.");
    assert!(provider.server.seen("POST").is_empty());
    attempt.browser.get(&callback).await.with_status(303);
}

#[tokio::test]
async fn subjects_that_may_be_pairwise_need_a_subject_claim() {
    for (types, claim, subject) in [
        (json!(["pairwise"]), None, None),
        (json!(["pairwise"]), Some("sub"), None),
        (json!(["pairwise"]), Some("oid"), Some("shared")),
        (json!(["public", "pairwise"]), None, None),
        (json!(["public", "pairwise"]), Some("sub"), Some("u1")),
        (Value::Null, None, None),
    ] {
        let provider = Provider::start(json!({ "subject_types_supported": types })).await;
        let gateway = provider.setup(json!({ "subject_claim": claim })).start().await;
        let Some(subject) = subject else {
            gateway.logs_line_with(&["ERROR", "pairwise", "subject_claim"]).await;
            assert_has(
                &Browser::new(&gateway.base).get("/console/login/provider").await.with_status(503).text,
                "pairwise",
            );
            continue;
        };
        let attempt = provider.attempt(&gateway, json!({ "oid": "shared" })).await;
        attempt.come_back().await.with_status(303);
        assert_eq!(attempt.me().await.body["subject"], subject);
    }
}

#[tokio::test]
async fn withheld_roles_make_no_operator_and_a_session_ends_with_its_client() {
    let provider = Provider::start(json!({})).await;
    let public_client = json!({ "console": { "login": { "client_secret": null } } });
    let gateway = provider.setup(json!({})).config(public_client).start().await;
    let attempt =
        provider.attempt(&gateway, json!({ "roles": ["platform"], "_claim_names": { "roles": "src1" } })).await;
    attempt.come_back().await.with_status(303);
    assert_eq!(attempt.me().await.body["operator"], false);
    let redeemed = &provider.server.seen("POST")[0];
    assert_eq!((redeemed.header("authorization"), &*fields(&redeemed.text)["client_id"]), (None, "console"));

    let _ = gateway.setup.clone().config(json!({ "console": { "login": { "client_id": "another" } } }));
    gateway.reload().await;
    attempt.me().await.with_status(401);
}

#[tokio::test]
async fn a_browser_can_have_eight_sign_ins_under_way() {
    let provider = Provider::start(json!({})).await;
    let gateway = provider.setup(json!({})).start().await;
    for (begun, expected) in [(2, 2), (11, 8)] {
        let mut browser = Browser::new(&gateway.base);
        let mut attempts = Vec::new();
        for _ in 0..begun {
            let attempt = provider.attempt_in(browser, json!({})).await;
            browser = attempt.browser.copy_at(&gateway.base);
            attempts.push(attempt);
        }
        let mut statuses = Vec::new();
        for attempt in &attempts {
            provider.will_issue(provider.signer.sign(&provider.claims(attempt, json!({}))));
            statuses.push(browser.get(&attempt.callback()).await.status);
        }
        assert_eq!(statuses.iter().filter(|status| **status == 303).count(), expected, "{statuses:?}");
        assert_eq!(statuses[begun - 1], 303);
    }
}
