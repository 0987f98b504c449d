//! People connect their accounts in a real Chromium. The steps are in `tests/tools/console-connections.js`.

use tokio::process::Command;
use tokio::sync::Semaphore;

use super::servers::{HOUR, Kind, Notes, connect};
use crate::support::console::console_key;
use crate::support::*;

struct Deployment {
    notes: Notes,
    gateway: Gateway,
    redis: Option<Redis>,
}

impl Deployment {
    async fn start(notes: Notes, store: Store) -> Self {
        let key = |subject: &str, role| {
            let mut key = console_key(&format!("{subject}-console"), role);
            key["subject"] = subject.into();
            key
        };
        let keys = [key("alice", "support"), key("bob", "support"), key("operator", "platform")];
        let console = json!({ "api_keys": keys, "operators": { "roles": ["platform"] } });
        let config = json!({ "listen": format!("127.0.0.1:{}", free_port()), "console": console });
        let mut setup = Setup::of(json!({ "url": notes.url, "login": {} })).tool("'*': { effect: read }");
        setup = setup.config(config).env("TOOLGATE_LOG", "debug");
        // Without compression, a token that was stored as it is would show in the dump.
        let redis = matches!(store, Store::Redis).then(|| Redis::start("rdbcompression no\nappendonly yes"));
        if let Some(redis) = &redis {
            setup = setup.redis(redis);
        }
        Self { notes, gateway: setup.start().await, redis }
    }

    fn link(&self) -> String {
        format!("{}/console/connect/up", self.gateway.base)
    }

    async fn browse(&self, scenario: &str, arguments: &[&str]) {
        // A browser takes a whole core, so one runs at a time.
        static TURNS: Semaphore = Semaphore::const_new(1);
        let _turn = TURNS.acquire().await.unwrap();
        let [node, script] = <[String; 2]>::try_from(node("console-connections.js")).unwrap();
        let mut command = Command::new(node);
        command.args([&script, scenario, &self.link()]).args(arguments);
        let ran = Ran::of(command.env("CHROMIUM", tool("chromium"))).await;
        assert_eq!(ran.status, 0, "{}\n{}", ran.out, ran.err);
    }

    async fn session(&self, person: &str) -> Client {
        self.gateway.client(person).initialize().await
    }

    async fn is_not_connected(&self, session: &Client) {
        assert_eq!(session.call("whoami", json!({})).await.is("LOGIN_REQUIRED").refusal()["url"], self.link());
    }

    async fn refreshes(&self) -> f64 {
        self.gateway.metric(&["toolgate_logins_total", r#"event="refreshed""#]).await
    }

    /// Searches the log, the audit log, the metrics and all that the store has on disk.
    async fn assert_no_token_was_written(mut self) {
        self.notes.assert_no_token_in("the metrics", &self.gateway.admin("/metrics").await.text);
        self.gateway.stop().await;
        let mut written = files_under(&self.gateway.setup.path(""));
        if let Some(redis) = &self.redis {
            assert_has(redis.ask("SAVE"), "Ok(");
            let dump = files_under(redis.folder.path());
            assert!(dump.contains("toolgate:document:login:"));
            written += &dump;
        }
        assert_has(&written, r#""method":"console/connect""#);
        self.notes.assert_no_token_in("a file", &written);
    }
}

fn files_under(path: &std::path::Path) -> String {
    if path.is_dir() {
        path.read_dir().unwrap().map(|entry| files_under(&entry.unwrap().path())).collect()
    } else if path.is_file() {
        String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
    } else {
        String::new()
    }
}

async fn two_people_use_their_own_accounts(kind: Kind, store: Store) {
    let deployment = Deployment::start(Notes::start(kind, 6).await, store).await;
    let (notes, gateway) = (&deployment.notes, &deployment.gateway);
    let (alice, bob) = (deployment.session("alice").await, deployment.session("bob").await);
    deployment.is_not_connected(&alice).await;

    deployment.browse("connect", &["alice", "bob"]).await;
    eventually("a refresh for each", async || {
        assert_eq!(notes.whoami(&alice).await.account, "alice@notes");
        assert_eq!(notes.whoami(&bob).await.account, "bob@notes");
        sleep(200).await;
        deployment.refreshes().await >= 2.0
    })
    .await;
    let (hers, his) = (notes.whoami(&alice).await, notes.whoami(&bob).await);
    assert_eq!([hers.account, his.account], ["alice@notes", "bob@notes"]);
    assert!(hers.token != his.token && notes.tokens().contains(&hers.token) && notes.takes(&hers.token).await);
    deployment.is_not_connected(&deployment.session("rita").await).await;

    deployment.browse("disconnect", &["alice"]).await;
    deployment.is_not_connected(&alice).await;
    assert!(!notes.takes(&hers.token).await, "the provider has not revoked her token");
    assert_eq!(notes.whoami(&bob).await.token, his.token);
    gateway.audited(json!({ "method": "console/disconnect", "subject": "alice", "name": "up", "outcome": "ok" })).await;
    deployment.assert_no_token_was_written().await;
}

#[tokio::test]
async fn two_people_connect_to_fastmcp() {
    two_people_use_their_own_accounts(Kind::FastMcp, Store::Embedded).await;
}

#[tokio::test]
async fn two_people_connect_to_fastmcp_with_its_oauth_proxy() {
    two_people_use_their_own_accounts(Kind::FastMcpProxy, Store::Embedded).await;
}

#[tokio::test]
async fn two_people_connect_to_the_official_sdk_behind_oidc_provider() {
    two_people_use_their_own_accounts(Kind::Sdk, Store::Redis).await;
}

#[tokio::test]
async fn a_login_that_is_passed_on_half_way_connects_nobody() {
    let deployment = Deployment::start(Notes::start(Kind::Sdk, HOUR).await, Store::Embedded).await;
    deployment.browse("passOn", &[]).await;
    assert_eq!(deployment.notes.tokens(), [""; 0]);
    let (alice, bob) = (deployment.session("alice").await, deployment.session("bob").await);
    deployment.is_not_connected(&alice).await;
    deployment.is_not_connected(&bob).await;

    // The link that Alice's agent was given connects Bob's account to Bob.
    connect(&deployment.gateway.signed_in("bob-console").await, "bob@notes").await;
    assert_eq!(deployment.notes.whoami(&bob).await.account, "bob@notes");
    deployment.is_not_connected(&alice).await;
}

#[tokio::test]
async fn every_page_is_accessible() {
    Deployment::start(Notes::start(Kind::Sdk, HOUR).await, Store::Embedded).await.browse("tour", &[]).await;
}

#[tokio::test]
async fn a_tool_that_needs_another_scope_works_after_a_second_login() {
    let deployment = Deployment::start(Notes::start(Kind::Sdk, HOUR).await, Store::Embedded).await;
    let browser = deployment.gateway.signed_in("alice-console").await;
    connect(&browser, "alice@notes").await;
    let alice = deployment.session("alice").await;
    alice.call("add_note", json!({})).await.is("LOGIN_REQUIRED");
    assert_has(browser.get("/console/connect/up").await.text, "notes:write");
    connect(&browser, "alice@notes").await;
    alice.call("add_note", json!({})).await.is("ok");
    assert_eq!(deployment.notes.whoami(&alice).await.account, "alice@notes");
}
