//! The ready policies, in front of their real servers in their sandboxes.

use crate::support::*;

/// A ready policy and its lock file, for a server whose `/data` is a temporary folder. Alice has the policy's stronger
/// role, and Rita is a reader.
struct Ready {
    gateway: Gateway,
    alice: Client,
    rita: Client,
}

fn data_folder() -> (tempfile::TempDir, String) {
    // The usual name starts with a dot, and would be a hidden folder.
    let folder = tempfile::Builder::new().prefix("data").tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().display().to_string();
    (folder, path)
}

impl Ready {
    /// `extra` are further arguments for the server.
    async fn start(name: &str, role: &str, data: &str, extra: &[&str]) -> Self {
        Self::start_replacing(name, role, ("/data", data), extra).await
    }

    /// Replaces a text in the config and the policy. Also shows that the real server is as the lock file has it.
    async fn start_replacing(name: &str, role: &str, (written, used): (&str, &str), extra: &[&str]) -> Self {
        let config = source(format!("policies/{name}/toolgate.yaml")).replace(written, used);
        let config = config.replace("/usr/local/bin", repository("target/tools/python/bin").to_str().unwrap());
        let mut upstream = serde_saphyr::from_str::<Value>(&config).unwrap()["upstreams"][name].take();
        upstream["command"].as_array_mut().unwrap().extend(extra.iter().map(|word| json!(word)));
        let installed = ["tests/tools/node_modules/.bin", "target/tools/python/bin", "target/tools/langchain/bin"];
        let folders = installed.map(repository).into_iter().chain([tool("node").with_file_name(""), "/usr/bin".into()]);
        let mut setup = Setup::of(upstream).env("PATH", std::env::join_paths(folders).unwrap().to_str().unwrap());
        setup.config["auth"]["api_keys"][0]["roles"] = json!([role]);
        setup.config["auth"]["api_keys"][2]["roles"] = json!(["reader"]);
        let setup = setup.config(json!({}));
        let policy = source(format!("policies/{name}/{name}.yaml")).replace(written, used);
        setup.write("policies/up.yaml", &policy.replace(&format!("upstream: {name}"), "upstream: up"));
        setup.write("policies/up.lock.json", &source(format!("policies/{name}/{name}.lock.json")));
        let ran = setup.cli("pin --check").await;
        assert_eq!(ran.status, 0, "{}{}", ran.out, ran.err);

        let gateway = setup.start().await;
        let alice = gateway.alice().interactive().initialize().await;
        let rita = gateway.client("rita").initialize().await;
        Self { gateway, alice, rita }
    }

    /// Alice's call with a new idempotency key. Her person gives `answer` if asked.
    async fn write(&self, answer: &str, tool: &str, mut arguments: Value) -> Answer {
        arguments["idempotencyKey"] = fastrand::u64(..).to_string().into();
        self.alice.answering(answer, "tools/call", json!({ "name": tool, "arguments": arguments })).await.answer
    }
}

#[tokio::test]
async fn with_memory_a_curator_deletes_a_little_and_only_with_a_yes() {
    let (_folder, data) = data_folder();
    let ready = Ready::start("memory", "curator", &data, &[]).await;
    let facts = Vec::from_iter((0..1000).map(|number| format!("fact {number}")));
    let relations = Vec::from_iter(facts.iter().map(|fact| json!({ "from": "a", "to": "b", "relationType": fact })));
    let entities = ["a", "b"].map(|name| json!({ "name": name, "entityType": "thing", "observations": facts }));
    ready.write("accept", "create_entities", json!({ "entities": entities })).await.is("ok");
    ready.write("accept", "create_relations", json!({ "relations": relations })).await.is("ok");

    let of_each = |count: usize| json!({ "deletions": (["a", "b"].map(|name| json!({ "entityName": name, "observations": facts[..count] }))) });
    for (answer, tool, arguments, outcome) in [
        ("accept", "delete_observations", of_each(1000), "BUDGET_EXCEEDED"),
        ("accept", "delete_observations", of_each(51), "BUDGET_EXCEEDED"),
        ("accept", "delete_relations", json!({ "relations": relations }), "BUDGET_EXCEEDED"),
        ("accept", "delete_entities", json!({ "entityNames": vec!["a"; 21] }), "BUDGET_EXCEEDED"),
        ("decline", "delete_entities", json!({ "entityNames": ["a"] }), "CONFIRMATION_DECLINED"),
        ("accept", "delete_observations", of_each(0), "ok"),
        ("accept", "delete_observations", of_each(50), "ok"),
        ("accept", "delete_observations", of_each(1), "BUDGET_EXCEEDED"),
        ("accept", "delete_relations", json!({ "relations": relations[..100] }), "ok"),
    ] {
        ready.write(answer, tool, arguments).await.is(outcome);
    }
    ready.rita.call("delete_entities", json!({ "entityNames": ["a"] })).await.is("FORBIDDEN");
    let graph = ready.rita.call("read_graph", json!({})).await.result()["structuredContent"].clone();
    let left = [&graph["entities"][0]["observations"], &graph["entities"][1]["observations"], &graph["relations"]];
    assert_eq!(left.map(|list| list.as_array().unwrap().len()), [950, 950, 900]);
}

#[tokio::test]
async fn with_memory_writes_that_arrive_together_are_all_stored() {
    let (_folder, data) = data_folder();
    let ready = Ready::start("memory", "curator", &data, &[]).await;
    let entity = |number: usize| json!({ "name": number.to_string(), "entityType": "thing", "observations": [] });
    let writes =
        (0..20).map(|number| ready.write("accept", "create_entities", json!({ "entities": [entity(number)] })));
    for answer in futures_util::future::join_all(writes).await {
        answer.is("ok");
    }
    let graph = ready.rita.call("read_graph", json!({})).await.result()["structuredContent"].clone();
    assert_eq!(each(&graph["entities"], "name").len(), 20);
}

#[tokio::test]
async fn with_git_a_committer_checks_out_only_branches_under_agent() {
    let (_folder, data) = data_folder();
    let repo = format!("{data}/repo");
    run(&["git".to_owned()], &["init", "-q", "-b", "main", &repo]).await;
    let git =
        async |arguments: &[&str]| run(&["git", "-C", &repo].map(String::from), arguments).await.trim().to_owned();
    git(&["config", "user.name", "test"]).await;
    git(&["config", "user.email", "test@example.com"]).await;
    git(&["commit", "-qm", "the first", "--allow-empty"]).await;
    let first = git(&["rev-parse", "HEAD"]).await;
    let ready = Ready::start("git", "committer", &data, &[]).await;

    for tool in ["git_create_branch", "git_checkout"] {
        ready.write("accept", tool, json!({ "branch_name": "agent/fix-grammar" })).await.is("ok");
    }
    let described = [format!("x-g{first}"), format!("x-g{}", &first[..4]), format!("v1-2-g{}-dirty", &first[..7])];
    for name in described.map(|name| format!("agent/{name}")).into_iter().chain(["main".to_owned(), first]) {
        ready.write("accept", "git_checkout", json!({ "branch_name": name })).await.is("FORBIDDEN");
    }
    assert_eq!(git(&["branch", "--show-current"]).await, "agent/fix-grammar");

    std::fs::write(format!("{repo}/note"), "text").unwrap();
    ready.write("accept", "git_add", json!({ "files": ["note"] })).await.is("ok");
    ready.write("decline", "git_commit", json!({ "message": "declined" })).await.is("CONFIRMATION_DECLINED");
    ready.write("accept", "git_commit", json!({ "message": "the second" })).await.is("ok");
    assert_eq!(git(&["log", "--format=%s"]).await, "the second\nthe first");
    assert_has(ready.rita.call("git_log", json!({})).await.is("ok").said(), "the second");
    ready.rita.call("git_log", json!({ "repo_path": data })).await.is("VALIDATION_ERROR");
    ready.rita.call("git_add", json!({ "files": ["note"] })).await.with_status(403);
}

#[tokio::test]
async fn with_playwright_only_acting_on_a_page_takes_a_key() {
    let (_folder, data) = data_folder();
    // The server is given no browser, so a call that reaches it fails there and opens nothing.
    let flags = ["--executable-path", &format!("{data}/no-browser")];
    let ready = Ready::start("playwright", "operator", &data, &flags).await;
    let takes_key = |tool: &&Value| tool["inputSchema"]["properties"].get("idempotencyKey").is_some();
    let keyed_tools = async |client: &Client| {
        let tools = client.tools().await;
        let mut names = each(&tools.as_array().unwrap().iter().filter(takes_key).cloned().collect(), "name");
        names.sort();
        names
    };
    assert_eq!(keyed_tools(&ready.rita).await, [""; 0]);
    let acting = ["browser_click", "browser_fill_form", "browser_press_key", "browser_select_option", "browser_type"];
    assert_eq!(keyed_tools(&ready.alice).await, acting);

    assert_has(ready.rita.call("browser_navigate_back", json!({})).await.is("tool_error").said(), "no-browser");
    ready.alice.call("browser_click", json!({ "target": "e1" })).await.is("VALIDATION_ERROR");
    ready.rita.call("browser_navigate", json!({ "url": ready.gateway.url() })).await.is("FORBIDDEN");
    ready.rita.call("browser_snapshot", json!({ "filename": "page.md" })).await.is("FORBIDDEN");
    ready.alice.call("browser_evaluate", json!({ "function": "() => 1" })).await.with_status(403);
}

#[tokio::test]
async fn with_filesystem_an_editor_writes_only_drafts_and_hidden_files_stay_unread() {
    let (_folder, data) = data_folder();
    std::fs::create_dir(format!("{data}/drafts")).unwrap();
    std::fs::write(format!("{data}/.env"), "hidden").unwrap();
    let ready = Ready::start("filesystem", "editor", &data, &[]).await;
    for (name, outcome) in [("drafts/a.md", "ok"), ("a.md", "FORBIDDEN"), ("drafts/../a.md", "FORBIDDEN")] {
        let arguments = json!({ "path": format!("{data}/{name}"), "content": "draft" });
        ready.write("accept", "write_file", arguments).await.is(outcome);
    }
    assert!(!std::fs::exists(format!("{data}/a.md")).unwrap());
    let read = async |name| ready.rita.call("read_text_file", json!({ "path": format!("{data}/{name}") })).await;
    assert_eq!(read("drafts/a.md").await.is("ok").said(), "draft");
    read(".env").await.is("FORBIDDEN");
}

#[tokio::test]
async fn with_sqlite_a_reader_reads_only_the_listed_tables() {
    let (_folder, data) = data_folder();
    let ready = Ready::start("sqlite", "editor", &data, &[]).await;
    for query in ["CREATE TABLE orders AS SELECT 7 AS id", "CREATE TABLE salaries AS SELECT 90000 AS pay"] {
        ready.write("accept", "write_query", json!({ "query": query })).await.is("ok");
    }
    let delete = json!({ "query": "DELETE FROM orders" });
    ready.write("decline", "write_query", delete.clone()).await.is("CONFIRMATION_DECLINED");
    ready.rita.call("write_query", delete).await.is("FORBIDDEN");

    let read = async |query| ready.rita.call("read_query", json!({ "query": query })).await;
    assert_eq!(read("SELECT id FROM orders").await.is("ok").said(), "[{'id': 7}]");
    for query in ["SELECT id FROM orders UNION SELECT pay FROM salaries", "SELECT 90000 IN salaries"] {
        assert_has(&read(query).await.is("FORBIDDEN").refusal()["hint"], "the table `salaries`");
    }
    let describe = async |name| ready.rita.call("describe_table", json!({ "table_name": name })).await;
    assert_has(describe("orders").await.is("ok").said(), "'name': 'id'");
    describe("salaries").await.is("VALIDATION_ERROR");
}

#[tokio::test]
async fn with_fetch_a_reader_gets_only_pages_of_the_listed_site() {
    let (site, other_site) = (Mock::start().await, Mock::start().await);
    site.on("GET", |seen| mock::body("text/html", format!("<html><body><p>the page {}</p></body></html>", seen.uri)));
    let origin = |site: &Mock| format!("http://127.0.0.1:{}", site.port);
    // The test's own site is on loopback, which the server fetches only with this flag.
    let ready =
        Ready::start_replacing("fetch", "reader", ("https://example.com", &origin(&site)), &["--allow-private-ips"])
            .await;

    let fetch = async |url: String| ready.rita.call("fetch", json!({ "url": url })).await;
    assert_has(fetch(format!("{}/guide", origin(&site))).await.is("ok").said(), "the page /guide");
    fetch(format!("{}/guide", origin(&other_site))).await.is("FORBIDDEN");
    fetch(format!("{}/?{}", origin(&site), "a".repeat(500))).await.is("VALIDATION_ERROR");
    let prompt = json!({ "name": "fetch", "arguments": { "url": origin(&other_site) } });
    ready.rita.request("prompts/get", prompt).await.is("FORBIDDEN");
    assert_eq!(Vec::from_iter(site.seen("GET").into_iter().map(|seen| seen.uri)), ["/robots.txt", "/guide"]);
    assert!(other_site.seen("GET").is_empty());
}
