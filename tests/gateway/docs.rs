//! The docs, the schemas and the Skill say what the program does.

use regex::Regex;

use crate::support::*;

fn pages() -> Vec<(std::path::PathBuf, String)> {
    let paths = ["", "docs", "docs/guides", "docs/reference"]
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
/// The company guide has [a test of its own](crate::company_guide).
#[tokio::test]
async fn every_example_loads() {
    let (block, mut count) = (Regex::new("(?s)```yaml\n(.*?)```").unwrap(), 0);
    for (path, page) in pages().into_iter().filter(|(path, _)| !path.ends_with("company.md")) {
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
    for (kind, page) in [("config", "config"), ("policy", "policies"), ("test", "policies")] {
        let (schema, page) =
            (toolgate(&repository(""), &["schema", kind]).await.out, source(format!("docs/reference/{page}.md")));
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

/// The anchors that GitHub gives the headings of a page.
fn anchors(page: &str) -> Vec<String> {
    let prose = page.split("```").step_by(2).flat_map(str::lines);
    let headings = prose.filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let is_kept = |character: &char| character.is_alphanumeric() || " -_".contains(*character);
    headings.map(|text| String::from_iter(text.to_lowercase().chars().filter(is_kept)).replace(' ', "-")).collect()
}

#[test]
fn links_lead_to_a_file_and_a_heading_that_exist() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has_anchor = |anchor: regex::Match| anchors(&source(&target)).iter().any(|it| it == anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has_anchor) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = source("README.md");
    for (path, _) in pages().iter().filter(|(path, _)| !path.ends_with("README.md")) {
        assert_has(&readme, &format!("]({})", path.strip_prefix(repository("")).unwrap().display()));
    }
}

#[test]
fn the_tests_that_the_docs_name_exist() {
    let test = Regex::new(r"`([a-z_]+)::(\w+)`").unwrap();
    for (_, page) in pages() {
        for found in test.captures_iter(&page) {
            let module = repository("tests/gateway").join(&found[1]);
            let file = if module.is_dir() { module.join("mod.rs") } else { module.with_extension("rs") };
            assert!(source(file).contains(&format!("fn {}", &found[2])), "{}", &found[0]);
        }
    }
}
