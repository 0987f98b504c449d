//! The CEL environment: the standard library, its string extension, and toolgate's own functions.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Value};
use regex::Regex;

use super::{path, url};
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
    let added = [
        root.add_function("path_matches", |path: Arc<String>, patterns: Value| {
            matches_any("path_matches", &path, &patterns, path::matches)
        }),
        root.add_function("url_matches", |url: Arc<String>, patterns: Value| {
            matches_any("url_matches", &url, &patterns, url::matches)
        }),
        root.add_function(CACHED_MATCHES, |text: Arc<String>, pattern: Arc<String>| {
            cached_regex(&pattern)
                .map(|regex| regex.is_match(&text))
                .map_err(|error| ExecutionError::function_error("matches", error))
        }),
    ];
    added.into_iter().collect::<Result<(), _>>().expect("the names are new");
    root
});

/// Compares a value with one pattern.
pub(super) type Matcher = fn(&str, &str) -> Result<bool, String>;

/// `patterns` is a string or a list. Every pattern is tried, so that an invalid one is an error even after a match.
fn matches_any(function: &str, value: &str, patterns: &Value, matches: Matcher) -> Result<bool, ExecutionError> {
    let patterns = if let Value::List(list) = patterns { &list[..] } else { std::slice::from_ref(patterns) };
    let mut found = false;
    for pattern in patterns {
        let Value::String(pattern) = pattern else {
            return Err(ExecutionError::function_error(function, "a pattern must be a string"));
        };
        found |= matches(value, pattern).map_err(|cause| ExecutionError::function_error(function, cause))?;
    }
    Ok(found)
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
