//! What stops an import, and what it leaves alone.

use super::*;

#[tokio::test]
async fn a_file_that_is_ambiguous_or_has_no_servers_runs_nothing() {
    let setup = empty();
    for (text, cause) in [
        ("// Nothing yet\n", "it is empty"),
        ("[ENTRY]", "must hold a JSON object"),
        (r#"{ "mcpServers": {} }"#, "has no servers"),
        (r#"{ "a": ENTRY }"#, "has no servers"),
        (r#"{ "mcpServers": { "a": ENTRY }, "git": ENTRY }"#, "`git` looks like a server"),
        (r#"{ "mcpServers": [ENTRY] }"#, "`mcpServers` on line 1 must be an object"),
        (r#"{ "mcpServers": { "a": { "command": "touch", "disabled": true } } }"#, "has no servers to import"),
        ("{ \"mcpServers\": { \"a\": ENTRY\n\"b\": ENTRY } }", "not valid JSON: Expected comma on line"),
        ("{ \"mcpServers\": { \"a\": ENTRY,\n\"a\": ENTRY } }", "`a` is repeated on line 2"),
        (r#"{ "mcpServers": { "a": ENTRY }, "mcpServers": { "b": ENTRY } }"#, "`mcpServers` is repeated"),
        (r#"{ "mcpServers": { "a": ENTRY }, "servers": { "b": ENTRY } }"#, "both `mcpServers` and `servers`"),
        (r#"{ "servers": { "my db": ENTRY, "My/DB": ENTRY } }"#, "`my db` and `My/DB` would both become"),
    ] {
        setup.write("mcp.json", &text.replace("ENTRY", r#"{ "command": "touch", "args": ["ran"] }"#));
        assert_has(ends_with(1, &setup, "init --yes --from mcp.json").await.err, cause);
    }
    assert_has(ends_with(1, &setup, "init --yes --from missing.json").await.err, "cannot import missing.json");
    assert!(!setup.path("ran").exists());
    assert_nothing_written(&setup);
}

#[tokio::test]
async fn nothing_runs_without_a_yes() {
    let setup = empty();
    write_servers(&setup, "mcp.json", json!({ "up": stdio("older-server.js", &[]), "odd": {} }));
    let answering = async |answer: &str, through: &str| {
        let mut shell = tokio::process::Command::new("sh");
        shell.args(["-c", &format!("echo {answer} | {through} \"$TOOLGATE init --from mcp.json\"")]);
        Ran::of(shell.env("TOOLGATE", binary()).current_dir(setup.path(""))).await
    };
    let piped = answering("y", "sh -c").await;
    assert_eq!(piped.status, 1);
    assert!(piped.err.contains("older-server.js") && piped.err.contains("add --yes"), "{}", piped.err);
    assert_has(&piped.err, "`odd` is left out: it has neither");
    // `script` gives the command a terminal.
    let terminal = "script --quiet --return /dev/null --command";
    let declined = answering("n", terminal).await;
    assert_eq!(declined.status, 1);
    assert_has(declined.out, "nothing was run or written");
    assert!(!setup.path("input").exists());
    assert_nothing_written(&setup);

    assert_has(answering("y", terminal).await.out, "this entry replaces `up`:");
    assert!(setup.path("policies/up.yaml").exists());
}

#[tokio::test]
async fn nothing_that_exists_is_overwritten() {
    let (setup, configured, mock) = (empty(), hosted().await, hosted().await);
    ends_with(0, &setup, &format!("init taken --url {}", configured.url)).await;
    setup.write("policies/mine.yaml", "# Mine\n");
    setup.write("secrets/keyed.x_api_key", "mine");
    let config = setup.read("toolgate.yaml");
    let entry = json!({ "url": mock.url });
    let keyed = with(entry.clone(), json!({ "headers": { "X-Api-Key": "another" } }));
    write_servers(&setup, "mcp.json", json!({ "taken": entry, "mine": entry, "keyed": keyed }));
    let causes = each(&import(1, &setup, "mcp.json").await["servers"], "cause");
    assert_has(&causes[0], "has an upstream `taken` with other settings");
    assert_has(&causes[1], "policies/mine.yaml exists");
    assert_has(&causes[2], "secrets/keyed.x_api_key exists");
    let files = ["toolgate.yaml", "policies/mine.yaml", "secrets/keyed.x_api_key"];
    assert_eq!(files.map(|file| setup.read(file)), [config.as_str(), "# Mine\n", "mine"]);
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn the_gateway_is_not_imported_into_itself() {
    let (setup, gateway, mock) = (empty(), hosted().await, hosted().await);
    ends_with(0, &setup, &format!("init orders --url {}", mock.url)).await;
    let (listen, public) = (format!("127.0.0.1:{}", gateway.port), format!("http://127.0.0.1:{}/tools", mock.port));
    let config = setup.read("toolgate.yaml").replace("127.0.0.1:8080", &format!("{listen}\npublic_url: {public}"));
    setup.write("toolgate.yaml", &config);
    let servers = json!({
        "a": { "url": format!("http://localhost:{}/mcp/orders", gateway.port), "headers": { "Authorization": "${env:UNSET}" } },
        "b": { "command": "npx", "args": ["mcp-remote@0.18.3", format!("http://{listen}/mcp/all/"), "--no-oauth"] },
        "c": { "url": format!("{public}/mcp/all") },
        "d": { "url": gateway.url },
    });
    write_servers(&setup, "mcp.json", servers);
    let report = import(1, &setup, "mcp.json").await;
    assert_eq!(each(&report["servers"], "outcome"), ["skipped", "skipped", "skipped", "failed"]);
    assert_has(&report["servers"][3]["cause"], "change `listen`");
    assert!(gateway.seen("").is_empty());
    assert_eq!(setup.read("toolgate.yaml"), config);
}

#[tokio::test]
async fn a_server_that_lacks_a_variable_is_imported_once_the_advice_is_followed() {
    let setup = empty().env("SSL_CERT_DIR", "/etc/ssl/certs");
    let script = format!("test -n \"$SSL_CERT_DIR\" && exec {}", node("older-server.js").join(" "));
    setup.write("start.sh", &script);
    let entry = json!({ "command": "sh", "args": [setup.path("start.sh")] });
    write_servers(&setup, "mcp.json", json!({ "up": entry }));
    let report = import(1, &setup, "mcp.json").await;
    assert_has(&report["servers"][0]["cause"], "add it to the server's `env` in the imported file");

    let entry = with(entry, json!({ "env": { "SSL_CERT_DIR": "/etc/ssl/certs" } }));
    write_servers(&setup, "mcp.json", json!({ "up": entry }));
    assert_eq!(import(0, &setup, "mcp.json").await["servers"][0]["outcome"], "imported");
}

#[tokio::test]
async fn a_second_import_says_so_if_a_credential_differs() {
    let (setup, mock) = (empty(), hosted().await);
    let write = |token: &str| {
        let entry = json!({ "url": mock.url, "headers": { "Authorization": format!("Bearer {token}") } });
        write_servers(&setup, "mcp.json", json!({ "up": entry }));
    };
    write("oldtoken12345");
    for _ in 0..2 {
        import(0, &setup, "mcp.json").await;
    }
    write("newtoken12345");
    assert_has(import(1, &setup, "mcp.json").await, "with another credential in");
    assert_has(setup.read("secrets/up.authorization"), "oldtoken12345");
}
