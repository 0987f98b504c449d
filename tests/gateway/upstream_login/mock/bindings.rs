//! What a stored connection survives, and what it is bound to.

use super::*;
use crate::support::tokens::Signer;

fn with_seal_key(setup: Setup, key: &str) -> Setup {
    setup.write("seal-key", &key.repeat(32));
    setup.config(json!({ "secrets": { "seal": { "file": "seal-key" } }, "seal_key": "${secrets.seal}" }))
}

#[tokio::test]
async fn a_connection_survives_a_reload_and_a_crash() {
    for store in STORES {
        let hosted = Hosted::start().await;
        let setup = hosted.setup().store(store);
        let mut gateway = setup.start().await;
        hosted.connect(&gateway, "alice").await;
        let setup = setup.upstream(json!({ "headers": { "X-Reloaded": "yes" } }));
        gateway.reload().await;
        read(&gateway.alice()).await.is("ok");
        assert_eq!(hosted.server.last_call().header("x-reloaded"), Some("yes"));
        gateway.kill();

        let gateway = setup.start().await;
        read(&gateway.alice()).await.is("ok");
        assert!(hosted.provider.refreshes().is_empty());
        hosted.provider.expire_access_tokens();
        read(&gateway.alice()).await.is("ok");
        assert_eq!((hosted.provider.refreshes().len(), hosted.provider.posts("/register").len()), (1, 1));
    }
}

#[tokio::test]
async fn another_seal_key_only_means_connecting_again() {
    for store in STORES {
        let hosted = Hosted::start().await;
        let setup = with_seal_key(hosted.setup().store(store), "a");
        let mut gateway = setup.start().await;
        hosted.connect(&gateway, "alice").await;
        gateway.stop().await;

        let gateway = with_seal_key(setup, "b").start().await;
        read(&gateway.alice()).await.is("LOGIN_REQUIRED");
        gateway.api("console-alice").get("/connections").await.with_status(200);
        hosted.connect(&gateway, "alice").await;
        read(&gateway.alice()).await.is("ok");
    }
}

#[tokio::test]
async fn a_token_does_not_follow_the_upstream_to_another_url() {
    let (hosted, moved) = (Hosted::start().await, Hosted::start().await);
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect(&gateway, "alice").await;
    let clients = gateway.both().await;
    for client in &clients {
        read(client).await.is("ok");
    }
    let unfinished = hosted.consent(&browser, "alice").await;
    hosted.setup().upstream(json!({ "url": moved.server.url }));
    gateway.reload().await;
    browser.get(&unfinished).await.with_status(400);
    read(&clients[0]).await.is("LOGIN_REQUIRED");
    assert_ne!(read(&clients[1]).await.outcome(), "ok");
    assert!(moved.server.seen("").iter().all(|seen| token_of(seen).is_empty()));
    assert!(moved.provider.posts("/token").is_empty());

    moved.connect_in(&browser, "moved").await;
    assert_eq!(moved.account_used_by(&gateway.alice()).await, "moved");
}

#[tokio::test]
async fn nothing_that_one_provider_issued_goes_to_the_next_one_that_the_server_names() {
    let hosted = Hosted::start().await;
    hosted.provider.state().registration_changes =
        json!({ "client_secret": "canary-first", "token_endpoint_auth_method": "client_secret_post" });
    let mut gateway = hosted.setup().start().await;
    hosted.connect(&gateway, "alice").await;
    gateway.stop().await;
    let next = Provider::start(&hosted.server.url).await;
    hosted.trust(&next);

    let gateway = hosted.setup().start().await;
    read(&gateway.alice()).await.is("LOGIN_REQUIRED");
    assert!(next.posts("/token").is_empty());
    let browser = sign_in(&gateway, "alice").await;
    browser.get(&path_of(&next.consent(&authorization_url(&browser).await, "next"))).await.with_status(303);
    assert_eq!(hosted.account_used_by(&gateway.alice()).await, "next");
    assert_eq!(next.posts("/register").len(), 1);
    assert!(!format!("{:?}", next.mock().seen("")).contains("canary-first"));
}

#[tokio::test]
async fn a_configured_client_secret_does_not_go_to_the_next_provider_that_the_server_names() {
    let hosted = Hosted::start().await;
    hosted.provider.state().clients.insert("app".to_owned(), "canary-app".to_owned());
    let setup = hosted.setup_with(json!({ "client_id": "app", "client_secret": "${secrets.app}" }));
    let setup = setup.env("APP", "canary-app").config(json!({ "secrets": { "app": { "env": "APP" } } }));
    let mut gateway = setup.start().await;
    hosted.connect(&gateway, "alice").await;
    gateway.stop().await;
    let next = Provider::start(&hosted.server.url).await;
    hosted.trust(&next);

    let gateway = setup.start().await;
    read(&gateway.alice()).await.is("LOGIN_REQUIRED");
    let page = sign_in(&gateway, "alice").await.submit(CONNECT, &[]).await;
    assert_ne!(page.status, 303);
    assert_has(text_of(&page), &next.issuer);
    assert!(next.mock().seen("POST").is_empty());
}

#[tokio::test]
async fn a_connection_is_for_one_issuers_subject_and_one_upstream() {
    let (hosted, signer) = (Hosted::start().await, Signer::new("EdDSA", "k"));
    let twin = json!({ "upstreams": { "twin": { "url": hosted.server.url, "login": {} } } });
    let gateway = hosted.setup().trusting(&signer).config(twin).start().await;
    hosted.connect(&gateway, "alice").await;
    read(&gateway.client(&signer.token(json!({ "sub": "alice" })))).await.is("LOGIN_REQUIRED");
    let at_twin = read(&gateway.alice().at(format!("{}/mcp/twin", gateway.base))).await;
    assert_eq!(at_twin.is("LOGIN_REQUIRED").refusal()["url"], format!("{PUBLIC_URL}/console/connect/twin"));
    assert_eq!(hosted.server.calls(), 0);
}

#[tokio::test]
async fn a_change_of_by_shares_nobodys_account() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    hosted.connect(&gateway, "alice").await;
    let operator = hosted.connect(&gateway, "operator").await;
    read(&gateway.alice()).await.is("ok");
    hosted.setup_with(json!({ "by": "gateway" }));
    gateway.reload().await;
    for caller in ["alice", "bob"] {
        read(&gateway.client(caller)).await.is("LOGIN_REQUIRED");
    }
    hosted.connect_in(&operator, "shared").await;
    assert_eq!(hosted.account_used_by(&gateway.alice()).await, "shared");

    hosted.setup_with(json!({ "by": "caller" }));
    gateway.reload().await;
    read(&gateway.client("bob")).await.is("LOGIN_REQUIRED");
    assert_eq!(hosted.account_used_by(&gateway.alice()).await, "alice");
}
