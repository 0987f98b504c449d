//! Who may use the console: keys, sessions, roles, and requests from other sites.

use crate::support::console::{Browser, console_key};
use crate::support::tokens::Signer;
use crate::support::*;

const ANY_WRITE: &str = "/writes/00000000000000000000000000000000/resolve";

async fn is_signed_in(browser: &Browser) -> bool {
    browser.get("/api/me").await.status == 200
}

#[tokio::test]
async fn there_is_no_console_unless_it_is_configured() {
    let gateway = Setup::new(&Mock::start().await).start().await;
    for path in ["/console", "/console/login", "/api/me", "/api/openapi.json"] {
        Browser::new(&gateway.base).get(path).await.with_status(404);
    }
    let _ = gateway.setup.clone().console();
    gateway.reload().await;
    gateway.api("manager").get("/me").await.with_status(200);
}

#[tokio::test]
async fn no_credential_works_on_both_sides() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let setup = Setup::new(&mock).trusting(&signer).console();
    let gateway = setup.config(json!({ "console": { "operators": { "roles": ["support"] } } })).start().await;
    for credential in ["alice", &signer.token(json!({ "roles": ["support"] }))] {
        gateway.client(credential).call("read", json!({})).await.is("ok");
        let refused = gateway.api(credential).get("/me").await;
        assert_eq!(refused.with_status(401).body["error"], "UNAUTHENTICATED");
        let browser = Browser::new(&gateway.base);
        assert_eq!(
            browser.post("/console/login", &[("key", credential)]).await.with_status(401).header("set-cookie"),
            None
        );
        browser.header("authorization", &format!("Bearer {credential}")).get("/console/writes").await.with_status(303);
    }
    gateway.client("manager").call("read", json!({})).await.with_status(401);
    gateway.signed_in("manager").await.at("/mcp/up").call("read", json!({})).await.with_status(401);
    assert_eq!(mock.calls(), 2);
    gateway.audited(json!({ "method": "console/sign-in", "name": "key", "outcome": "UNAUTHENTICATED" })).await;
    gateway.audited(json!({ "method": "console/sign-in", "address": "127.0.0.1" })).await;
    gateway
        .audited(json!({ "method": "console/sign-in", "issuer": "api-key", "subject": "manager", "outcome": "ok" }))
        .await;
    assert_eq!(gateway.metric(&["toolgate_console_sign_ins_total", "UNAUTHENTICATED"]).await, 2.0);
    assert_eq!(gateway.metric(&["toolgate_console_refusals_total", "UNAUTHENTICATED"]).await, 2.0);
}

#[tokio::test]
async fn the_command_makes_a_key_that_stands_for_an_issuers_subject() {
    let setup = Setup::new(&Mock::start().await).trusting(&Signer::new("EdDSA", "k"));
    assert_has(setup.cli("api-key m --console").await.out, "console.api_keys");
    let made =
        setup.cli(&format!("api-key m --console --role manager --issuer {} --json", tokens::ISSUER)).await.json();
    let gateway = setup.config(json!({ "console": { "api_keys": [made["entry"]] } })).start().await;
    let me = gateway.api(made["key"].as_str().unwrap()).get("/me").await.body;
    let expected =
        json!({ "issuer": tokens::ISSUER, "subject": "m", "roles": ["manager"], "operator": false, "auditor": false });
    assert_eq!(me, expected);
}

#[tokio::test]
async fn each_role_gets_its_own_pages() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    for (key, first_page, links, status) in
        [("manager", "approvals", 1, 403), ("auditor", "overview", 5, 403), ("operator", "overview", 7, 200)]
    {
        let browser = gateway.signed_in(key).await;
        assert_eq!(browser.get("/console/").await.header("location").unwrap(), format!("/console/{first_page}"));
        let page = browser.get("/console/writes").await;
        let navigation = page.with_status(status).text.split(['\n']).skip_while(|line| !line.contains("<nav"));
        assert_eq!(
            navigation.take_while(|line| !line.contains("</nav")).filter(|it| it.contains("href")).count(),
            links
        );
        gateway.api(key).get("/writes").await.with_status(status);
    }
    let refusal =
        json!({ "method": "console/request", "name": "GET /api/writes", "subject": "auditor", "outcome": "FORBIDDEN" });
    gateway.audited(refusal).await;
}

#[tokio::test]
async fn a_session_works_at_every_replica_until_it_is_ended_at_one() {
    let setup = Setup::new(&Mock::start().await).console().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let (browser, other_device) = (first.signed_in("manager").await, first.signed_in("manager").await);
    let copies = [&first, &second].map(|gateway| browser.copy_at(&gateway.base));
    assert!(is_signed_in(&copies[1]).await);

    let leaving = browser.copy_at(&second.base);
    leaving.submit("/console/logout", &[]).await.with_status(303);
    assert_has(leaving.get("/console/login").await.text, "You have signed out.");
    assert!(!leaving.get("/console/login").await.text.contains("You have signed out."));
    for copy in copies {
        copy.get("/api/me").await.with_status(401);
    }
    assert!(is_signed_in(&other_device).await);
    first.audited(json!({ "method": "console/sign-out", "subject": "manager" })).await;
}

#[tokio::test]
async fn a_reload_applies_to_open_sessions() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    let browser = gateway.signed_in("operator").await;
    browser.get("/console/writes").await.with_status(200);
    let changed = |patch: Value| {
        let mut key = console_key("operator", "platform");
        merge(&mut key, patch);
        json!([key])
    };
    for (keys, status) in [
        (changed(json!({ "roles": ["security"] })), 403),
        (changed(json!({ "expires": "2020-01-01T00:00:00Z" })), 303),
        (changed(json!({ "subject": "successor" })), 303),
        (json!([]), 303),
    ] {
        let _ = gateway.setup.clone().config(json!({ "console": { "api_keys": keys } }));
        gateway.reload().await;
        browser.get("/console/writes").await.with_status(status);
    }
}

#[tokio::test]
async fn a_session_that_is_forged_expired_or_crowded_out_is_refused() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    let signed_in = Browser::new(&gateway.base).post("/console/login", &[("key", "manager")]).await;
    let cookie = signed_in.header("set-cookie").unwrap().split(';').next().unwrap();
    let status = async |cookie: &str| gateway.api("").at("/me").header("cookie", cookie).verb("GET").await.status;
    assert_eq!(status(&format!("other=1; {cookie}")).await, 200);
    let altered = format!("{}AAAA{}", &cookie[..40], &cookie[44..]);
    for forged in [&altered, &cookie[..cookie.len() - 4], "toolgate_session=manager", "toolgate_session="] {
        assert_eq!(status(forged).await, 401, "{forged}");
    }
    for _ in 0..16 {
        gateway.signed_in("manager").await;
    }
    assert_eq!(status(cookie).await, 401);

    let browser = gateway.signed_in("auditor").await;
    let _ = gateway.setup.clone().config(json!({ "console": { "session_lifetime": "1s" } }));
    gateway.reload().await;
    eventually("the session to expire", async || !is_signed_in(&browser).await).await;
}

#[tokio::test]
async fn a_blocked_person_loses_the_console_and_their_sessions_stay_ended() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    let (browser, api) = (gateway.signed_in("operator").await, gateway.api("operator"));
    assert_eq!(gateway.setup.cli("callers block operator").await.status, 0);
    eventually("the block", async || api.get("/me").await.status == 403).await;
    browser.get("/console/writes").await.with_status(403);
    Browser::new(&gateway.base).post("/console/login", &[("key", "operator")]).await.with_status(403);
    gateway.audited(json!({ "method": "console/sign-in", "subject": "operator", "outcome": "FORBIDDEN" })).await;

    assert_eq!(gateway.setup.cli("callers unblock operator").await.status, 0);
    eventually("the unblock", async || api.get("/me").await.status == 200).await;
    browser.get("/api/me").await.with_status(401);
    assert!(is_signed_in(&gateway.signed_in("operator").await).await);
}

#[tokio::test]
async fn without_the_store_no_session_is_trusted() {
    let mut redis = Redis::start("");
    let gateway = Setup::new(&Mock::start().await).console().redis(&redis).start().await;
    let browser = gateway.signed_in("operator").await;
    redis.kill();
    assert_has(&browser.get("/console/writes").await.with_status(503).text, "The store cannot be reached");
    Browser::new(&gateway.base).post("/console/login", &[("key", "operator")]).await.with_status(503);
    let (api, id) = (gateway.api("operator"), "0".repeat(32));
    assert_eq!(api.get("/writes").await.with_status(503).body["message"], "The store cannot be reached.");
    assert!(!api.get("/approvals").await.with_status(503).text.contains("decision"));
    let change = api.post(&format!("/writes/{id}/resolve"), json!({ "resolution": "done" })).await;
    assert_has(&change.with_status(503).text, "whether your change took effect");
    gateway.api("operator").get("/me").await.with_status(200);
}

#[tokio::test]
async fn a_change_from_another_site_is_refused_even_with_the_cookie_and_the_token() {
    let other = "https://app.example.com";
    let gateway =
        Setup::new(&Mock::start().await).console().config(json!({ "allowed_origins": [other] })).start().await;
    let browser = gateway.signed_in("operator").await;
    let resolve =
        async |browser: &Browser| browser.at(&format!("/api{ANY_WRITE}")).raw(r#"{"resolution":"done"}"#).await;
    for (name, value) in
        [("origin", other), ("origin", "null"), ("sec-fetch-site", "cross-site"), ("sec-fetch-site", "same-site")]
    {
        let foreign = browser.header(name, value);
        foreign.submit("/console/logout", &[]).await.with_status(403);
        let refused = resolve(&foreign).await;
        assert_eq!(
            (&refused.body["error"], refused.header("access-control-allow-origin")),
            (&json!("CROSS_SITE"), None)
        );
        let signing_in = foreign.post("/console/login", &[("key", "manager")]).await;
        assert_eq!(signing_in.with_status(403).header("set-cookie"), None);
    }
    let preflight = browser.at("/api/me").header("origin", other).header("access-control-request-method", "POST");
    assert_eq!(preflight.verb("OPTIONS").await.header("access-control-allow-origin"), None);

    let own = browser.header("origin", &gateway.base);
    let of_another_session = gateway.signed_in("operator").await.form_token().await;
    for fields in [&[][..], &[("form_token", of_another_session.as_str())]] {
        own.post("/console/logout", fields).await.with_status(403);
    }
    browser.get("/console/logout").await.with_status(405);
    resolve(&browser).await.with_status(403);
    resolve(&own).await.with_status(404);
    assert!(is_signed_in(&browser).await);
}

#[tokio::test]
async fn every_response_forbids_framing_and_foreign_scripts() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    let browser = gateway.signed_in("operator").await;
    for path in ["/console", "/console/login", "/console/writes", "/console/x", "/console/assets/icon.svg", "/api/x"] {
        let answer = browser.get(path).await;
        let policy = answer.header("content-security-policy").unwrap();
        for part in ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'", "form-action 'self'"] {
            assert_has(policy, part);
        }
        assert_eq!(
            (answer.header("x-frame-options"), answer.header("cache-control")),
            (Some("DENY"), Some("no-store"))
        );
    }
}

#[tokio::test]
async fn signing_in_returns_to_the_page_that_was_asked_for_and_never_leaves_the_console() {
    let mock = Mock::start().await;
    for (path, name) in [("", "__Host-"), ("/tools", "__Secure-"), ("/api", "__Secure-")] {
        let setup =
            Setup::new(&mock).console().config(json!({ "public_url": format!("https://mcp.example.com{path}") }));
        let gateway = setup.start().await;
        let wanted = format!("{path}/console/writes?after=1");
        // A proxy in front may or may not take the path off.
        for prefix in [path, ""] {
            let browser = Browser::new(&format!("{}{prefix}", gateway.base));
            let sent_on = browser.get("/console/writes?after=1").await;
            let next = wanted.replace('/', "%2F").replace('?', "%3F").replace('=', "%3D");
            assert_eq!(sent_on.header("location").unwrap(), format!("{path}/console/login?next={next}"));
            let signed_in = browser.post("/console/login", &[("key", "operator"), ("next", &wanted)]).await;
            assert_eq!(signed_in.header("location").unwrap(), wanted);
            let scope = format!("Path={}", if path.is_empty() { "/" } else { path });
            for part in [name, "HttpOnly", "SameSite=Lax", "; Secure", &scope, "Max-Age=3600"] {
                assert_has(signed_in.header("set-cookie").unwrap(), part);
            }
            assert_has(browser.get("/console/writes").await.text, &format!("href=\"{path}/console/assets/console.css"));
            assert!(is_signed_in(&browser).await);
            Client::new(&format!("{}{prefix}/mcp/up", gateway.base), "alice").call("read", json!({})).await.is("ok");
        }
        let climbing = format!("{path}/console/%2e%2e/..//other.example/console/");
        for next in
            ["https://other.example/console/", "//other.example/console/", "/\\other.example", "/mcp/up", &climbing]
        {
            let answer =
                Browser::new(&gateway.base).post("/console/login", &[("key", "operator"), ("next", next)]).await;
            assert_eq!(answer.header("location").unwrap(), format!("{path}/console"), "{next}");
        }
    }
}

#[tokio::test]
async fn the_api_has_one_shape_for_all_errors() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    let api = gateway.api("operator");
    let long_note = |length| json!({ "resolution": "done", "note": "x".repeat(length) });
    for (answer, status, code) in [
        (api.get("/writes?state=odd").await, 400, "INVALID_REQUEST"),
        (api.at(ANY_WRITE).raw("{").await, 400, "INVALID_REQUEST"),
        (api.at(ANY_WRITE).raw(r#"{"resolution":"done","resolution":"not_run"}"#).await, 400, "INVALID_REQUEST"),
        (api.post(ANY_WRITE, long_note(2001)).await, 400, "INVALID_REQUEST"),
        (api.post(ANY_WRITE, long_note(300_000)).await, 413, "TOO_LARGE"),
        (api.post(ANY_WRITE, long_note(10)).await, 404, "NOT_FOUND"),
        (api.at("/nothing").verb("GET").await, 404, "NOT_FOUND"),
        (api.at("/me").verb("DELETE").await, 405, "METHOD_NOT_ALLOWED"),
    ] {
        assert_eq!(answer.with_status(status).body["error"], code);
        assert!(answer.body["message"].is_string());
    }
}

#[tokio::test]
async fn the_published_document_is_the_served_one_and_every_route_in_it_needs_a_key() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    let published = source("docs/schemas/api.json");
    assert!(gateway.setup.cli("schema api").await.out == published, "run: toolgate schema api > docs/schemas/api.json");
    let mut document: Value = serde_json::from_str(&published).unwrap();
    document["servers"] = json!([{ "url": gateway.base }]);
    assert_eq!(gateway.api("").at("/openapi.json").verb("GET").await.body, document);

    for (template, item) in document["paths"].as_object().unwrap() {
        let path = template["/api".len()..].replace(['{', '}'], "");
        for method in item.as_object().unwrap().keys() {
            let send = async |key| match method.as_str() {
                "get" => gateway.api(key).get(&path).await,
                _ => gateway.api(key).post(&path, json!({})).await,
            };
            send("").await.with_status(401);
            send("alice").await.with_status(401);
            let answer = send("operator").await;
            assert!(answer.status < 500 && !answer.text.contains("nothing at this address"), "{path}: {answer:?}");
        }
    }
}

#[tokio::test]
async fn check_reports_a_console_that_is_not_safe() {
    let jwt = |issuer: &str| json!({ "jwt": [{ "name": "corp", "issuer": issuer, "audiences": ["agents"] }] });
    let login = |issuer: &str, client: &str| json!({ "login": { "issuer": issuer, "client_id": client } });
    let mut of_no_issuer = console_key("m", "manager");
    of_no_issuer["issuer"] = json!("crop");
    for (patch, message) in [
        (json!({ "console": { "api_keys": [console_key("alice", "manager")] } }), "also in `auth.api_keys`"),
        (json!({ "console": { "api_keys": [console_key("m", "a"), console_key("m", "b")] } }), "listed twice"),
        (json!({ "console": { "api_keys": [of_no_issuer] } }), "has no issuer `crop`"),
        (json!({ "console": { "operators": { "issuers": ["crop"] } } }), "has no issuer `crop`"),
        (json!({ "console": login("crop", "console") }), "`auth.jwt` has no issuer `crop`"),
        (json!({ "console": login("corp", "console") }), "must name `issuers`"),
        (json!({ "console": login("corp", "agents") }), "accept this client's tokens too"),
        (
            json!({ "console": login("corp", "c"), "auth": jwt("https://login.microsoftonline.com/t/v2.0") }),
            "subject_claim: oid",
        ),
        (json!({ "console": { "session_lifetime": "25h" } }), "between 1s and 24h"),
        (json!({ "public_url": "http://mcp.example.com" }), "must use https"),
    ] {
        let setup = Setup::of(json!({ "url": "http://127.0.0.1:1" })).console();
        let ran = setup.config(json!({ "auth": jwt("https://idp.example.com") })).config(patch).cli("check").await;
        assert_eq!(ran.status, 1, "{message}");
        assert_has(ran.out + &ran.err, message);
    }
}

#[tokio::test]
async fn the_api_refuses_what_it_would_otherwise_ignore() {
    let gateway = Setup::new(&Mock::start().await).console().start().await;
    let (api, id) = (gateway.api("operator"), "0".repeat(32));
    let resolve = format!("/writes/{id}/resolve");
    for (answer, part) in [
        (api.post(&format!("/approvals/{id}/deny"), json!({ "notes": "x" })).await, "Did you mean `note`?"),
        (api.post(&resolve, json!({ "resolution": "not_run", "Owner": "zz" })).await, "no member `Owner`"),
        (api.post(&resolve, json!({ "resolution": "done", "form_token": "x" })).await, "no member `form_token`"),
        (api.post(&format!("{resolve}?owner=zz"), json!({ "resolution": "done" })).await, "parameter `owner`"),
        (api.get("/approvals?stat=pending").await, "Did you mean `state`?"),
        (api.get("/me?verbose").await, "no query parameter `verbose`"),
        (api.get("/activity?outcome=refuse").await, "Did you mean `refused`?"),
        (api.get("/writes?after=x").await, "`after`"),
        (api.get("/approvals?after=000000000000001-").await, "`after`"),
        (api.get(&format!("/budgets?after=000000000000001-{id}")).await, "`after`"),
    ] {
        assert_eq!(answer.with_status(400).body["error"], "INVALID_REQUEST");
        assert_has(&answer.text, part);
    }
    gateway.signed_in("operator").await.get("/console/approvals?utm_source=mail").await.with_status(200);
}
