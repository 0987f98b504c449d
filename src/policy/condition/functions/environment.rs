//! The CEL environment: the standard library, its string extension, and toolgate's own functions.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Value};
use regex::Regex;

use super::joins::Syntax;
use super::path::{Case, Match};
use super::{arithmetic, path, sql, url};
use crate::cache::{BoundedMap, bounded_map};

/// The library's `matches` compiles its regex on every call. Calls to it are rewritten to this function, which caches.
pub(super) const CACHED_MATCHES: &str = "@matches";

pub(in crate::policy::condition) static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.add_extension(cel::extensions::strings).expect("the extension adds only new names");
    Arc::new(environment)
});

pub(in crate::policy::condition) static ROOT_CONTEXT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut root = Context::with_env(ENVIRONMENT.clone());
    let mut added = Vec::new();
    for function in PATTERN_FUNCTIONS {
        added.push(root.add_function(function.name, move |value: Arc<String>, patterns: Value| {
            function
                .matches_any(&value, &patterns)
                .map_err(|cause| ExecutionError::function_error(function.name, cause))
        }));
    }
    added.push(root.add_function(CACHED_MATCHES, |text: Arc<String>, pattern: Arc<String>| {
        cached_regex(&pattern)
            .map(|regex| regex.is_match(&text))
            .map_err(|error| ExecutionError::function_error("matches", error))
    }));
    added.push(root.add_function(sql::SQL_READS_ONLY, sql::reads_only));
    added.push(root.add_function(sql::SQL_FAULT, sql::fault_as_error));
    for syntax in Syntax::ALL {
        added.push(root.add_function(syntax.join_function(), move |parts: Value, are_input: Value| {
            syntax.join(&parts, &are_input)
        }));
    }
    for operator in arithmetic::OPERATORS {
        added.push(root.add_function(operator.function, move |left: Value, right: Value| operator.apply(left, right)));
    }
    added.into_iter().collect::<Result<(), _>>().expect("the names are new");
    root
});

/// A function that compares a path or a URL with patterns.
#[derive(Clone, Copy)]
pub(in crate::policy::condition) struct PatternFunction {
    name: &'static str,
    pub syntax: Syntax,
    case: Case,
}

const PATTERN_FUNCTIONS: [PatternFunction; 4] = [
    PatternFunction { name: "path_matches", syntax: Syntax::Path, case: Case::Sensitive },
    PatternFunction { name: "path_matches_ignoring_case", syntax: Syntax::Path, case: Case::Ignored },
    PatternFunction { name: "url_matches", syntax: Syntax::Url, case: Case::Sensitive },
    PatternFunction { name: "url_matches_ignoring_case", syntax: Syntax::Url, case: Case::Ignored },
];

impl PatternFunction {
    pub(in crate::policy::condition) fn named(name: &str) -> Option<Self> {
        PATTERN_FUNCTIONS.into_iter().find(|function| function.name == name)
    }

    /// Finds an invalid pattern by matching it against a valid value.
    pub(super) fn check_pattern(self, pattern: &str) -> Result<(), String> {
        self.matches(if self.syntax == Syntax::Url { "https://example.com" } else { "/" }, pattern).map(drop)
    }

    fn matches(self, value: &str, pattern: &str) -> Result<Match, String> {
        let matches = if self.syntax == Syntax::Url { url::matches } else { path::matches };
        matches(value, pattern, self.case)
    }

    /// `patterns` is a string or a list. Every pattern is tried, so that an invalid one is an error even after a match.
    fn matches_any(self, value: &str, patterns: &Value) -> Result<bool, String> {
        let patterns = if let Value::List(list) = patterns { &list[..] } else { std::slice::from_ref(patterns) };
        let mut found = Match::No;
        for pattern in patterns {
            let Value::String(pattern) = pattern else { return Err("a pattern must be a string".to_owned()) };
            found = found.max(self.matches(value, pattern)?);
        }
        match found {
            Match::Ambiguous => Err("the result depends on how the server reads this spelling".to_owned()),
            found => Ok(found == Match::Yes),
        }
    }
}

pub(super) fn cached_regex(pattern: &str) -> Result<Arc<Regex>, String> {
    static COMPILED: LazyLock<BoundedMap<String, Arc<Regex>>> = LazyLock::new(|| bounded_map(1024));
    if let Some(regex) = COMPILED.lock().get(pattern) {
        return Ok(regex.clone());
    }
    let regex = Regex::new(pattern)
        .map_err(|error| error.to_string().lines().last().unwrap_or_default().replace("error: ", ""));
    let regex = Arc::new(regex?);
    COMPILED.lock().put(pattern.to_owned(), regex.clone());
    Ok(regex)
}
