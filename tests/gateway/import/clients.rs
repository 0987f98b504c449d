//! Each client's file, as people save it.

use super::*;

#[tokio::test]
async fn claude_desktops_real_servers_are_served_on_one_endpoint_to_a_key_that_only_reads() {
    let setup = empty();
    setup.write("data/note.txt", "hello");
    let data = setup.path("data").to_str().unwrap().to_owned();
    let files = stdio("mcp-server-filesystem", &[&data]);
    let memory =
        with(stdio("mcp-server-memory", &[]), json!({ "env": { "MEMORY_FILE_PATH": format!("{data}/m.jsonl") } }));
    let text = format!(
        "\u{feff}{{\r\n  // Mine\r\n  \"globalShortcut\": \"\",\r\n  \"mcpServers\": {{\r\n    \"My Files\": {files},\r\n    \
         /* \"old\": {{}}, */\r\n    \"all\": {memory},\r\n    \"off\": {{ \"command\": \"false\", \"disabled\": true, }},\r\n  }},\r\n}}"
    );
    setup.write("claude_desktop_config.json", &text);
    let report = import(0, &setup, "claude_desktop_config.json").await;
    assert_eq!(each(&report["servers"], "upstream"), ["My-Files", "all-server", "off"]);
    assert_eq!(each(&report["servers"], "outcome"), ["imported", "imported", "skipped"]);
    assert_eq!(setup.read("claude_desktop_config.json"), text);
    assert_has(
        setup.read("toolgate.yaml"),
        "endpoints:\n  all:\n    upstreams:\n      - My-Files\n      - all-server\n",
    );
    // Another test runs the guide's entry with the real bridge.
    let guide = source("docs/guides/clients.md").replace("YOUR_KEY", report["key"].as_str().unwrap());
    let (_, section) = guide.split_once("### A client that has only stdio").unwrap();
    let printed_in_guide = section.split("```").nth(1).unwrap().trim_start_matches("json");
    assert_eq!(report["client_config"], serde_json::from_str::<Value>(printed_in_guide).unwrap());
    ends_with(0, &setup, "check").await;
    ends_with(0, &setup, "test").await;

    let gateway = start(&setup).await;
    let path = format!("{data}/note.txt");
    let older = session(&gateway, "all", &report).await;
    let newer = Client::new(&older.url, report["key"].as_str().unwrap());
    for client in [older, newer] {
        let tools = each(&client.tools().await, "name");
        assert!(tools.contains(&"My-Files__read_text_file".into()) && !tools.contains(&"My-Files__write_file".into()));
        assert_eq!(client.call("My-Files__read_text_file", json!({ "path": path })).await.is("ok").said(), "hello");
        assert_has(client.call("all-server__read_graph", json!({})).await.is("ok").said(), "entities");
        client.call("My-Files__write_file", json!({ "path": path, "content": "gone" })).await.is("FORBIDDEN");
    }
    assert_eq!(setup.read("data/note.txt"), "hello");
}

#[tokio::test]
async fn vs_codes_variables_inputs_and_env_file_reach_the_process() {
    let setup =
        empty().env("INPUT_API_KEY", "typed-value").env("LICENCE", "licence-value").env("TEAM_NAME", "platform");
    let env = json!({
        "A": "${input:api-key}", "B": "${input:zone}", "C": "${env:LICENCE}", "TEAM": "${env:TEAM_NAME}", "PORT": 5432,
        "DATA": "${userHome}${/}${workspaceFolderBasename}", "LEVEL": "${UNSET_LEVEL:-warn}", "TEXT": "${1} ${secrets.x}",
    });
    let mut entry = with(
        stdio("older-server.js", &[]),
        json!({ "type": "stdio", "env": env, "cwd": "${workspaceFolder}/sub", "envFile": ".env" }),
    );
    entry["env"]["GONE"] = Value::Null;
    let inputs = json!([{ "id": "api-key", "type": "promptString", "password": true }, { "id": "zone", "type": "pickString", "default": "west" }]);
    setup.write("app/.vscode/mcp.json", &json!({ "inputs": inputs, "servers": { "up": entry } }).to_string());
    setup.write("app/sub/.keep", "");
    setup.write("app/.env", "PORT=1\r\nPRICE=$5 each\r\nDB_PASSWORD='file-value'\r\n");
    let report = import(0, &setup, "app/.vscode/mcp.json").await;
    assert_eq!(report["servers"][0]["secret_variables"], json!(["INPUT_API_KEY", "LICENCE"]));
    assert_eq!(report["servers"][0]["plain_variables"], json!(["TEAM_NAME"]));
    assert_eq!(report["client_config"]["servers"]["toolgate"]["type"], "http");
    assert!(!setup.read("toolgate.yaml").contains("-value"));

    let process = process_of(&start(&setup).await, "up", &report).await;
    assert_eq!(process["folder"], json!(setup.path("app/sub").canonicalize().unwrap()));
    let expected = json!({
        "A": "[REDACTED]", "B": "west", "C": "[REDACTED]", "TEAM": "platform", "PORT": "5432", "DATA": setup.path("app"),
        "LEVEL": "warn", "TEXT": "${1} ${secrets.x}", "PRICE": "$5 each", "DB_PASSWORD": "[REDACTED]", "GONE": null,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&process["env"][name], value, "{name}");
    }
}

#[tokio::test]
async fn the_printed_entry_fits_the_client_and_is_not_imported_again() {
    let mock = hosted().await;
    let servers = json!({ "up": { "url": mock.url } });
    for (file, content, pointer, has_type) in [
        (".mcp.json", json!({ "mcpServers": servers }), "/mcpServers", true),
        (".cursor/mcp.json", json!({ "mcpServers": servers }), "/mcpServers", false),
        ("settings.json", json!({ "editor.tabSize": 2, "mcp": { "servers": servers } }), "/mcp/servers", true),
        ("settings.json", json!({ "mcp.servers": servers }), "/mcp/servers", true),
    ] {
        let setup = empty();
        setup.write(file, &content.to_string());
        let report = import(0, &setup, file).await;
        let entry = &report["client_config"].pointer(pointer).unwrap()["toolgate"];
        assert_eq!((&entry["url"], entry["type"] == "http"), (&json!("http://127.0.0.1:8080/mcp/all"), has_type));
        assert_eq!(entry["headers"]["Authorization"], format!("Bearer {}", report["key"].as_str().unwrap()));

        let config = setup.read("toolgate.yaml");
        setup.write(file, &report["client_config"].to_string());
        assert_eq!(import(1, &setup, file).await["servers"][0]["cause"], "it is this gateway");
        assert_eq!(setup.read("toolgate.yaml"), config);
    }
}

#[tokio::test]
async fn claude_code_has_the_users_servers_and_those_of_one_project() {
    let (setup, users, projects) = (empty(), hosted().await, hosted().await);
    setup.write("one/.keep", "");
    let entry = |mock: &Mock| json!({ "type": "http", "url": mock.url });
    let file = json!({
        "mcpServers": { "docs": entry(&users), "off": entry(&users), "local": stdio("older-server.js", &[]) },
        "projects": {
            setup.path("one").to_str().unwrap(): { "mcpServers": { "docs": entry(&projects) }, "disabledMcpServers": ["off"] },
            "/home/ada/two": { "mcpServers": { "other": entry(&users) } },
            "/home/ada/three": { "mcpServers": {} },
        },
    });
    setup.write(".claude.json", &file.to_string());
    let error = ends_with(1, &setup, "init --yes --from .claude.json").await.err;
    assert!(error.contains("--project") && error.contains("/home/ada/two") && !error.contains("three"), "{error}");
    assert_has(ends_with(1, &setup, "init --yes --from .claude.json --project typo").await.err, "not a folder");
    assert_nothing_written(&setup);

    let report = import(0, &setup, ".claude.json --project one").await;
    assert_eq!(each(&report["servers"], "outcome"), ["imported", "skipped", "imported"]);
    assert!(users.seen("").is_empty() && !projects.seen("tools/list").is_empty());
    assert_has(setup.read("one/input"), "tools/list");
}

#[tokio::test]
async fn a_second_import_adds_the_rest_for_the_same_key() {
    let mock = hosted().await;
    let setup = empty();
    let servers = json!({ "first": { "url": mock.url }, "up": { "url": mock.url, "headers": { "X-Key": "${LATE}" } } });
    write_servers(&setup, ".mcp.json", servers);
    let first = import(1, &setup, ".mcp.json").await;
    assert_has(&first["servers"][1]["cause"], "LATE is not set");
    let config = setup.read("toolgate.yaml").replace("upstreams:\n      - first", "upstreams: [first] # mine");
    setup.write("toolgate.yaml", &config);

    let setup = setup.env("LATE", "late-value");
    let second = import(0, &setup, ".mcp.json").await;
    assert_eq!(each(&second["servers"], "outcome"), ["present", "imported"]);
    assert_eq!(second["key"], Value::Null);
    assert_has(setup.read("toolgate.yaml"), "upstreams: [first, up] # mine");
    let gateway = start(&setup).await;
    session(&gateway, "up", &first).await.call("read", json!({})).await.is("ok");
    assert_eq!(mock.last_call().header("x-key"), Some("late-value"));
}

#[tokio::test]
async fn servers_are_read_side_by_side() {
    let (setup, slow, quick) = (empty(), hosted().await, hosted().await);
    write_servers(&setup, "mcp.json", json!({ "slow": { "url": slow.url }, "quick": { "url": quick.url } }));
    let delay = slow.delay("initialize");
    let release = async {
        slow.awaits("initialize", 1).await;
        quick.awaits("tools/list", 1).await;
        drop(delay);
    };
    let (ran, ()) = tokio::join!(ends_with(0, &setup, "init --yes --from mcp.json"), release);
    assert_has(&ran.err, "[2/2] ");
    assert_has(&ran.out, "this entry replaces `slow`, `quick`");
}
