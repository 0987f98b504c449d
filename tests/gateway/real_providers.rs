//! Identity, against real identity providers.

use tokio::process::Child;

use crate::callers::read_status;
use crate::support::cluster::{CLUSTER_ISSUER, Cluster};
use crate::support::tokens::AUDIENCE;
use crate::support::*;

async fn oidc_provider() -> (Child, String) {
    let port = free_port();
    (serve(&node("provider.js"), port, &[]).await, format!("http://127.0.0.1:{port}"))
}

/// Logs in at oidc-provider, and gives the access token, the refresh token and the ID token. `arguments` are the issuer
/// and, for an access token that is a JWT, its audience.
async fn oidc_tokens(arguments: &[&str]) -> [String; 3] {
    let tokens: Value = serde_json::from_str(&run(&node("tokens.js"), arguments).await).unwrap();
    ["access_token", "refresh_token", "id_token"].map(|name| tokens[name].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn oidc_providers_opaque_access_token_works_and_its_other_tokens_get_401() {
    let (mock, (_provider, issuer)) = (Mock::start().await, oidc_provider().await);
    let settings = json!({
        "issuer": issuer, "url": format!("{issuer}/token/introspection"), "client_ids": ["agent"],
        "client_id": "gateway", "client_secret": "secret",
    });
    let gateway = Setup::new(&mock).config(json!({ "auth": { "introspection": settings } })).start().await;
    let [access_token, refresh_token, id_token] = oidc_tokens(&[&issuer]).await;

    assert_eq!(read_status(&gateway, &refresh_token).await, 401);
    gateway.logs("may be a refresh token").await;
    // The provider answers 400 when it is asked about a JWT.
    assert_eq!(read_status(&gateway, &id_token).await, 401);
    gateway.logs("answered 400").await;
    assert_eq!(mock.calls(), 0);
    assert_eq!(read_status(&gateway, &access_token).await, 200);
    gateway.audited(json!({ "subject": "user" })).await;
}

#[tokio::test]
async fn oidc_providers_token_for_another_service_gets_401() {
    let (mock, (_provider, issuer)) = (Mock::start().await, oidc_provider().await);
    let config = json!({ "public_url": AUDIENCE, "auth": { "jwt": [{ "issuer": issuer, "client_ids": ["agent"] }] } });
    let gateway = Setup::new(&mock).config(config).start().await;
    for (resource, status) in [("https://payroll.example.com", 401), (&format!("{AUDIENCE}/mcp/up"), 200)] {
        let [access_token, ..] = oidc_tokens(&[&issuer, resource]).await;
        assert_eq!(read_status(&gateway, &access_token).await, status, "{resource}");
    }
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn token_type_keeps_out_oidc_providers_id_token() {
    let (mock, (_provider, issuer)) = (Mock::start().await, oidc_provider().await);
    // The audience of an ID token is its client.
    let jwt = json!({ "issuer": issuer, "audiences": [AUDIENCE, "agent"], "token_type": "at+jwt" });
    let gateway = Setup::new(&mock).config(json!({ "auth": { "jwt": [jwt] } })).start().await;
    let [access_token, _, id_token] = oidc_tokens(&[&issuer, AUDIENCE]).await;
    assert_eq!((read_status(&gateway, &id_token).await, mock.calls()), (401, 0));
    assert_eq!(read_status(&gateway, &access_token).await, 200);
}

#[tokio::test]
async fn django_oauth_toolkits_users_are_separate_callers() {
    let (mock, port) = (Mock::start().await, free_port());
    let command = [tool("python"), repository("tests/tools/django_provider.py")].map(|it| it.display().to_string());
    let _provider = serve(&command, port, &[]).await;
    let issuer = format!("http://127.0.0.1:{port}/o");
    let token_endpoint =
        Client::new(&format!("{issuer}/token/"), "").header("content-type", "application/x-www-form-urlencoded");
    let log_in = async |form: &str| token_endpoint.raw(format!("{form}&client_secret=secret")).await.body;
    let ann = log_in("client_id=agent&grant_type=password&username=ann&password=password").await;
    let ben = log_in("client_id=agent&grant_type=password&username=ben&password=password").await;
    let batch = log_in("client_id=batch&grant_type=client_credentials").await;

    let settings = json!({
        "issuer": issuer, "url": format!("{issuer}/introspect/"), "client_ids": ["agent", "batch"],
        "client_id": "gateway", "client_secret": "secret",
    });
    let gateway = Setup::new(&mock).config(json!({ "auth": { "introspection": settings } })).start().await;
    for (tokens, subject, result) in
        [(&ann, "ann", "run 1"), (&ben, "ben", "run 2"), (&batch, "batch", "run 3"), (&ann, "ann", "run 1")]
    {
        let client = gateway.client(tokens["access_token"].as_str().unwrap());
        assert_eq!(client.write("same-key", json!({})).await.said(), result, "{subject}");
        gateway.audited(json!({ "subject": subject })).await;
    }
    assert_eq!((read_status(&gateway, ann["refresh_token"].as_str().unwrap()).await, mock.calls()), (401, 3));
}

#[tokio::test]
async fn a_kubernetes_service_account_token_works_and_the_shipped_pod_mounts_what_the_recipe_reads() {
    let (mock, cluster) = (Mock::start().await, Cluster::start().await);
    for account in ["gateway", "helper", "stranger"] {
        cluster.kubectl(&["create", "serviceaccount", account]).await;
    }
    let jwt = json!({
        "issuer": CLUSTER_ISSUER, "audiences": ["toolgate"], "jwks_url": format!("{}/openid/v1/jwks", cluster.url),
        "ca_file": cluster.folder.path().join("ca.pem"), "token": "${secrets.pod}",
    });
    let setup = Setup::new(&mock)
        .config(json!({ "auth": { "jwt": [jwt] }, "secrets": { "pod": { "file": "token" } } }))
        .policy(
            "rules: [{ id: r, allow: { tools: [read] }, to: { subjects: ['system:serviceaccount:agents:helper'] } }]",
        );
    setup.write("token", &cluster.kubectl(&["create", "token", "gateway"]).await);
    let gateway = setup.start().await;
    for (account, audience, status) in
        [("helper", "toolgate", 200), ("stranger", "toolgate", 403), ("helper", "x", 401)]
    {
        let token = cluster.kubectl(&["create", "token", account, "--audience", audience]).await;
        assert_eq!(read_status(&gateway, &token).await, status, "{account} for {audience}");
    }
    assert_eq!(mock.calls(), 1);

    for variant in ["sidecar", "replicas"] {
        let manifests = repository("deploy/kubernetes").join(variant);
        cluster.kubectl(&["apply", "--kustomize", manifests.to_str().unwrap()]).await;
        let deployment = cluster.kubectl(&["get", "deployment", "orders", "--output=json"]).await;
        assert_mounts_service_account(&serde_json::from_str::<Value>(&deployment).unwrap()["spec"]["template"]["spec"]);
    }
}

/// The gateway has the two files that the recipe names, and the MCP server beside it has neither.
fn assert_mounts_service_account(pod: &Value) {
    let named = |list: &Value| list.as_array().unwrap().iter().find(|it| it["name"] == "service-account").cloned();
    let mount = named(&pod["containers"][0]["volumeMounts"]).expect("a mount");
    let sources = &named(&pod["volumes"]).expect("a volume")["projected"]["sources"];
    let recipes = source("docs/guides/callers.md");
    for file in [&sources[0]["serviceAccountToken"]["path"], &sources[1]["configMap"]["items"][0]["path"]] {
        assert_has(&recipes, &format!("{}/{}", mount["mountPath"].as_str().unwrap(), file.as_str().unwrap()));
    }
    let server = pod["initContainers"].as_array().unwrap().iter().find(|it| it["name"] == "server").unwrap();
    assert!(pod["automountServiceAccountToken"] == false && server["volumeMounts"].is_null());
}
