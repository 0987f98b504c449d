//! The page that starts a login, and the callback that ends it.

use super::*;
use crate::support::mock::body;

const UNKNOWN_STATE: &str = "not begun in this browser, has been used already, or is over ten minutes old";

/// `callback` with one parameter replaced, or taken out.
fn changed(callback: &str, name: &str, value: Option<&str>) -> String {
    let mut query = fields(callback.split_once('?').unwrap().1);
    query.remove(name);
    query.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    format!("{CALLBACK}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

async fn assert_nobody_is_connected(gateway: &Gateway) {
    for caller in ["alice", "bob"] {
        read(&gateway.client(caller)).await.is("LOGIN_REQUIRED");
    }
    assert_eq!(logins(gateway, "connected").await, 0.0);
}

#[tokio::test]
async fn the_link_shows_what_is_asked_and_only_its_form_starts_a_login() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let stranger = Browser::new(&gateway.base).get(CONNECT).await;
    assert_has(stranger.with_status(303).header("location").unwrap(), "/console/login");
    let browser = sign_in(&gateway, "alice").await;
    let page = browser.get(CONNECT).await;
    for part in ["Server 127.0.0.1", "Permissions read", "alice"] {
        assert_has(text_of(page.with_status(200)), part);
    }
    browser.post(CONNECT, &[]).await.with_status(403);
    browser.get("/console/connect/unknown").await.with_status(404);
    assert!(hosted.provider.mock().seen("POST").is_empty());

    let [first, second] =
        [authorization_url(&browser).await, authorization_url(&browser).await].map(|it| query_of(&it));
    assert_eq!(first["redirect_uri"], format!("{PUBLIC_URL}{CALLBACK}"));
    for name in ["state", "code_challenge"] {
        assert!(first[name] != second[name] && first[name].len() >= 22, "{first:?}");
    }
}

#[tokio::test]
async fn a_login_ends_at_another_replica_and_only_once() {
    let hosted = Hosted::start().await;
    let setup = hosted.setup().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let browser = sign_in(&first, "alice").await;
    let callback = hosted.consent(&browser, "alice").await;
    let tabs = [&first, &second, &second].map(|replica| browser.copy_at(&replica.base));
    let answers = futures_util::future::join_all(tabs.iter().map(|tab| tab.get(&callback))).await;
    let mut statuses = Vec::from_iter(answers.iter().map(|answer| answer.status));
    statuses.sort_unstable();
    assert_eq!((statuses, hosted.provider.posts("/token").len()), (vec![303, 400, 400], 1));
    read(&first.alice()).await.is("ok");

    let callback = hosted.consent(&browser, "second").await;
    let answer = tabs[1].get(&callback).await;
    assert_eq!(answer.with_status(303).header("location"), Some("/console/connections"));
    browser.submit(DISCONNECT, &[]).await.with_status(303);
    assert_has(text_of(tabs[0].get(&callback).await.with_status(400)), UNKNOWN_STATE);
    read(&first.alice()).await.is("LOGIN_REQUIRED");
}

#[tokio::test]
async fn a_callback_with_a_bad_parameter_stores_nothing_and_says_why() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let browser = sign_in(&gateway, "alice").await;
    let (long, with_slash) = ("a".repeat(5000), format!("{}/", hosted.provider.issuer));
    for (name, value, cause) in [
        ("state", None, "no `state`"),
        ("state", Some(""), "no `state`"),
        ("state", Some("0123456789abcdef0123456789abcdef"), UNKNOWN_STATE),
        ("state", Some(&long), UNKNOWN_STATE),
        ("iss", None, "iss"),
        ("iss", Some("http://localhost:1"), "iss"),
        ("iss", Some(&with_slash), "iss"),
        ("code", None, "code"),
        ("error", Some("access_denied"), "cancelled"),
        ("error", Some("<script>"), "script"),
    ] {
        let page = browser.get(&changed(&hosted.consent(&browser, "alice").await, name, value)).await;
        assert_has(text_of(page.with_status(400)), cause);
        assert!(!page.text.contains("<script>"));
    }
    assert!(hosted.provider.posts("/token").is_empty());
    assert_nobody_is_connected(&gateway).await;
    let line = gateway.audited(json!({ "method": "console/connect", "name": "up", "subject": "alice" })).await;
    assert_ne!(line["outcome"], "ok");
}

#[tokio::test]
async fn a_provider_that_does_not_promise_iss_may_leave_it_out_but_not_get_it_wrong() {
    let hosted = Hosted::start().await;
    merge(&mut hosted.provider.state().metadata, json!({ "authorization_response_iss_parameter_supported": null }));
    let gateway = hosted.setup().start().await;
    let browser = sign_in(&gateway, "alice").await;
    for (iss, status) in [(Some("http://localhost:1"), 400), (None, 303)] {
        browser.get(&changed(&hosted.consent(&browser, "alice").await, "iss", iss)).await.with_status(status);
    }
}

#[tokio::test]
async fn a_callback_is_good_only_in_the_session_and_for_the_upstream_that_began_it() {
    let hosted = Hosted::start().await;
    let twin = json!({ "upstreams": { "twin": { "url": hosted.server.url, "login": {} } } });
    let gateway = hosted.setup().config(twin).start().await;
    let browser = sign_in(&gateway, "alice").await;
    for other_session in [sign_in(&gateway, "bob").await, sign_in(&gateway, "alice").await] {
        let page = other_session.get(&hosted.consent(&browser, "bob").await).await;
        assert_has(text_of(page.with_status(400)), UNKNOWN_STATE);
    }
    let callback = hosted.consent(&browser, "bob").await;
    assert_ne!(Browser::new(&gateway.base).get(&callback).await.header("location"), Some("/console/connections"));
    browser.get(&callback.replace("/up/", "/twin/")).await.with_status(400);
    assert!(hosted.provider.posts("/token").is_empty());
    assert_nobody_is_connected(&gateway).await;
}

#[tokio::test]
async fn a_state_expires_in_ten_minutes() {
    let (hosted, redis) = (Hosted::start().await, Redis::start(""));
    let gateway = hosted.setup().redis(&redis).start().await;
    hosted.connect(&gateway, "bob").await;
    let browser = sign_in(&gateway, "alice").await;
    let keys = || redis::cmd("KEYS").arg("*").query::<Vec<String>>(&mut redis.connection()).unwrap();
    let before = keys();
    let callback = hosted.consent(&browser, "alice").await;
    for key in keys().iter().filter(|key| !before.contains(key)) {
        let seconds: i64 = redis::cmd("TTL").arg(key).query(&mut redis.connection()).unwrap();
        assert!((540..=600).contains(&seconds), "{key}: {seconds}");
        redis.ask(&format!("EXPIRE {key} 0"));
    }
    assert_has(text_of(browser.get(&callback).await.with_status(400)), UNKNOWN_STATE);
    assert_eq!(hosted.provider.posts("/token").len(), 1);
}

#[tokio::test]
async fn a_code_that_gives_no_usable_token_stores_nothing() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let (browser, elsewhere) = (sign_in(&gateway, "alice").await, Mock::start().await);
    authorization_url(&browser).await;
    let answers: [(Fault, &str); 8] = [
        (|_| oauth_error("invalid_grant"), "invalid_grant"),
        (|_| status(500), "500"),
        (|url| with(status(307), "location", url), "307"),
        (|_| body("text/html", "<p>Welcome"), "token"),
        (|_| json_response(200, &json!({ "error": "bad_verification_code" })), "no token"),
        (|_| json_response(200, &json!({ "access_token": "", "token_type": "Bearer" })), "token"),
        (|_| json_response(200, &json!({ "access_token": "a\r\nx-extra: b", "token_type": "Bearer" })), "token"),
        (|_| json_response(200, &json!({ "access_token": "a".repeat(2 << 20), "token_type": "Bearer" })), "larger"),
    ];
    for (answer, cause) in answers {
        let url = elsewhere.url.clone();
        hosted.provider.mock().on("POST", move |_| answer(&url));
        let page = browser.get(&hosted.consent(&browser, "alice").await).await;
        assert!(page.status >= 400, "{cause}: {page:?}");
        assert_has(text_of(&page), cause);
    }
    assert!(elsewhere.seen("").is_empty());
    assert_nobody_is_connected(&gateway).await;
}
