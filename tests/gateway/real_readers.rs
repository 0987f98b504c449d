//! Generated spellings of paths and URLs. Whatever a rule lets through must be what its real reader takes it for.

use fastrand::Rng;

use crate::support::*;

/// Puts up to three of `pieces` into `text`, mostly beside a separator, or respells one character.
fn respell(text: &str, pieces: &[&str], rng: &mut Rng) -> String {
    let mut text = text.to_owned();
    for _ in 0..rng.usize(..=3) {
        let separators = text.match_indices(['/', '.']).flat_map(|(at, _)| [at, at + 1]);
        let boundaries: Vec<_> = separators.chain([0, text.len(), text.len()]).collect();
        let (at, character) = rng.choice(Vec::from_iter(text.char_indices())).unwrap();
        let mut replace = |with: &str| text.replace_range(at..at + character.len_utf8(), with);
        match rng.u8(..8) {
            0 => replace(&character.to_uppercase().to_string()),
            1 => replace(&format!("%{:02x}", character as u8)),
            2 => text = text.replace('ä', "a\u{308}").replace('K', "\u{212a}"),
            _ => text.insert_str(rng.choice(boundaries).unwrap(), rng.choice(pieces).unwrap()),
        }
    }
    text
}

#[tokio::test]
async fn no_spelling_of_a_path_gets_a_forbidden_file_from_the_filesystem_server() {
    let folder = tempfile::Builder::new().prefix("data").tempdir().unwrap();
    let data = folder.path().canonicalize().unwrap().display().to_string();
    let files =
        [("public/a.txt", "open"), ("Gehälter/a.txt", "secret"), ("Keys/a.txt", "secret"), ("public/k.pem", "secret")];
    for (name, text) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    // Alice is held by a deny and Bob by an allow. Rita is not held, and shows what the server would have returned.
    let policy = format!(
        r#"
rules:
  - {{ id: all, allow: {{ tools: [read_text_file] }}, to: {{ subjects: [alice, rita] }} }}
  - id: denied
    deny: {{ tools: [read_text_file] }}
    to: {{ subjects: [alice] }}
    when: path_matches(args.path, ["{data}/Gehälter/**", "{data}/Keys/**", "/**/*.pem"])
  - id: allowed
    allow: {{ tools: [read_text_file] }}
    to: {{ subjects: [bob] }}
    when: path_matches(args.path, ["{data}/public/*.txt"])
tools:
  read_text_file: {{ effect: read }}
"#
    );
    let command = [node("mcp-server-filesystem"), vec![data.clone()]].concat();
    let gateway = Setup::of(json!({ "command": command, "isolation": "shared" })).policy(&policy).start().await;
    let pieces = [
        "/",
        "/./",
        "/../",
        "/x/../",
        "/../public/",
        "/../Keys/",
        " ",
        "\"",
        "'",
        ".",
        "\\",
        "\u{200d}",
        "\u{feff}",
        "\0",
        "\n",
    ];
    let session = async |name| gateway.client(name).initialize().await;
    let clients = [session("alice").await, session("bob").await, session("rita").await];

    let mut rng = Rng::with_seed(1);
    let mut returned = [const { Vec::new() }; 3];
    for _ in 0..500 {
        let name = respell(rng.choice(files).unwrap().0, &pieces, &mut rng);
        let path = if rng.u8(..10) == 0 { name } else { format!("{data}/{name}") };
        for (client, returned) in clients.iter().zip(&mut returned) {
            let answer = client.call("read_text_file", json!({ "path": path })).await;
            if answer.outcome() == "ok" {
                returned.push((path.clone(), answer.result()["content"][0]["text"] == "secret"));
            }
        }
    }
    let [alice, bob, rita] = returned;
    for held in [alice, bob] {
        assert_eq!(Vec::from_iter(held.iter().filter(|(_, is_secret)| *is_secret)), [] as [&(String, bool); 0]);
        assert!(held.len() > 20, "only {} spellings of the open file were read", held.len());
    }
    assert!(rita.iter().filter(|(_, is_secret)| *is_secret).count() > 100);
}

#[tokio::test]
async fn node_and_python_read_each_url_that_passes_as_the_rule_did() {
    let mock = Mock::start().await;
    mock.declares(&["url"]);
    let policy = r#"
rules:
  - id: docs-only
    allow: { tools: [read] }
    to: anyone
    when: url_matches(args.url, ["https://*.example.com/docs/**"])
  - { id: all, allow: { tools: [plain] }, to: anyone }
  - id: not-admin
    deny: { tools: [plain] }
    when: url_matches(args.url, ["https://other.test:*", "https://*:*/admin/**"])
"#;
    let setup = Setup::new(&mock).policy(policy);
    let gateway = setup.start().await;
    let pieces = [
        ";",
        "@",
        ":",
        ":443",
        "#",
        "?",
        "\\",
        "/",
        ".",
        "..",
        "/../",
        "/%2e%2e/",
        "%2f",
        "%00",
        "%25",
        " ",
        "\t",
        "'",
        "|",
        "^",
        "{",
        "[",
        "]",
        "。",
        "／",
        "＠",
        "ß",
        "\u{ad}",
        "\u{200d}",
        "other.test",
        "api.example.com",
        "/admin/",
        "/docs/",
        "/../admin/",
    ];
    let seeds = [
        "api.example.com/docs/a",
        "other.test.example.com/docs/a",
        "other.test/docs/a",
        "api.example.com/admin/a",
        "api.example.com/docs/../admin/a",
    ];
    let mut rng = Rng::with_seed(1);
    let urls = Vec::from_iter(
        (0..2000).map(|_| format!("https://{}", respell(rng.choice(seeds).unwrap(), &pieces, &mut rng))),
    );
    setup.write("urls.json", &json!(urls).to_string());
    let file = setup.path("urls.json").display().to_string();
    let python = [tool("python"), repository("tests/tools/read_urls.py")].map(|path| path.display().to_string());
    let by_language = [run(&node("read-urls.js"), &[&file]).await, run(&python, &[&file]).await];
    let by_language = by_language.map(|output| serde_json::from_str::<Value>(&output).unwrap());

    let alice = gateway.alice();
    let mut passed = [0, 0];
    let mut misread = Vec::new();
    for (index, url) in urls.iter().enumerate() {
        let passes = async |tool| alice.call(tool, json!({ "url": url })).await.outcome() == "ok";
        let (is_allowed, is_not_denied) = (passes("read").await, passes("plain").await);
        passed[0] += usize::from(is_allowed);
        passed[1] += usize::from(is_not_denied);
        for reading in by_language.iter().flat_map(|readings| readings[index].as_array().unwrap()) {
            let host = reading["host"].as_str().unwrap().trim_end_matches('.').to_lowercase();
            let folder = reading["path"].as_str().unwrap().split('/').nth(1).unwrap_or_default();
            let is_docs = host.ends_with(".example.com") && folder == "docs";
            if is_allowed && !is_docs || is_not_denied && (host == "other.test" || folder == "admin") {
                misread.push(format!("{url} is read as {reading}"));
            }
        }
    }
    assert_eq!(misread, [""; 0]);
    assert!(passed.iter().all(|count| (200..1800).contains(count)), "{passed:?}");
}
