//! `toolgate init --sandbox`, with the real npm and uv. The packages are local, so nothing is downloaded.

use crate::support::*;

/// A server with the one tool `hello`.
const NODE_SERVER: &str = r#"#!/usr/bin/env node
const results = {
  initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } },
  "tools/list": { tools: [{ name: "hello", inputSchema: { type: "object" } }] },
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const answer = results[method] ? { result: results[method] } : { error: { code: -32601, message: "unknown" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"#;

/// Runs `init` for the command, in a new folder beside the packages. Returns the config that it wrote.
async fn init(packages: &Setup, launcher: &str, arguments: &[&str]) -> String {
    let folder = packages.path(launcher);
    std::fs::create_dir_all(folder.join("data")).unwrap();
    let folders = ["node", "uv", "python3"].map(|name| tool(name).parent().unwrap().to_owned());
    let path = std::env::join_paths(folders.into_iter().chain(["/usr/bin".into(), "/bin".into()])).unwrap();
    let toolgate = async |words: &[&str]| {
        let mut command = tokio::process::Command::new(binary());
        command.args(words).current_dir(&folder).env_clear().env("PATH", &path).env("HOME", packages.path("home"));
        let ran = Ran::of(command.env("npm_config_offline", "true").env("UV_OFFLINE", "1")).await;
        assert_eq!(ran.status, 0, "{words:?}\n{}{}", ran.out, ran.err);
        ran.out
    };
    let printed = toolgate(&[&["init", "own", "--sandbox", "--", launcher], arguments, &["data", "."]].concat()).await;
    assert_has(&printed, "Found 1 tool");
    assert_has(&printed, "does not grant ., which holds the gateway's own files");
    toolgate(&["check", "--strict"]).await;
    toolgate(&["pin", "--check"]).await;
    std::fs::read_to_string(folder.join("toolgate.yaml")).unwrap()
}

#[tokio::test]
async fn an_npx_server_is_installed_without_its_scripts_and_then_read_in_its_sandbox() {
    let packages = Setup::of(json!({}));
    let marker = packages.path("script-ran");
    let scripts = json!({ "postinstall": format!("touch {}", marker.display()) });
    let manifest =
        json!({ "name": "@test/own", "version": "1.0.0", "bin": { "own-server": "main.js" }, "scripts": scripts });
    packages.write("package/package.json", &manifest.to_string());
    packages.write("package/main.js", NODE_SERVER);
    let [folder, archive] = ["", "own.tgz"].map(|name| packages.path(name).display().to_string());
    run(&["tar".to_owned()], &["-czf", &archive, "-C", &folder, "package"]).await;

    let config = init(&packages, "npx", &["-y", &archive]).await;
    assert_has(&config, "servers/own/node_modules/.bin/own-server");
    assert_has(&config, "sandbox: { read: [data], network: false }");
    assert!(!marker.exists());
}

#[tokio::test]
async fn a_uvx_server_is_installed_and_then_read_in_its_sandbox() {
    let packages = Setup::of(json!({}));
    // The probe serves while it is imported.
    packages.write("own.py", &format!("{}\nmain = int\n", source("tests/tools/sandbox_probe.py")));
    for (name, text) in [
        ("METADATA", "Metadata-Version: 2.1\nName: own\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("entry_points.txt", "[console_scripts]\nown-server = own:main\n"),
        ("RECORD", ""),
    ] {
        packages.write(&format!("own-1.0.dist-info/{name}"), text);
    }
    let [wheel, module, metadata] = ["own-1.0-py3-none-any.whl", "own.py", "own-1.0.dist-info"]
        .map(|name| packages.path(name).display().to_string());
    run(&[tool("python3").display().to_string()], &["-m", "zipfile", "--create", &wheel, &module, &metadata]).await;

    assert_has(init(&packages, "uvx", &["--from", &wheel, "own-server"]).await, "servers/own/bin/own-server");
}
