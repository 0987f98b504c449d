//! Checks the function calls in an expression at load time.

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{ExecutionError, IdedExpr};

use super::environment::{CACHED_MATCHES, PatternFunction, ROOT_CONTEXT, cached_regex};
use super::literals::{literal_patterns, string_literal};
use super::sql::SQL_READS_ONLY;
use super::{arithmetic, sql};
use crate::yaml::{Location, Problem};

/// The names that are suggested in place of an unknown function.
const COMMON_FUNCTIONS: [&str; 17] = [
    "path_matches",
    "path_matches_ignoring_case",
    "url_matches",
    "url_matches_ignoring_case",
    SQL_READS_ONLY,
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
/// regex cache, and arithmetic to work on any number.
pub(in crate::policy::condition) fn prepare_call(call: &mut CallExpr, at: &Location) -> Result<(), Problem> {
    if let Some(function) = PatternFunction::named(&call.func_name) {
        return check_patterns(call, function, at);
    }
    arithmetic::rewrite(call);
    match call.func_name.as_str() {
        "matches" => prepare_regex_call(call, at),
        SQL_READS_ONLY => sql::prepare_call(call, at),
        name if is_operator(name) || function_exists(call) => Ok(()),
        name => Err(at.error(format!("there is no function `{name}`")).suggest(name, COMMON_FUNCTIONS)),
    }
}

/// The parser represents an operator as a call to a function with a name such as `_==_` or `@in`.
fn is_operator(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_alphabetic())
}

fn check_patterns(call: &CallExpr, function: PatternFunction, at: &Location) -> Result<(), Problem> {
    let (None, [_, patterns]) = (&call.target, &call.args[..]) else {
        return Err(at.error(format!("wrong arguments; write {}(value, [patterns])", call.func_name)));
    };
    for pattern in literal_patterns(patterns) {
        function.check_pattern(pattern).map_err(|cause| at.error(cause))?;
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

/// The name of a function or an operator as the policy has it, also if the call has been rewritten.
pub(crate) fn written_name(call: &CallExpr) -> &str {
    match call.func_name.as_str() {
        CACHED_MATCHES => "matches",
        name => arithmetic::OPERATORS.iter().find(|operator| operator.function == name).map_or(name, |it| it.written),
    }
}
