//! Entra's on-behalf-of grant, in place of RFC 8693.

use super::*;
use crate::support::tokens::Signer;

fn setup(server: &Mock, provider: &Mock, changes: Value) -> Setup {
    let mut exchange = json!({
        "grant": "on_behalf_of", "token_url": provider.url, "client_id": "gate", "client_secret": "secret",
        "client_auth": "post", "scopes": ["api://orders/.default"],
    });
    merge(&mut exchange, changes);
    let setup = Setup::new(server).config(json!({ "secrets": { "token": { "token_exchange": exchange } } }));
    setup.upstream(json!({ "headers": { "Authorization": "Bearer ${secrets.token}" } }))
}

#[tokio::test]
async fn each_callers_token_is_sent_as_an_assertion() {
    let (server, provider, signer) = (Mock::start().await, Mock::start().await, Signer::new("EdDSA", "k"));
    provider.on("POST", |seen| {
        json_response(200, &json!({ "access_token": format!("token-{}", seen.number), "expires_in": 3600 }))
    });
    let setup = setup(&server, &provider, json!({})).trusting(&signer);
    let gateway = setup.start().await;
    read(&gateway.alice()).await.is("FORBIDDEN");
    let tokens = ["carol", "dave"].map(|subject| signer.token(json!({ "sub": subject })));
    for index in [0, 1, 0] {
        read(&gateway.client(&tokens[index])).await.is("ok");
        assert_eq!(token_of(&server.last_call()), format!("token-{}", index + 1));
        let expected = json!({
            "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "requested_token_use": "on_behalf_of",
            "assertion": tokens[index], "scope": "api://orders/.default", "client_id": "gate", "client_secret": "secret",
        });
        assert_eq!(json!(fields(&provider.seen("")[index].text)), expected);
    }

    setup.config(json!({ "secrets": { "token": { "token_exchange": { "grant": null } } } }));
    gateway.reload().await;
    read(&gateway.client(&tokens[0])).await.is("ok");
    assert_eq!(fields(&provider.seen("")[2].text)["subject_token"], tokens[0]);
}

#[tokio::test]
async fn a_refused_assertion_reaches_no_server() {
    let (server, provider, signer) = (Mock::start().await, Mock::start().await, Signer::new("EdDSA", "k"));
    provider.on("POST", |_| oauth_error("invalid_grant"));
    let gateway = setup(&server, &provider, json!({})).trusting(&signer).start().await;
    read(&gateway.client(&signer.token(json!({})))).await.is("FORBIDDEN");
    assert!(server.seen("").is_empty());
}

#[tokio::test]
async fn settings_that_the_grant_cannot_use_are_reported() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    for (changes, cause) in [
        (json!({ "scopes": null }), "scopes"),
        (json!({ "audience": "orders" }), "audience"),
        (json!({ "grant": "on-behalf-of" }), "on_behalf_of"),
    ] {
        let ran = setup(&mock, &mock, changes).trusting(&signer).cli("check").await;
        assert_ne!(ran.status, 0, "{cause}");
        assert_has(ran.out + &ran.err, cause);
    }
}
