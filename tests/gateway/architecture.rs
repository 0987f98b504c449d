//! Rules about the source that the compiler does not enforce.
//!
//! The source is read as tokens, without comments, literals and unit tests. That is enough to follow `use`
//! statements and paths. It does not see a dependency that is only a method call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::{repository, source};

/// The top-level modules that must not know the client's transport or revision.
const CORE: [&str; 5] = ["gateway", "idempotency", "limits", "policy", "clearance"];
const TRANSPORT_CRATES: [&str; 2] = ["http", "hyper"];
const TRANSPORT_NAMES: [&str; 3] = ["StatusCode", "Revision", "is_stateless"];

/// The segments of a path, such as `["crate", "json", "Object"]`.
type RustPath = Vec<String>;

/// One name that a `use` statement brings into scope.
struct Import {
    name: String,
    path: RustPath,
    is_reexport: bool,
}

struct SourceFile {
    /// Relative to `src`.
    name: String,
    module: RustPath,
    imports: Vec<Import>,
    /// The paths outside `use` statements. A lone name is a path of one segment.
    paths: Vec<RustPath>,
}

/// The files of the crate, by module.
struct Crate(BTreeMap<RustPath, SourceFile>);

/// The tokens of a file that have not been read yet.
struct Tokens<'a>(VecDeque<&'a str>);

impl<'a> Tokens<'a> {
    fn new(source: &'a str) -> Self {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let comment = r"//[^\n]*|/\*.*?\*/";
            let raw_string = r###"b?r##".*?"##|b?r#".*?"#|b?r".*?""###;
            let string_or_character = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'"#;
            Regex::new(&format!(r"(?s){comment}|{raw_string}|{string_or_character}|(?<code>\w+|::|\S)")).unwrap()
        });
        Self(TOKEN.captures_iter(source).filter_map(|found| Some(found.name("code")?.as_str())).collect())
    }

    /// Consumes `expected` if those tokens come next.
    fn eat(&mut self, expected: &[&str]) -> bool {
        let is_next = self.0.iter().take(expected.len()).eq(expected);
        if is_next {
            self.0.drain(..expected.len());
        }
        is_next
    }

    fn name(&mut self) -> Option<String> {
        let is_name = self.0.front()?.starts_with(|first: char| first.is_alphabetic() || first == '_');
        if is_name { self.0.pop_front().map(str::to_owned) } else { None }
    }

    /// Reads names that are joined by `::`. The path is empty if no name comes next.
    fn path(&mut self) -> RustPath {
        let mut path = RustPath::new();
        while let Some(name) = self.name() {
            path.push(name);
            if !self.eat(&["::"]) {
                break;
            }
        }
        path
    }

    /// Skips the bracket `open` and all up to its `close`, if `open` comes next.
    fn skip_group(&mut self, open: &str, close: &str) {
        let mut depth = usize::from(self.eat(&[open]));
        while depth > 0 {
            let token = self.0.pop_front().expect("a closing bracket");
            if token == open {
                depth += 1;
            } else if token == close {
                depth -= 1;
            }
        }
    }

    /// Reads what follows `use`, such as `a::{self, b::C as D}`.
    fn use_tree(&mut self, prefix: &[String], is_reexport: bool) -> Vec<Import> {
        self.eat(&["::"]);
        let mut path = [prefix, &self.path()].concat();
        if self.eat(&["{"]) {
            let mut imports = Vec::new();
            while !self.eat(&["}"]) {
                imports.extend(self.use_tree(&path, is_reexport));
                self.eat(&[","]);
            }
            return imports;
        }
        if self.eat(&["*"]) {
            path.push("*".to_owned());
        }
        path.pop_if(|last| last == "self");
        let name = if self.eat(&["as"]) { self.name() } else { path.last().cloned() };
        // `use<'a>` in a return type imports nothing.
        Vec::from_iter(name.map(|name| Import { name, path, is_reexport }))
    }
}

impl SourceFile {
    fn parse(name: &str, source: &str) -> Self {
        let segments = name.trim_end_matches(".rs").split('/').filter(|segment| !["mod", "lib"].contains(segment));
        let module = segments.map(str::to_owned).collect();
        let mut file = Self { name: name.to_owned(), module, imports: Vec::new(), paths: Vec::new() };
        let mut tokens = Tokens::new(source);
        while !tokens.0.is_empty() {
            if tokens.eat(&["#", "[", "cfg", "(", "test", ")", "]", "mod"]) {
                tokens.name();
                tokens.skip_group("{", "}");
                continue;
            }
            let is_public = tokens.eat(&["pub"]);
            if is_public {
                tokens.skip_group("(", ")");
            }
            if tokens.eat(&["use"]) {
                file.imports.extend(tokens.use_tree(&[], is_public));
                continue;
            }
            let path = tokens.path();
            if path.is_empty() {
                tokens.0.pop_front();
            } else {
                file.paths.push(path);
            }
        }
        file
    }

    /// The transport crates and names that the file mentions.
    fn transport_words(&self) -> BTreeSet<&str> {
        let imported = self.imports.iter().map(|import| &import.path);
        let qualified = self.paths.iter().filter(|path| path.len() > 1);
        let roots = imported.clone().chain(qualified).map(|path| path[0].as_str());
        let names = imported.chain(&self.paths).flatten().map(String::as_str);
        let crates = roots.filter(|root| TRANSPORT_CRATES.contains(root));
        crates.chain(names.filter(|name| TRANSPORT_NAMES.contains(name))).collect()
    }
}

impl Crate {
    fn of(files: impl IntoIterator<Item = SourceFile>) -> Self {
        Self(files.into_iter().map(|file| (file.module.clone(), file)).collect())
    }

    fn read() -> Self {
        let root = repository("src");
        let mut folders = vec![root.clone()];
        let mut files = Vec::new();
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                let name = path.strip_prefix(&root).unwrap();
                if name.file_stem().is_some_and(|stem| stem == "tests") || name == Path::new("main.rs") {
                    continue;
                }
                if path.is_dir() {
                    folders.push(path);
                } else if name.extension().is_some_and(|extension| extension == "rs") {
                    files.push(SourceFile::parse(name.to_str().unwrap(), &std::fs::read_to_string(&path).unwrap()));
                }
            }
        }
        Self::of(files)
    }

    /// Rewrites a path in `file` to start at the crate's root. `None` if it does not start with `crate`, `self`,
    /// `super` or a child module.
    fn absolute(&self, file: &SourceFile, path: &[String]) -> Option<RustPath> {
        let starts_at_child = path.len() > 1 && self.0.contains_key(&[&file.module, &path[..1]].concat());
        if !starts_at_child && !["crate", "self", "super"].contains(&path[0].as_str()) {
            return None;
        }
        let mut absolute = file.module.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => absolute.clear(),
                "super" => absolute.truncate(absolute.len() - 1),
                "self" => {}
                _ => absolute.push(segment.clone()),
            }
        }
        Some(absolute)
    }

    /// The file that defines the item at an absolute path, following re-exports.
    fn definition(&self, path: &[String]) -> &SourceFile {
        let file = (0..=path.len()).rev().find_map(|length| self.0.get(&path[..length])).expect("lib.rs");
        let Some((item, rest)) = path[file.module.len()..].split_first() else { return file };
        let reexport = file.imports.iter().find(|import| import.is_reexport && import.name == *item);
        match reexport.and_then(|import| self.absolute(file, &import.path)) {
            Some(original) => self.definition(&[&original, rest].concat()),
            None => file,
        }
    }

    /// The names of the other files whose items `file` uses. To declare or import a module, or to re-export an item,
    /// is not to use it.
    fn dependencies(&self, file: &SourceFile) -> BTreeSet<&str> {
        let private_imports = file.imports.iter().filter(|import| !import.is_reexport);
        let mut used = Vec::from_iter(private_imports.map(|import| import.path.clone()));
        for path in &file.paths {
            match file.imports.iter().find(|import| import.name == path[0]) {
                Some(import) => used.push([&import.path, &path[1..]].concat()),
                None if path.len() > 1 => used.push(path.clone()),
                None => {}
            }
        }
        let items = used.iter().filter_map(|path| self.absolute(file, path)).filter(|path| !self.0.contains_key(path));
        items.map(|path| self.definition(&path).name.as_str()).filter(|name| *name != file.name).collect()
    }

    /// Each group of files that all depend on each other, directly or not.
    fn circles(&self) -> BTreeSet<Vec<&str>> {
        let direct = BTreeMap::from_iter(self.0.values().map(|file| (file.name.as_str(), self.dependencies(file))));
        let reachable = BTreeMap::from_iter(direct.keys().map(|name| (*name, reachable_from(name, &direct))));
        let circle_of =
            |name| Vec::from_iter(reachable[name].iter().copied().filter(|it| reachable[it].contains(name)));
        direct.keys().copied().map(circle_of).filter(|circle| !circle.is_empty()).collect()
    }
}

fn reachable_from<'a>(start: &str, edges: &BTreeMap<&'a str, BTreeSet<&'a str>>) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut pending = Vec::from_iter(edges[start].iter().copied());
    while let Some(name) = pending.pop() {
        if reached.insert(name) {
            pending.extend(&edges[name]);
        }
    }
    reached
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let source = Crate::read();
    let circles = Vec::from_iter(source.circles().iter().map(|files| files.join(", ")));
    assert!(circles.is_empty(), "each line is a group of files that import each other:\n{}", circles.join("\n"));
}

#[test]
fn the_core_knows_neither_http_nor_the_clients_revision() {
    let source = Crate::read();
    let mut violations = Vec::new();
    for module in CORE {
        let files = Vec::from_iter(source.0.values().filter(|file| file.module.first().is_some_and(|it| it == module)));
        if files.is_empty() {
            violations.push(format!("the module {module} does not exist"));
        }
        for file in files {
            let words = file.transport_words();
            if !words.is_empty() {
                violations.push(format!("src/{} names {words:?}", file.name));
            }
        }
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn each_module_imports_only_from_the_rows_below_its_own() {
    let page = source("CONTRIBUTING.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| Modules in")).take_while(|line| !line.is_empty());
    let mut row_of = BTreeMap::new();
    for (number, row) in rows.skip(2).enumerate() {
        let modules = row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        row_of.extend(modules.map(|module| (module, number)));
    }
    let top_module = |file: &str| file.split(['/', '.']).next().unwrap().to_owned();
    let code = Crate::read();
    let mut violations = Vec::new();
    for file in code.0.values().filter(|file| !["lib", "main", "testing"].contains(&top_module(&file.name).as_str())) {
        let own = top_module(&file.name);
        let own_row = row_of.get(own.as_str()).unwrap_or_else(|| panic!("the table lacks the module {own}"));
        for used in code.dependencies(file).into_iter().map(top_module).filter(|used| *used != own) {
            if row_of.get(used.as_str()).is_none_or(|row| row <= own_row) {
                violations.push(format!("src/{} imports from {used}", file.name));
            }
        }
    }
    assert_eq!(violations, [""; 0]);
}

#[test]
fn the_contributors_page_lists_every_way_to_an_upstream() {
    let page = source("CONTRIBUTING.md");
    let constructor = r"pub\(crate\) fn (\w+)\([^{]*-> Self \{";
    let method_that_waits = r"pub\(crate\) (?:async fn (\w+)|fn (\w+)[^{]*-> impl Future)";
    for (file, name, pattern) in
        [("clearance/cleared.rs", "Cleared", constructor), ("upstream/client.rs", "Upstream", method_that_waits)]
    {
        let text = source(format!("src/{file}"));
        let block = text.split(&format!("impl {name} {{")).nth(1).unwrap().split("\n}").next().unwrap();
        let pattern = Regex::new(pattern).unwrap();
        let ways = Vec::from_iter(pattern.captures_iter(block).map(|found| found.extract::<1>().1[0]));
        assert!(ways.len() >= 6, "{ways:?}");
        for way in ways {
            assert!(page.contains(&format!("`{name}::{way}`")), "CONTRIBUTING.md does not list {name}::{way}");
        }
    }
}

#[test]
fn a_circle_is_found_through_reexports_and_imported_modules() {
    let files = [
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a/mod.rs", "mod inner; mod other; pub(crate) use self::{inner::Inner as Renamed, other::Other};"),
        ("a/inner.rs", "use crate::b::{self}; pub struct Inner; fn f() { b::g() }"),
        ("a/other.rs", "pub struct Other; // crate::c::C\n #[cfg(test)] mod tests { use crate::c::C; }"),
        ("b.rs", "#[cfg(test)] mod tests; pub fn g() -> super::a::Renamed {}"),
        ("c.rs", "use crate::a::Other; pub struct C;"),
    ];
    let source = Crate::of(files.map(|(name, text)| SourceFile::parse(name, text)));
    assert_eq!(Vec::from_iter(source.circles()), [["a/inner.rs", "b.rs"]]);
}

#[test]
fn transport_words_are_found_in_code_only() {
    let text = r#"
        use hyper::{body::Incoming};
        /// A `StatusCode`.
        fn f(http: bool) -> bool { '"' == 'x' || "http::Revision".is_empty() || revision.is_stateless() }
        #[cfg(test)]
        mod tests { use http::StatusCode; }
    "#;
    assert_eq!(Vec::from_iter(SourceFile::parse("a.rs", text).transport_words()), ["hyper", "is_stateless"]);
}
