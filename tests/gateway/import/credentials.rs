//! Credentials reach their servers, and neither the config nor the terminal.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[tokio::test]
async fn credentials_move_to_files_that_only_their_owner_reads() {
    let (setup, direct, bridged) = (empty(), hosted().await, hosted().await);
    let headers = json!({ "Authorization": "Bearer hidden-1", "X-Team": "blue", "Content-Type": "application/json" });
    let script = "echo \"$API_TOKEN $1 $2 ${REGION}\" | tee given >&2; exec \"$3\" \"$4\"";
    let mut arguments = vec!["-c", script, "sh", "--api-key=hidden-3", "postgres://app:hidden-4@db/app"];
    let server = node("older-server.js");
    arguments.extend(server.iter().map(String::as_str));
    let servers = json!({
        "direct": { "type": "sse", "url": format!("{}?zone=eu&api_key=hidden%262", direct.url), "headers": headers },
        "local": { "command": "sh", "args": arguments, "env": { "API_TOKEN": "hidden-5", "REGION": "west" } },
        "bridged": {
            "command": "npx",
            "args": ["-y", "mcp-remote@latest", bridged.url, "--header", "Authorization:${AUTH}", "--header", "X-Api-Key: hidden-7"],
            "env": { "AUTH": "Bearer hidden-6" },
        },
        "broken": { "command": "sh", "args": ["-c", "echo $API_TOKEN >&2"], "env": { "API_TOKEN": "hidden-8" } },
    });
    write_servers(&setup, "claude_desktop_config.json", servers);
    let ran = ends_with(1, &setup, "init --yes --from claude_desktop_config.json").await;
    for text in [&ran.out, &ran.err, &setup.read("toolgate.yaml")] {
        assert!(!text.contains("hidden"), "{text}");
    }
    assert_has(&ran.out, "secret, in files: secrets/direct.api_key, secrets/direct.authorization");
    assert_has(&ran.out, "plain, in the config: zone, X-Team");
    assert_has(&ran.out, "`broken`: cannot read the tools");
    assert_eq!(setup.read("given"), "hidden-5 --api-key=hidden-3 postgres://app:hidden-4@db/app west\n");
    assert_eq!(setup.read("secrets/.gitignore"), "*\n");
    assert!(!setup.path("secrets/broken.api_token").exists() && !setup.read("toolgate.yaml").contains("broken"));
    let files: Vec<_> = setup.path("secrets").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 8);
    for path in files.iter().chain([&setup.path("secrets")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }

    let key = regex::Regex::new("tg_[0-9a-f]+").unwrap().find(&ran.out).unwrap().as_str();
    let gateway = start(&setup).await;
    for name in ["direct", "bridged"] {
        session(&gateway, name, &json!({ "key": key })).await.call("read", json!({})).await.is("ok");
    }
    let (direct, bridged) = (direct.last_call(), bridged.last_call());
    assert_eq!(direct.uri, "/mcp?zone=eu&api_key=hidden%262");
    assert_eq!([direct.header("authorization"), direct.header("x-team")], [Some("Bearer hidden-1"), Some("blue")]);
    assert_eq!(
        [bridged.header("authorization"), bridged.header("x-api-key")],
        [Some("Bearer hidden-6"), Some("hidden-7")]
    );
}

#[tokio::test]
async fn an_entry_that_cannot_be_imported_is_named_without_its_values() {
    let (setup, mock) = (empty(), hosted().await);
    let cases = [
        (json!({ "url": format!("{}/hidden0123456789abcdefghij", mock.url) }), "seems to hold a credential"),
        (json!({ "url": mock.url.replace("//", "//me:hidden@") }), "a user or a password"),
        (json!({ "url": "unix:///hidden.sock" }), "must start with http"),
        (json!({ "url": mock.url, "headers": { "Bearer hidden": "" } }), "one of its headers"),
        (json!({ "url": mock.url, "headers": "hidden" }), "`headers` must be an object"),
        (json!({ "url": mock.url, "command": "hidden" }), "both `command` and `url`"),
        (json!({ "url": mock.url, "type": "ws" }), "`type` must be"),
        (json!({ "url": mock.url, "headersHelper": "hidden" }), "`headersHelper`"),
        (json!({ "command": "npx", "args": ["mcp-remote", mock.url, "--header", "hidden"] }), "`--header`"),
        (json!({ "command": "true", "args": "hidden" }), "`args` must be a list"),
        (json!({ "command": "true", "args": ["${command:hidden}"] }), "only the client"),
        (json!({ "command": "true", "args": ["${workspaceFolder}"] }), "--project"),
        (json!({ "command": "true", "args": ["${input:my-key}"] }), "INPUT_MY_KEY is not set"),
        (json!({ "command": "true", "envFile": "missing.env" }), "missing.env"),
        (json!({ "command": "true", "sandboxEnabled": true }), "give the upstream a `sandbox`"),
        (json!("hidden"), "must be an object"),
    ];
    let servers = cases.iter().enumerate().map(|(index, (entry, _))| (format!("s{index}"), entry.clone()));
    write_servers(&setup, "mcp.json", Value::Object(servers.collect()));
    let ran = ends_with(1, &setup, "init --yes --json --from mcp.json").await;
    for (cause, (_, expected)) in each(&ran.json()["servers"], "cause").iter().zip(cases) {
        assert_has(cause, expected);
    }
    assert!(!ran.out.contains("hidden") && !ran.err.contains("hidden"), "{}{}", ran.out, ran.err);
    assert!(mock.seen("").is_empty());
    assert_nothing_written(&setup);
}

#[tokio::test]
async fn no_secret_is_left_behind_if_no_server_answers() {
    let setup = empty();
    write_servers(&setup, "mcp.json", json!({ "up": { "command": "false", "env": { "API_TOKEN": "hidden-1" } } }));
    assert_eq!(import(1, &setup, "mcp.json").await["key"], Value::Null);
    assert_nothing_written(&setup);
}
