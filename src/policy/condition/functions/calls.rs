//! Checks the function calls in an expression at load time.

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{ExecutionError, IdedExpr};

use super::environment::{CACHED_MATCHES, Matcher, ROOT_CONTEXT, cached_regex};
use super::{path, url};
use crate::yaml::{Location, Problem};

/// The names that are suggested in place of an unknown function.
const COMMON_FUNCTIONS: [&str; 14] = [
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

/// Checks that the function exists and that its literal patterns are valid. A call to `matches` is rewritten to use the
/// regex cache.
pub(in crate::policy::condition) fn prepare_call(call: &mut CallExpr, at: &Location) -> Result<(), Problem> {
    match call.func_name.as_str() {
        "path_matches" => check_patterns(call, path::matches, "/", at),
        "url_matches" => check_patterns(call, url::matches, "https://example.com", at),
        "matches" => prepare_regex_call(call, at),
        name if is_operator(name) || function_exists(call) => Ok(()),
        name => Err(at.error(format!("there is no function `{name}`")).suggest(name, COMMON_FUNCTIONS)),
    }
}

/// The parser represents an operator as a call to a function with a name such as `_==_` or `@in`.
fn is_operator(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_alphabetic())
}

/// Finds invalid patterns by matching each literal one against `sample`, which is a valid value.
fn check_patterns(call: &CallExpr, matcher: Matcher, sample: &str, at: &Location) -> Result<(), Problem> {
    let (None, [_, patterns]) = (&call.target, &call.args[..]) else {
        return Err(at.error(format!("wrong arguments; write {}(value, [patterns])", call.func_name)));
    };
    let patterns =
        if let Expr::List(list) = &patterns.expr { &list.elements[..] } else { std::slice::from_ref(patterns) };
    for pattern in patterns.iter().filter_map(string_literal) {
        matcher(sample, pattern).map_err(|cause| at.error(cause))?;
    }
    Ok(())
}

fn prepare_regex_call(call: &mut CallExpr, at: &Location) -> Result<(), Problem> {
    if let Some(text) = call.target.take() {
        call.args.insert(0, *text);
    }
    call.func_name = CACHED_MATCHES.to_owned();
    let [_, pattern] = &call.args[..] else { return Err(at.error("wrong arguments; write text.matches(regex)")) };
    if let Some(pattern) = string_literal(pattern) {
        cached_regex(pattern).map_err(|error| at.error(format!("the regex is not valid: {error}")))?;
    }
    Ok(())
}

/// The library has no list of its functions, so this makes a trial call. An unknown name gives a different error than
/// wrong arguments do.
fn function_exists(call: &CallExpr) -> bool {
    let null = || IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Null) };
    let probe = CallExpr {
        func_name: call.func_name.clone(),
        target: call.target.as_ref().map(|_| Box::new(null())),
        args: vec![null()],
    };
    !matches!(
        ROOT_CONTEXT.resolve(&IdedExpr { id: 0, expr: Expr::Call(probe) }),
        Err(ExecutionError::UndeclaredReference(_))
    )
}

pub(in crate::policy::condition) fn string_literal(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}
