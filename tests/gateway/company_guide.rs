//! Follows docs/guides/company.md: its files and commands, and what it says that the three teams and a manager can do.

use std::path::PathBuf;
use std::process::Stdio;

use regex::Regex;
use tokio::process::{Child, Command};

use crate::support::console::Browser;
use crate::support::*;

/// Someone at a terminal, in an empty folder, with the guide's addresses and paths replaced by the test's.
struct Reader {
    page: String,
    folder: tempfile::TempDir,
    data: tempfile::TempDir,
    base: String,
    /// The guide's `export` commands so far.
    exports: String,
    gateway: Option<Child>,
    _provider: Child,
}

impl Reader {
    async fn new() -> Self {
        let [port, provider_port] = [free_port(), free_port()];
        let base = format!("http://127.0.0.1:{port}");
        let issuer = format!("http://127.0.0.1:{provider_port}");
        let provider = serve(&node("staff-provider.js"), provider_port, &[&format!("{base}/console/callback")]).await;
        let [folder, data] = ["gateway", "data"].map(|name| tempfile::Builder::new().prefix(name).tempdir().unwrap());
        let page = source("docs/guides/company.md")
            .replace("127.0.0.1:8080", &format!("127.0.0.1:{port}"))
            .replace("https://idp.example.com", &issuer)
            .replace("/srv/company", data.path().to_str().unwrap());
        Self { page, folder, data, base, exports: String::new(), gateway: None, _provider: provider }
    }

    fn step(&self, number: usize) -> String {
        let (_, rest) = self.page.split_once(&format!("\n## {number}. ")).unwrap();
        rest.split("\n## ").next().unwrap().to_owned()
    }

    async fn follow_step(&mut self, number: usize) {
        for block in Regex::new("(?s)```(\\w+)\n(.*?)```").unwrap().captures_iter(&self.step(number)) {
            let text = &block[2];
            match &block[1] {
                "yaml" => self.write_file(text),
                "console" => self.check_transcript(text).await,
                "sh" if text.starts_with("npm install") => check_versions_are_installed(text),
                "sh" if text.starts_with("export ") => self.exports += text,
                "sh" if text == "toolgate run\n" => self.start_gateway().await,
                "sh" => drop(self.run(text).await),
                language => assert_eq!(language, "text"),
            }
        }
    }

    fn write_file(&self, text: &str) {
        let name = text.lines().next().unwrap().strip_prefix("# ").unwrap();
        let path = self.folder.path().join(name.trim_end_matches(", continued"));
        let earlier = if name.ends_with(", continued") { source(&path) } else { String::new() };
        std::fs::write(path, earlier + text).unwrap();
    }

    /// Each command must print the lines that follow it.
    async fn check_transcript(&self, text: &str) {
        for entry in format!("\n{text}").split("\n$ ").skip(1) {
            let (command, shown) = entry.split_once('\n').unwrap_or((entry, ""));
            let printed = self.run(command).await;
            assert_eq!(without_what_varies(&printed), without_what_varies(shown), "{command}\n{printed}");
        }
    }

    fn shell(&self, script: &str) -> Command {
        let programs = [binary(), tool("node"), tool("mcp-server-git"), tool("mcp-server-memory")];
        let folders = programs.iter().map(|program| program.with_file_name("")).chain([PathBuf::from("/usr/bin")]);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", &format!("{}{script}", self.exports)]).current_dir(self.folder.path());
        shell.env("PATH", std::env::join_paths(folders).unwrap());
        shell
    }

    async fn run(&self, script: &str) -> String {
        let ran = Ran::of(&mut self.shell(script)).await;
        assert_eq!(ran.status, 0, "{script}\n{}{}", ran.out, ran.err);
        ran.out
    }

    async fn start_gateway(&mut self) {
        let mut command = self.shell("exec toolgate run");
        self.gateway = Some(command.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap());
        let address = self.base.trim_start_matches("http://");
        eventually("the gateway to listen", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;
    }

    /// The official client is given only the URL. A person with this role signs in, and the client makes the calls.
    async fn agent(&self, role: &str, calls: Value) -> Value {
        let url = format!("{}/mcp/company", self.base);
        serde_json::from_str(&run(&node("staff-client.js"), &[&url, role, &calls.to_string()]).await).unwrap()
    }

    /// Signs in to the console through the provider, and approves the request that is waiting or about to.
    async fn approve_as_manager(&self) {
        let browser = Browser::new(&self.base);
        let page = browser.get("/console/login").await.text;
        let link = Regex::new(r#"href="([^"]+)"[^>]*>\s*Continue with"#).unwrap();
        let mut location = url::Url::parse(&self.base).unwrap().join(&link.captures(&page).unwrap()[1]).unwrap();
        loop {
            if location.path().starts_with("/interaction/") {
                location.set_query(Some("user=manager"));
            }
            match browser.get(location.as_str()).await.header("location") {
                Some(next) => location = location.join(next).unwrap(),
                None => break,
            }
        }
        let link = Regex::new("/console/approvals/[0-9a-f]+").unwrap();
        let find = async || Some(link.find(&browser.get("/console/approvals").await.text)?.as_str().to_owned());
        let request = until("the request", find).await;
        assert_has(browser.get(&request).await.text, "A deleted customer cannot be brought back.");
        browser.submit(&request, &[("decision", "approve")]).await.with_status(303);
    }
}

/// The test installs nothing, so the guide must name the versions that `tests/install` has installed.
fn check_versions_are_installed(commands: &str) {
    let npm_packages: Value = serde_json::from_str(&source("tests/tools/package.json")).unwrap();
    for package in commands.split_whitespace().filter(|word| word.contains(['@', '='])) {
        match package.rsplit_once('@') {
            Some((name, version)) => assert_eq!(npm_packages["dependencies"][name], version),
            None => assert_has(source("tests/tools/requirements.txt"), package),
        }
    }
}

/// The words of a command's output, without times, counts of lines and the like.
fn without_what_varies(output: &str) -> String {
    let numbers = Regex::new(r"\b[0-9a-f]{16,}\b|line [0-9]+|[0-9]+ (lines?|checkpoints?)|[0-9-]+T[0-9:.]+Z").unwrap();
    Vec::from_iter(numbers.replace_all(output, "N").split_whitespace()).join(" ")
}

#[tokio::test]
async fn the_guide_leads_from_an_empty_folder_to_an_approved_and_audited_call() {
    let mut reader = Reader::new().await;
    for step in 1..=8 {
        reader.follow_step(step).await;
    }

    let read =
        |file: &str| json!(["handbook__read_text_file", { "path": reader.data.path().join("handbook").join(file) }]);
    let note = json!({ "name": "Example Ltd", "entityType": "customer", "observations": ["Card 4111 1111 1111 1111"] });
    let add = json!(["customers__create_entities", { "entities": [note], "idempotencyKey": "add" }]);
    let search = json!(["customers__search_nodes", { "query": "Example" }]);
    let salaries = read("confidential/salaries.md");
    for (role, calls, expected) in [
        (
            "support",
            json!([read("staff/leave.md"), salaries, add, search]),
            &["30 days", "FORBIDDEN", "Example", "Card [MASKED:card]"][..],
        ),
        ("engineering", json!([["code__git_log", {}], search]), &["Start the project", "FORBIDDEN"]),
        ("hr", json!([salaries, ["code__git_status", {}]]), &["under review", "FORBIDDEN"]),
    ] {
        let seen = reader.agent(role, calls).await;
        assert_has(reader.step(8), &format!("| `{role}` | `{}` |", each(&seen["tools"], "name").join("`, `")));
        for (index, part) in expected.iter().enumerate() {
            assert_has(&seen["results"][index], part);
        }
        assert!(!seen.to_string().contains("4111 1111 1111"));
    }

    reader.follow_step(9).await;
    let delete = json!(["customers__delete_entities", { "entityNames": ["Example Ltd"], "idempotencyKey": "delete" }]);
    let (seen, ()) = tokio::join!(reader.agent("support", json!([delete, search])), reader.approve_as_manager());
    assert_eq!(seen["results"][1]["structuredContent"]["entities"], json!([]), "{seen}");

    let log = reader.folder.path().join("audit.jsonl");
    let is_signed = async || source(&log).lines().last().unwrap().contains("audit/checkpoint");
    eventually("a checkpoint", is_signed).await;
    reader.follow_step(10).await;
}
