//! A real provider takes the gateway's client metadata document in place of a registration.

use super::servers::{HOUR, Kind, Notes, log_in};
use crate::support::console::console_key;
use crate::support::*;

#[tokio::test]
async fn oidc_provider_takes_the_gateways_document() {
    let (notes, address) = (Notes::start(Kind::Sdk, HOUR).await, format!("127.0.0.1:{}", free_port()));
    let mut key = console_key("alice-console", "support");
    key["subject"] = "alice".into();
    let config =
        json!({ "listen": address, "public_url": format!("https://{address}"), "console": { "api_keys": [key] } });
    let setup = Setup::of(json!({ "url": notes.url, "login": {} })).tool("'*': { effect: read }");
    let gateway = setup.config(config).start().await;

    let browser = gateway.signed_in("alice-console").await;
    let leaving = browser.submit("/console/connect/up", &[]).await;
    let url = url::Url::parse(leaving.with_status(303).header("location").unwrap()).unwrap();
    let (_, client_id) = url.query_pairs().find(|(name, _)| name == "client_id").unwrap();
    assert_eq!(client_id, format!("https://{address}/console/connect/up/client.json"));
    log_in(&browser, url.as_str(), "alice@notes").await.with_status(200);
    assert_eq!(notes.whoami(&gateway.alice().initialize().await).await.account, "alice@notes");
}
