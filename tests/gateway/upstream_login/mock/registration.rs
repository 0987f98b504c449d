//! The three ways in which the gateway becomes a provider's client.

use futures_util::future::join_all;

use super::*;

async fn client_id_in(browser: &Browser) -> String {
    query_of(&authorization_url(browser).await)["client_id"].clone()
}

/// Connects, refreshes and disconnects, each of which the provider holds to the client's credentials.
async fn use_every_endpoint(hosted: &Hosted, gateway: &Gateway) {
    let browser = hosted.connect(gateway, "alice").await;
    hosted.provider.expire_access_tokens();
    read(&gateway.alice()).await.is("ok");
    browser.submit(DISCONNECT, &[]).await.with_status(303);
    assert_eq!((hosted.provider.refreshes().len(), hosted.provider.live_grants().len()), (1, 0));
}

#[tokio::test]
async fn a_configured_client_comes_first() {
    for (login, secret, is_in_header) in [
        (json!({}), "", false),
        (json!({ "client_secret": "${secrets.app}" }), "a b:c+d", true),
        (json!({ "client_secret": "${secrets.app}", "client_auth": "post" }), "a b:c+d", false),
    ] {
        let hosted = Hosted::start().await;
        hosted.provider.state().metadata["client_id_metadata_document_supported"] = true.into();
        hosted.provider.state().clients.insert("my app".to_owned(), secret.to_owned());
        let setup =
            hosted.setup_with(login).upstream(json!({ "login": { "client_id": "my app" } })).env("APP", "a b:c+d");
        let config = json!({ "secrets": { "app": { "env": "APP" } }, "public_url": "https://localhost:8443" });
        use_every_endpoint(&hosted, &setup.config(config).start().await).await;
        assert!(hosted.provider.posts("/register").is_empty());
        assert_eq!(hosted.provider.posts("/token")[0].header("authorization").is_some(), is_in_header);
    }
}

#[tokio::test]
async fn a_metadata_document_comes_next_where_the_provider_can_fetch_it() {
    let client_id = format!("https://localhost:8443{CONNECT}/client.json");
    for (public_url, login, is_used) in [
        ("https://localhost:8443", json!({}), true),
        ("https://localhost:8443", json!({ "metadata_document": false }), false),
        (PUBLIC_URL, json!({}), false),
    ] {
        let hosted = Hosted::start().await;
        hosted.provider.state().metadata["client_id_metadata_document_supported"] = true.into();
        hosted.provider.state().clients.insert(client_id.clone(), String::new());
        let gateway = hosted.setup_with(login).config(json!({ "public_url": public_url })).start().await;
        use_every_endpoint(&hosted, &gateway).await;
        assert_eq!(hosted.provider.posts("/register").is_empty(), is_used);
        if is_used {
            let document = Browser::new(&gateway.base).get(&path_of(&client_id)).await.with_status(200).body.clone();
            assert_eq!(document["client_id"], client_id);
            assert_eq!(document["redirect_uris"], json!([format!("{public_url}{CALLBACK}")]));
            assert!(document["client_name"].is_string() && document["token_endpoint_auth_method"] == "none");
        }
    }
}

#[tokio::test]
async fn a_dynamic_client_authenticates_as_its_registration_says() {
    for (method, secret) in [("none", None), ("client_secret_basic", Some("s")), ("client_secret_post", Some("s"))] {
        let hosted = Hosted::start().await;
        let secret = secret.map(|it| it.repeat(20));
        hosted.provider.state().registration_changes =
            json!({ "token_endpoint_auth_method": method, "client_secret": secret });
        use_every_endpoint(&hosted, &hosted.setup().start().await).await;
        assert_eq!(
            hosted.provider.posts("/token")[0].header("authorization").is_some(),
            method == "client_secret_basic"
        );
        let request = &hosted.provider.posts("/register")[0].body;
        assert_eq!(request["redirect_uris"], json!([format!("{PUBLIC_URL}{CALLBACK}")]));
        assert_has(&request["grant_types"], "refresh_token");
    }
}

#[tokio::test]
async fn all_replicas_use_one_registration() {
    let hosted = Hosted::start().await;
    let setup = hosted.setup().store(Store::Redis);
    let replicas = join_all((0..3).map(|_| setup.start())).await;
    let browsers = join_all(replicas.iter().map(|replica| sign_in(replica, "alice"))).await;
    let ids = join_all(browsers.iter().map(client_id_in)).await;
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    let registrations = hosted.provider.posts("/register").len();
    assert_eq!(client_id_in(&sign_in(&setup.start().await, "bob").await).await, ids[0]);
    assert_eq!(hosted.provider.posts("/register").len(), registrations);
}

#[tokio::test]
async fn an_operator_or_another_public_url_renews_the_registration_and_connections_go_on() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect(&gateway, "alice").await;
    let first = client_id_in(&browser).await;
    browser.submit("/console/connections/up/register", &[]).await.with_status(403);
    sign_in(&gateway, "operator").await.submit("/console/connections/up/register", &[]).await.with_status(303);
    assert_ne!(client_id_in(&browser).await, first);
    hosted.provider.expire_access_tokens();
    read(&gateway.alice()).await.is("ok");
    drop(gateway);

    let gateway = hosted.setup().config(json!({ "public_url": "http://localhost:8081" })).start().await;
    hosted.connect(&gateway, "bob").await;
    assert_has(&hosted.provider.posts("/register")[2].body["redirect_uris"], "localhost:8081");
}

#[tokio::test]
async fn a_client_that_the_provider_has_forgotten_is_registered_again() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect(&gateway, "alice").await;
    hosted.provider.state().clients.clear();
    hosted.provider.expire_access_tokens();
    read(&gateway.alice()).await.is("LOGIN_REQUIRED");
    hosted.connect_in(&browser, "alice").await;
    read(&gateway.alice()).await.is("ok");
}

#[tokio::test]
async fn a_registration_that_fails_names_its_cause() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let browser = sign_in(&gateway, "alice").await;
    hosted.provider.mock().on("POST", |_| oauth_error("invalid_redirect_uri"));
    assert_has(text_of(&browser.submit(CONNECT, &[]).await), "invalid_redirect_uri");
    hosted.provider.mock().on("POST", |_| json_response(201, &json!({})));
    assert_has(text_of(&browser.submit(CONNECT, &[]).await), "did not register");
    drop(gateway);

    merge(&mut hosted.provider.state().metadata, json!({ "registration_endpoint": null }));
    let gateway = hosted.setup().start().await;
    assert_has(text_of(&sign_in(&gateway, "alice").await.submit(CONNECT, &[]).await), "client_id");
}
