//! Makes the mistakes that people make in each ready policy, and counts how many `check --strict` finds.
//!
//! Every name and every literal of a policy is changed once. Run with `--nocapture` to see the figures and what escapes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use regex::Regex;

use crate::support::*;

/// The ready policies have few literals and enum values, so each is also tried with these guards in a second file.
const FURTHER_GUARDS: [(&str, &str); 7] = [
    (
        "filesystem",
        r#"
rules:
  - id: a
    require: { tools: [edit_file] }
    when: args.?dryRun.orValue(false) == true || args.edits.all(edit, edit.oldText != "" && size(edit.newText) < 900)
  - id: b
    deny: { tools: [list_directory_with_sizes] }
    when: has(args.sortBy) && args.sortBy == "size"
tools:
  read_text_file: { schema: { properties: { head: { maximum: 500, default: 100 } } } }
  search_files: { schema: { properties: { excludePatterns: { maxItems: 10 } } } }
"#,
    ),
    (
        "git",
        r#"
rules:
  - id: a
    deny: { tools: [git_log] }
    to: { roles: [reader] }
    when: args.?max_count.orValue(10) > 50
  - id: b
    deny: { tools: [git_add] }
    when: args.files.exists(file, file == ".env")
"#,
    ),
    (
        "memory",
        r#"
rules:
  - id: a
    deny: { tools: [create_entities] }
    when: args.entities.exists(entity, entity.entityType == "person" && size(entity.observations) > 20)
tools:
  create_relations:
    schema: { properties: { relations: { items: { properties: { relationType: { maxLength: 40 } } } } } }
"#,
    ),
    (
        "orders",
        r#"
rules:
  - id: a
    deny: { tools: [refund_order] }
    when: args.reason in ["late", "duplicate"] && args.amountCents > 10000
budgets:
  - { id: b, tools: [refund_order], to: { roles: [support] }, by: args.orderId, max: 3, per: 24h }
"#,
    ),
    (
        "playwright",
        r#"
rules:
  - id: a
    deny: { tools: [browser_click] }
    when: has(args.button) && args.button == "right" || has(args.modifiers) && "Control" in args.modifiers
  - id: b
    confirm: { tools: [browser_type], with: user }
    when: has(args.submit) && args.submit == true
  - id: c
    deny: { tools: [browser_fill_form] }
    when: args.fields.exists(field, field.type in ["checkbox", "radio"])
tools:
  browser_console_messages: { schema: { properties: { level: { enum: [error, warning] } } } }
"#,
    ),
    (
        "sqlite",
        r#"
rules:
  - id: a
    confirm: { tools: [read_query], with: user }
    when: size(args.query) > 2000 || !sql_reads_only(args.query, "sqlite", ["products"], ["median"])
"#,
    ),
    (
        "fetch",
        r#"
rules:
  - id: a
    deny: { tools: [fetch] }
    when: args.?raw.orValue(false) == true || args.?start_index.orValue(0) > 500000
"#,
    ),
];

const FURTHER_FILE: &str = "further.yaml";
const ROLES: [&str; 7] = ["reader", "editor", "committer", "curator", "operator", "support", "reporting"];

/// File contents by name.
type Files = BTreeMap<String, String>;

struct Mutant {
    kind: &'static str,
    description: String,
    files: Files,
}

/// The names that a server defines.
#[derive(Default)]
struct Vocabulary {
    tools: BTreeSet<String>,
    arguments: BTreeSet<String>,
    enum_values: BTreeSet<String>,
}

impl Vocabulary {
    fn of(lock: &str) -> Self {
        let lock: Value = serde_json::from_str(lock).unwrap();
        let mut vocabulary = Self { tools: each(&lock["tools"], "name").into_iter().collect(), ..Self::default() };
        for tool in lock["tools"].as_array().unwrap() {
            vocabulary.add_schema(&tool["inputSchema"]);
        }
        // The orders policy has an enum of its own.
        vocabulary.enum_values.extend(["defective", "late", "duplicate"].map(String::from));
        vocabulary
    }

    fn add_schema(&mut self, schema: &Value) {
        self.enum_values
            .extend(schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from));
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            self.arguments.insert(name.clone());
            self.add_schema(property);
        }
        if let Some(items) = schema.get("items") {
            self.add_schema(items);
        }
    }

    fn kind_of(&self, word: &str) -> Option<&'static str> {
        let is_tool_pattern = |prefix: &str| self.tools.iter().any(|tool| tool.starts_with(prefix));
        match word {
            _ if self.tools.contains(word) || word.strip_suffix('*').is_some_and(is_tool_pattern) => Some("tool"),
            _ if self.arguments.contains(word) => Some("argument"),
            _ if self.enum_values.contains(word) => Some("enum value"),
            _ => ROLES.contains(&word).then_some("role"),
        }
    }
}

/// Drops, doubles, swaps or replaces a letter, or changes its case.
fn misspell(word: &str, rng: &mut Rng) -> String {
    loop {
        let mut letters: Vec<_> = word.chars().collect();
        let at = rng.usize(..word.trim_end_matches('*').len() - 1);
        match rng.u8(..5) {
            0 => _ = letters.remove(at),
            1 => letters.insert(at, letters[at]),
            2 => letters.swap(at, at + 1),
            3 => letters[at] = rng.lowercase(),
            _ => letters[at] = letters[at].to_ascii_uppercase(),
        }
        let misspelled = String::from_iter(letters);
        if misspelled != word {
            return misspelled;
        }
    }
}

/// A mutant for each name and each literal in one file.
fn text_mutants(files: &Files, name: &str, vocabulary: &Vocabulary, rng: &mut Rng) -> Vec<Mutant> {
    let prose =
        Regex::new(r#"(?m)#.*$|^\s*reason: [A-Z].*$|\bid: [\w-]+|description: "[^"]*"|^upstream: .*$"#).unwrap();
    let words = Regex::new(r"[A-Za-z_]{3,}\*?").unwrap();
    let literals = Regex::new(r#""[^"]*"|\b(?:\d+|true|false)\b"#).unwrap();
    let text = &files[name];
    let is_prose = |at: usize| prose.find_iter(text).any(|found| found.range().contains(&at));
    let mut changes = Vec::new();
    for word in words.find_iter(text) {
        changes.extend(vocabulary.kind_of(word.as_str()).map(|kind| (kind, word, misspell(word.as_str(), rng))));
    }
    for literal in literals.find_iter(text) {
        let other =
            if literal.as_str().starts_with('"') { "7".to_owned() } else { format!("\"{}\"", literal.as_str()) };
        changes.push(("literal", literal, other));
    }
    changes.retain(|(_, found, _)| !is_prose(found.start()));
    let mutant = |(kind, found, replacement): (_, regex::Match, String)| {
        let mut files = files.clone();
        files.get_mut(name).unwrap().replace_range(found.range(), &replacement);
        let line = text[..found.start()].lines().count();
        Mutant { kind, description: format!("{name}:{line}: {} becomes {replacement}", found.as_str()), files }
    };
    changes.into_iter().map(mutant).collect()
}

/// Mutants in which one file has another name or place.
fn file_mutants(files: &Files, name: &str) -> Vec<Mutant> {
    let (stem, _) = name.split_once('.').unwrap();
    let places = match name.ends_with(".lock.json") {
        true => {
            vec![format!("locks/{name}"), format!("../{name}"), format!("{stem}.lock"), format!("{stem}s.lock.json")]
        }
        false => vec![
            format!("{name}.txt"),
            format!("../{name}"),
            format!("{stem}.json"),
            format!(".{name}"),
            format!("../policy/{name}"),
        ],
    };
    let mutant = |place: String| {
        let mut files = files.clone();
        let text = files.remove(name).unwrap();
        let description = format!("{name} is at {place}");
        files.insert(place, text);
        Mutant { kind: "file", description, files }
    };
    places.into_iter().map(mutant).collect()
}

/// The config is not `strict`, which would find every missing lock file by itself.
async fn passes_check(upstream: &str, files: &Files) -> bool {
    let config =
        source(format!("policies/{upstream}/toolgate.yaml")).replace("policies: .\n", "").replace("strict: true", "");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("toolgate.yaml"), config).unwrap();
    for (name, text) in files {
        let path = folder.path().join("policies").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let ran = toolgate(folder.path(), &["check", "--strict"]).await;
    assert!(ran.status <= 1 && ran.err.is_empty(), "{}", ran.err);
    ran.status == 0
}

#[tokio::test]
async fn check_finds_nearly_all_mistakes_in_the_ready_policies() {
    let mut rng = Rng::with_seed(1);
    // Caught and tried, by group and kind.
    let mut counts = BTreeMap::<(&str, &str), (usize, usize)>::new();
    for (upstream, further) in FURTHER_GUARDS {
        let [policy, lock] = ["yaml", "lock.json"].map(|ending| format!("{upstream}.{ending}"));
        let ready =
            Files::from([&policy, &lock].map(|name| (name.clone(), source(format!("policies/{upstream}/{name}")))));
        let mut extended = ready.clone();
        extended.insert(FURTHER_FILE.to_owned(), format!("version: 1\nupstream: {upstream}{further}"));
        assert!(passes_check(upstream, &ready).await && passes_check(upstream, &extended).await, "{upstream}");

        let vocabulary = Vocabulary::of(&ready[&lock]);
        for (group, mutants) in [
            ("ready", text_mutants(&ready, &policy, &vocabulary, &mut rng)),
            ("ready", file_mutants(&ready, &policy)),
            ("ready", file_mutants(&ready, &lock)),
            ("further", text_mutants(&extended, FURTHER_FILE, &vocabulary, &mut rng)),
            ("further", file_mutants(&extended, FURTHER_FILE)),
        ] {
            for mutant in mutants {
                let is_caught = !passes_check(upstream, &mutant.files).await;
                if !is_caught {
                    println!("escapes: {upstream}/{}", mutant.description);
                }
                for kind in [mutant.kind, "all"] {
                    let (caught, tried) = counts.entry((group, kind)).or_default();
                    *caught += usize::from(is_caught);
                    *tried += 1;
                }
            }
        }
    }
    for ((group, kind), (caught, tried)) in &counts {
        println!("{group}, {kind}: {caught} of {tried}");
    }
    for group in ["ready", "further"] {
        let (caught, tried) = counts[&(group, "all")];
        assert!(tried > 50 && caught * 100 >= tried * 95, "{group}: {caught} of {tried}");
    }
}
