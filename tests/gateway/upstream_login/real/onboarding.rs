//! `init` and `pin` log in to a real server, and leave a config that works.

use std::os::unix::fs::PermissionsExt;

use super::servers::{HOUR, Kind, Notes, connect, log_in};
use crate::support::console::Browser;
use crate::support::*;

/// A folder without a config. Its `BROWSER` only writes the URL to the file `opened`.
fn empty() -> Setup {
    let setup = Setup::of(json!({}));
    std::fs::remove_file(setup.path("toolgate.yaml")).unwrap();
    std::fs::remove_dir_all(setup.path("policies")).unwrap();
    setup.write("browser", "#!/bin/sh\necho \"$1\" > opened\n");
    let browser = setup.path("browser");
    std::fs::set_permissions(&browser, std::fs::Permissions::from_mode(0o755)).unwrap();
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
    proxies.into_iter().fold(setup, |setup, name| setup.env(name, "")).env("BROWSER", browser.to_str().unwrap())
}

/// Runs a command, and logs in where it opens the browser.
async fn with_login(setup: &Setup, notes: &Notes, command: &str) -> Ran {
    setup.write("opened", "");
    let person = async {
        let url = until("the browser", async || setup.read("opened").strip_suffix('\n').map(str::to_owned)).await;
        log_in(&Browser::new(""), &url, "operator@notes").await.with_status(200);
        url
    };
    let command = async {
        let ran = setup.cli(command).await;
        assert_eq!(ran.status, 0, "{command}\n{}{}", ran.out, ran.err);
        ran
    };
    let (ran, url) = tokio::join!(command, person);
    assert_has(&ran.err, &url);
    notes.assert_no_token_in("the output", &format!("{}{}", ran.out, ran.err));
    ran
}

/// Checks what `init` has `made`, and uses it as the holder of its keys would, with the gateway on `port`.
async fn assert_works(setup: &Setup, notes: &Notes, made: &Ran, port: u16) {
    for command in ["check --strict", "test"] {
        let ran = setup.cli(command).await;
        assert_eq!(ran.status, 0, "{command}\n{}{}", ran.out, ran.err);
    }
    let config = setup.read("toolgate.yaml").replace("127.0.0.1:8080", &format!("127.0.0.1:{port}"));
    notes.assert_no_token_in("the config", &config);
    setup.write("toolgate.yaml", &format!("{config}\nadmin: {{ listen: '127.0.0.1:0' }}\n"));
    let gateway = setup.start().await;
    let agent = gateway.client(made.json()["key"].as_str().unwrap()).initialize().await;
    assert_eq!(each(&agent.tools().await, "name"), ["whoami"]);
    let refused = agent.call("whoami", json!({})).await;
    assert_eq!(refused.is("LOGIN_REQUIRED").refusal()["url"], format!("{}/console/connect/up", gateway.base));

    connect(&gateway.signed_in(made.json()["console_key"].as_str().unwrap()).await, "ann@notes").await;
    assert_eq!(notes.whoami(&agent).await.account, "ann@notes");
}

#[tokio::test]
async fn init_and_pin_log_in_to_fastmcp() {
    let (setup, notes) = (empty(), Notes::start(Kind::FastMcp, HOUR).await);
    let made = with_login(&setup, &notes, &format!("init up --json --url {}", notes.url)).await;
    let lock = setup.read("policies/up.lock.json");
    assert_has(&lock, "whoami");
    std::fs::remove_file(setup.path("policies/up.lock.json")).unwrap();
    with_login(&setup, &notes, "pin").await;
    assert_eq!(setup.read("policies/up.lock.json"), lock);
    assert_works(&setup, &notes, &made, free_port()).await;
}

#[tokio::test]
async fn init_logs_in_to_the_official_sdk_behind_oidc_provider() {
    let (setup, notes) = (empty(), Notes::start(Kind::Sdk, HOUR).await);
    let made = with_login(&setup, &notes, &format!("init up --json --url {}", notes.url)).await;
    with_login(&setup, &notes, "pin --check").await;
    assert_works(&setup, &notes, &made, free_port()).await;
}

#[tokio::test]
async fn an_import_names_the_command_that_logs_in() {
    let (setup, notes) = (empty(), Notes::start(Kind::Sdk, HOUR).await);
    let servers = json!({ "up": { "type": "http", "url": notes.url }, "other": { "command": node("older-server.js").join(" ") } });
    setup.write(".mcp.json", &json!({ "mcpServers": servers }).to_string());
    let first = setup.cli("init --from .mcp.json --yes --json").await;
    assert_eq!(
        (first.status, each(&first.json()["servers"], "outcome")),
        (1, vec!["failed".into(), "imported".into()])
    );
    assert_eq!(setup.read("opened"), "");
    let cause = each(&first.json()["servers"], "cause").remove(0);
    let command = cause.lines().last().unwrap().strip_prefix("toolgate ").unwrap();
    assert_eq!(command, "init up --from .mcp.json --yes");

    // The key of the first run reaches the server, and the console key of the second connects its account.
    let second = with_login(&setup, &notes, &format!("{command} --json")).await;
    assert_eq!(second.json()["key"], Value::Null);
    let keys = json!({ "key": first.json()["key"], "console_key": second.json()["console_key"] });
    assert_works(&setup, &notes, &Ran { out: keys.to_string(), ..second }, free_port()).await;
}

#[tokio::test]
async fn init_uses_an_app_that_was_registered_at_the_provider() {
    let [login_port, port] = [free_port(), free_port()];
    let callbacks =
        format!("http://127.0.0.1:{login_port}/callback http://127.0.0.1:{port}/console/connect/up/callback");
    let (setup, notes) = (empty().env("APP_SECRET", "app-secret"), Notes::with_app(Kind::Sdk, HOUR, &callbacks).await);
    let app = format!("--client-id app --client-secret-env APP_SECRET --login-port {login_port}");
    let made = with_login(&setup, &notes, &format!("init up --json {app} --url {}", notes.url)).await;
    assert_has(setup.read("opened"), "client_id=app&");
    assert!(!setup.read("toolgate.yaml").contains("app-secret"));
    assert_works(&setup, &notes, &made, port).await;
}
