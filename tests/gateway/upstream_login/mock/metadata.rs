//! Finding the provider. Every URL here is on loopback or has no host; `net::reach` tests which addresses are refused.

use super::*;
use crate::support::mock::{body, streamed};
use crate::support::pki::Authority;

/// Starts a login that must fail, and gives the text of the page.
async fn failure(browser: &Browser) -> String {
    let page = browser.submit(CONNECT, &[]).await;
    assert!(page.status >= 400, "{page:?}");
    text_of(&page)
}

#[tokio::test]
async fn resource_metadata_that_is_wrong_is_refused_with_its_cause() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let (browser, good) = (sign_in(&gateway, "alice").await, hosted.resource_metadata.lock().clone());
    for (changes, cause) in [
        (json!({ "resource": hosted.provider.issuer }), "resource"),
        (json!({ "resource": format!("{}/other", hosted.origin()) }), "resource"),
        (json!({ "resource": format!("{}/mc", hosted.origin()) }), "resource"),
        (json!({ "authorization_servers": [] }), "authorization"),
        (json!({ "authorization_servers": "one" }), "metadata"),
        (json!({ "authorization_servers": ["not a URL"] }), "URL"),
        (json!({ "authorization_servers": ["file:///metadata"] }), "file:///metadata"),
        (json!({ "padding": "a".repeat(2 << 20) }), "larger"),
    ] {
        let mut document = good.clone();
        merge(&mut document, changes);
        *hosted.resource_metadata.lock() = document;
        assert_has(failure(&browser).await, cause);
    }
    assert!(hosted.provider.mock().seen("").is_empty());
    *hosted.resource_metadata.lock() = good;
    hosted.connect_in(&browser, "alice").await;
}

#[tokio::test]
async fn server_metadata_that_is_wrong_is_refused_with_its_cause() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let (browser, good) = (sign_in(&gateway, "alice").await, hosted.provider.state().metadata.clone());
    for (changes, cause) in [
        (json!({ "issuer": hosted.origin() }), "issuer"),
        (json!({ "issuer": null }), "issuer"),
        (json!({ "token_endpoint": null }), "token_endpoint"),
        (json!({ "token_endpoint": "file:///token" }), "file:///token"),
        (json!({ "authorization_endpoint": "javascript:void(0)" }), "javascript"),
        (json!({ "authorization_endpoint": "/authorize" }), "/authorize"),
        (json!({ "code_challenge_methods_supported": ["plain"] }), "S256"),
        (json!({ "code_challenge_methods_supported": null }), "S256"),
    ] {
        let mut document = good.clone();
        merge(&mut document, changes);
        hosted.provider.state().metadata = document;
        assert_has(failure(&browser).await, cause);
    }
    assert!(hosted.provider.mock().seen("POST").is_empty());
}

#[tokio::test]
async fn a_document_that_is_malformed_endless_or_redirected_is_refused_with_its_cause() {
    let answers: [(Fault, &str); 5] = [
        (|_| body("application/json", "{"), "JSON"),
        (|_| body("application/json", "[".repeat(50_000)), "JSON"),
        (|_| streamed("application/json", futures_util::stream::repeat(" ".repeat(4096))), "larger"),
        (|url| with(status(302), "location", url), "redirects"),
        (|_| status(500), "500"),
    ];
    let (hosted, elsewhere) = (Hosted::start().await, Mock::start().await);
    let gateway = hosted.setup().start().await;
    let browser = sign_in(&gateway, "alice").await;
    for faulty in [hosted.provider.mock(), &hosted.server] {
        for (answer, cause) in answers {
            let url = elsewhere.url.clone();
            faulty.before_handlers(move |seen| Some(if seen.method == "GET" { answer(&url) } else { status(401) }));
            assert_has(failure(&browser).await, cause);
        }
    }
    assert!(elsewhere.seen("").is_empty());
}

#[tokio::test]
async fn a_server_on_https_cannot_send_the_gateway_to_plain_http() {
    let (hosted, authority) = (Hosted::start().await, Authority::new());
    let server = Mock::listen(free_port(), Some(authority.server(false))).await;
    hosted.setup.write("ca.pem", &authority.pem());
    let gateway = hosted.setup().upstream(json!({ "url": server.url, "tls": { "ca_file": "ca.pem" } })).start().await;
    let browser = sign_in(&gateway, "alice").await;
    let plain = &hosted.provider.issuer;
    for challenge in ["Bearer".to_owned(), format!(r#"Bearer resource_metadata="{plain}/metadata""#)] {
        let document = json!({ "resource": server.url, "authorization_servers": [plain] });
        server.before_handlers(move |seen| match seen.uri.as_str() {
            RESOURCE_METADATA => Some(json_response(200, &document)),
            _ => Some(with(status(401), "www-authenticate", &challenge)),
        });
        assert_has(failure(&browser).await.to_lowercase(), "https");
    }
    assert!(hosted.provider.mock().seen("").is_empty());
}

#[tokio::test]
async fn metadata_is_found_at_each_well_known_place() {
    for (resource_path, tenant, server_path) in [
        (RESOURCE_METADATA, "", "/.well-known/openid-configuration"),
        ("/.well-known/oauth-protected-resource", "/tenant", "/.well-known/oauth-authorization-server/tenant"),
        (RESOURCE_METADATA, "/tenant", "/.well-known/openid-configuration/tenant"),
        (RESOURCE_METADATA, "/tenant", "/tenant/.well-known/openid-configuration"),
    ] {
        let hosted = Hosted::start().await;
        let issuer = format!("{}{tenant}", hosted.provider.issuer);
        let resource = json!({ "resource": hosted.server.url, "authorization_servers": [issuer] });
        hosted.server.before_handlers(move |seen| match seen.method.as_str() {
            "GET" if seen.uri == resource_path => Some(json_response(200, &resource)),
            "GET" => Some(status(404)),
            _ => Some(status(401)),
        });
        let mut metadata = hosted.provider.state().metadata.clone();
        metadata["issuer"] = issuer.into();
        hosted.provider.mock().on("GET", move |seen| match seen.uri == server_path {
            true => json_response(200, &metadata),
            false => status(404),
        });
        let gateway = hosted.setup().start().await;
        let query = query_of(&authorization_url(&sign_in(&gateway, "alice").await).await);
        assert_eq!((query.get("scope"), &query["resource"]), (None, &hosted.server.url));
    }
}

#[tokio::test]
async fn the_configs_scopes_come_before_the_challenges_and_those_before_the_metadatas() {
    let hosted = Hosted::start().await;
    let resource = hosted.resource_metadata.lock().clone();
    hosted.server.before_handlers(move |seen| match seen.uri.as_str() {
        RESOURCE_METADATA => Some(json_response(200, &resource)),
        _ => Some(with(status(401), "www-authenticate", r#"Basic realm="a, scope=no", Bearer scope="files:read a""#)),
    });
    for (login, scope) in [(json!({}), "files:read a"), (json!({ "scopes": ["own"] }), "own")] {
        let gateway = hosted.setup_with(login).start().await;
        assert_eq!(query_of(&authorization_url(&sign_in(&gateway, "alice").await).await)["scope"], scope);
    }
}

#[tokio::test]
async fn configured_endpoints_need_no_metadata() {
    let hosted = Hosted::start().await;
    *hosted.resource_metadata.lock() = Value::Null;
    hosted.provider.mock().on("GET", |_| status(404));
    hosted.provider.state().clients.insert("app".to_owned(), String::new());
    let [authorize_url, token_url] = ["authorize", "token"].map(|path| format!("{}/{path}", hosted.provider.issuer));
    let login = json!({ "client_id": "app", "authorize_url": authorize_url, "token_url": token_url });
    let gateway = hosted.setup_with(login).start().await;
    hosted.connect(&gateway, "alice").await;
    hosted.provider.expire_access_tokens();
    read(&gateway.alice()).await.is("ok");
}

#[tokio::test]
async fn the_upstreams_own_headers_do_not_go_to_the_provider() {
    let hosted = Hosted::start().await;
    let settings = json!({ "headers": { "X-Key": "for-the-server" }, "query": { "key": "for-the-server" } });
    let gateway = hosted.setup().upstream(settings).start().await;
    hosted.connect(&gateway, "alice").await;
    read(&gateway.alice()).await.is("ok");
    assert_eq!(hosted.server.last_call().header("x-key"), Some("for-the-server"));
    assert!(!format!("{:?}", hosted.provider.mock().seen("")).contains("for-the-server"));
}
