//! The docs, the schemas and the Skill say what the program does.

use regex::Regex;

use crate::support::*;

fn pages() -> Vec<(std::path::PathBuf, String)> {
    let paths = ["", "docs"]
        .into_iter()
        .flat_map(|folder| repository(folder).read_dir().unwrap())
        .map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .map(|path| (path.clone(), source(path)))
        .collect()
}

/// A block that starts with `version` is a whole file. A block that starts with a key of the config
/// or of a policy is laid over a small one. Policies and tests are for the demo's server.
#[tokio::test]
async fn every_example_loads() {
    let (block, mut count) = (Regex::new("(?s)```yaml\n(.*?)```").unwrap(), 0);
    for (path, page) in pages() {
        let mut policy = String::new();
        for example in block.captures_iter(&page).map(|found| found[1].to_owned()) {
            let has = |key: &str| example.lines().any(|line| line.starts_with(&format!("{key}:")));
            let server = json!({ "url": "http://127.0.0.1:1" });
            let upstreams = json!({ "up": null, "orders": server, "fetch": server, "files": server });
            let mut setup = Setup::of(json!({})).config(json!({ "upstreams": upstreams }));
            let mut command = "check";
            if ["rules", "tools", "rate_limits", "budgets", "filters"].into_iter().any(has) {
                setup = setup.console();
                policy = if has("version") { example } else { format!("version: 1\nupstream: orders\n{example}") };
                setup.write("policies/up.yaml", &policy);
            } else if has("tests") {
                setup.write("policies/up.yaml", &policy);
                setup.write("policies/up.test.yaml", &example);
                command = "test";
            } else {
                let rest = setup.config.as_object().unwrap().iter().filter(|(key, _)| !has(key));
                setup.write(
                    "toolgate.yaml",
                    &rest.fold(example.clone(), |text, (key, value)| format!("{text}{key}: {value}\n")),
                );
                setup.write("policies/up.yaml", "version: 1\nupstream: '*'\n");
            }
            let ran = setup.cli(command).await;
            assert_eq!(ran.status, 0, "{}\n{}{}", path.display(), ran.out, ran.err);
            count += 1;
        }
    }
    assert!(count >= 15);
}

#[tokio::test]
async fn the_schemas_are_current_and_the_reference_names_every_key() {
    let key = Regex::new(r#""([a-z_0-9]+)": \{\n +"(description|type|\$ref|anyOf)""#).unwrap();
    for (kind, page) in [("config", "config"), ("policy", "reference"), ("test", "reference")] {
        let (schema, page) =
            (toolgate(&repository(""), &["schema", kind]).await.out, source(format!("docs/{page}.md")));
        assert!(
            schema == source(format!("docs/schemas/{kind}.json")),
            "run: toolgate schema {kind} > docs/schemas/{kind}.json"
        );
        let keys = key.captures_iter(&schema).map(|found| found[1].to_owned()).filter(|key| key != "items");
        assert_eq!(
            Vec::from_iter(keys.filter(|key| !Regex::new(&format!(r"[`.]{key}[`.\[]")).unwrap().is_match(&page))),
            [""; 0]
        );
    }
}

#[test]
fn links_lead_somewhere_and_the_threat_model_names_real_tests() {
    let (link, test) = (Regex::new(r"\]\(([^):#]+)[)#]").unwrap(), Regex::new(r"`([a-z_]+)::(\w+)`").unwrap());
    for (path, page) in pages() {
        link.captures_iter(&page).for_each(|found| assert!(path.with_file_name(&found[1]).exists(), "{}", &found[0]));
        for found in test.captures_iter(&page) {
            let module = repository("tests/gateway").join(&found[1]);
            let file = if module.is_dir() { module.join("mod.rs") } else { module.with_extension("rs") };
            assert!(source(file).contains(&format!("fn {}", &found[2])), "{}", &found[0]);
        }
    }
}
