//! What each kind finds in real text that is not about people or payments.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::KINDS;
use crate::sensitive::{Detector, Kind};

const MB: usize = 1_000_000;
/// No package gives more, so that a few large ones do not make up the corpus.
const BYTES_PER_PACKAGE: usize = 150_000;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap_or_else(|_| panic!("{folder:?} is missing. Run tests/run."));
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// Appends the text files at `path`, until `text` has `limit` bytes.
fn read(path: &Path, limit: usize, text: &mut String) {
    if text.len() >= limit || path.ends_with("src/sensitive") {
        return;
    }
    if path.is_dir() {
        entries(path).iter().for_each(|entry| read(entry, limit, text));
    } else if let Ok(file) = std::fs::read_to_string(path) {
        *text += &file[..file.floor_char_boundary(limit - text.len())];
        text.push('\n');
    }
}

/// The history with hashes and times, and without addresses. It is empty where there is no history or no git.
fn git_log() -> String {
    let arguments = ["log", "--stat", "--max-count=200", "--format=commit %H%nParent: %P%nDate: %ad %ai %at%n%n%B"];
    let output = Command::new("git").args(arguments).current_dir(repository()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

fn corpus() -> Vec<String> {
    let own = ["src", "Cargo.lock", "tests/tools/package-lock.json"].map(|path| (repository().join(path), 2 * MB));
    let packages = entries(&repository().join("tests/tools/node_modules"));
    let sources = own.into_iter().chain(packages.into_iter().map(|path| (path, BYTES_PER_PACKAGE)));
    let texts = sources.map(|(path, limit)| {
        let mut text = String::new();
        read(&path, limit, &mut text);
        text
    });
    texts.chain([git_log()]).collect()
}

#[test]
fn source_code_lock_files_and_git_logs_cause_few_false_alarms() {
    let corpus = corpus();
    let megabytes = corpus.iter().map(String::len).sum::<usize>() / MB;
    assert!(megabytes >= 10, "the corpus has only {megabytes} MB");

    let detector = Detector::new(&KINDS);
    let mut hits = BTreeMap::from(KINDS.map(|kind| (kind.as_str(), Vec::new())));
    for text in &corpus {
        for found in detector.find(text, None) {
            hits.get_mut(found.kind.as_str()).unwrap().push(&text[found.range]);
        }
    }
    for (kind, values) in &hits {
        let distinct = BTreeSet::from_iter(values);
        println!("{kind}: {} in {megabytes} MB: {distinct:?}", values.len());
    }

    let count = |kind: Kind| hits[kind.as_str()].len();
    assert!(count(Kind::Card) + count(Kind::Iban) + count(Kind::UsSsn) <= megabytes);
    assert!(count(Kind::Phone) <= megabytes);
    // A package's manual repeats its example tokens.
    assert!(BTreeSet::from_iter(&hits["credential"]).len() <= megabytes);
    // Packages name their authors, so addresses are not held to a number. Someone has to read the list.
}
