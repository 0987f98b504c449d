//! The functions that conditions may call.

mod path;
mod url;

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use regex::Regex;

use crate::cache::{BoundedMap, bounded_map};
use crate::yaml::{Location, Problem};

/// The library's `matches` compiles its regex on every call. This one stands in for it.
const CACHED_MATCHES: &str = "@matches";

const COMMON: [&str; 14] = [
    "path_matches",
    "url_matches",
    "startsWith",
    "endsWith",
    "contains",
    "matches",
    "size",
    "has",
    "exists",
    "all",
    "lowerAscii",
    "timestamp",
    "duration",
    "getHours",
];

pub(super) static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.add_extension(cel::extensions::strings).expect("the extension adds only new names");
    Arc::new(environment)
});

pub(super) static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut root = Context::with_env(ENVIRONMENT.clone());
    let added = [
        root.add_function("path_matches", |path: Arc<String>, patterns: Value| {
            any("path_matches", &path, &patterns, path::matches)
        }),
        root.add_function("url_matches", |url: Arc<String>, patterns: Value| {
            any("url_matches", &url, &patterns, url::matches)
        }),
        root.add_function(CACHED_MATCHES, |text: Arc<String>, pattern: Arc<String>| {
            regex(&pattern)
                .map(|regex| regex.is_match(&text))
                .map_err(|error| ExecutionError::function_error("matches", error))
        }),
    ];
    added.into_iter().collect::<Result<(), _>>().expect("the names are new");
    root
});

type Matcher = fn(&str, &str) -> Result<bool, String>;

/// Checks a call as far as can be done before there are arguments.
pub(super) fn prepare(call: &mut CallExpr, at: &Location) -> Result<(), Problem> {
    let name = call.func_name.clone();
    let (matcher, sample): (Matcher, _) = match name.as_str() {
        "path_matches" => (path::matches, "/"),
        "url_matches" => (url::matches, "https://example.com"),
        "matches" => {
            call.args.splice(..0, call.target.take().map(|target| *target));
            call.func_name = CACHED_MATCHES.to_owned();
            let [_, pattern] = &call.args[..] else { return Err(at.error("write text.matches(regex)")) };
            let compiled = literal(pattern).map(regex).transpose();
            return compiled.map(drop).map_err(|error| at.error(format!("the regex is not valid: {error}")));
        }
        _ if name.starts_with(|c: char| !c.is_ascii_alphabetic()) || exists(call) => return Ok(()),
        _ => return Err(at.error(format!("there is no function `{name}`")).suggest(&name, COMMON)),
    };
    let (None, [_, patterns]) = (&call.target, &call.args[..]) else {
        return Err(at.error(format!("write {name}(value, [patterns])")));
    };
    let patterns =
        if let Expr::List(list) = &patterns.expr { &list.elements[..] } else { std::slice::from_ref(patterns) };
    patterns
        .iter()
        .filter_map(literal)
        .try_for_each(|pattern| matcher(sample, pattern).map(drop))
        .map_err(|cause| at.error(cause))
}

/// The library has no list of its functions, but tells an unknown name from wrong arguments.
fn exists(call: &CallExpr) -> bool {
    let null = || IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Null) };
    let probe = CallExpr {
        func_name: call.func_name.clone(),
        target: call.target.as_ref().map(|_| Box::new(null())),
        args: vec![null()],
    };
    !matches!(ROOT.resolve(&IdedExpr { id: 0, expr: Expr::Call(probe) }), Err(ExecutionError::UndeclaredReference(_)))
}

fn any(function: &str, value: &str, patterns: &Value, matches: Matcher) -> Result<bool, ExecutionError> {
    let patterns = if let Value::List(list) = patterns { &list[..] } else { std::slice::from_ref(patterns) };
    let found = patterns.iter().try_fold(false, |found, pattern| match pattern {
        Value::String(pattern) => Ok(matches(value, pattern)? || found),
        _ => Err("a pattern must be a string".to_owned()),
    });
    found.map_err(|cause| ExecutionError::function_error(function, cause))
}

fn regex(pattern: &str) -> Result<Arc<Regex>, String> {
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

/// The text of a string literal.
pub(super) fn literal(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}
