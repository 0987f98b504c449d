//! `sql_reads_only(query, dialect, tables, functions)`, and the reason why it refuses a query.

use std::sync::Arc;

use cel::common::ast::{CallExpr, Expr, ListExpr};
use cel::{ExecutionError, IdedExpr, Value};

use super::literals::{literal_patterns, string_literal};
use crate::sql::{Allowed, Dialect, Fault, NamePattern, check_reads_only};
use crate::text::{escape_invisible, truncate};
use crate::yaml::{Location, Problem};

pub(crate) const SQL_READS_ONLY: &str = "sql_reads_only";

/// The same function, except that every fault of the query is an error with this name. CEL hands an error up exactly
/// where it decides the result, so this finds the fault that a condition failed for.
pub(in crate::policy::condition) const SQL_FAULT: &str = "@sql_fault";

const MAX_FAULT_BYTES: usize = 300;

pub(super) fn reads_only(
    query: Arc<String>,
    dialect: Arc<String>,
    tables: Value,
    functions: Value,
) -> Result<bool, ExecutionError> {
    match find_fault(&query, &dialect, &tables, &functions)? {
        Some(fault) if fault.is_unreadable() => Err(ExecutionError::function_error(SQL_READS_ONLY, describe(&fault))),
        fault => Ok(fault.is_none()),
    }
}

pub(super) fn fault_as_error(
    query: Arc<String>,
    dialect: Arc<String>,
    tables: Value,
    functions: Value,
) -> Result<bool, ExecutionError> {
    match find_fault(&query, &dialect, &tables, &functions)? {
        Some(fault) => Err(ExecutionError::function_error(SQL_FAULT, describe(&fault))),
        None => Ok(true),
    }
}

/// An error is about the policy or a claim, not about the query, and the caller is not shown it.
fn find_fault(query: &str, dialect: &str, tables: &Value, functions: &Value) -> Result<Option<Fault>, ExecutionError> {
    let failure = |cause: String| ExecutionError::function_error(SQL_READS_ONLY, cause);
    let allowed = Allowed {
        dialect: Dialect::named(dialect).map_err(failure)?,
        tables: read_patterns(tables).map_err(failure)?,
        functions: read_patterns(functions).map_err(failure)?,
    };
    Ok(check_reads_only(query, &allowed).err())
}

/// `patterns` is a string or a list.
fn read_patterns(patterns: &Value) -> Result<Vec<NamePattern>, String> {
    let patterns = if let Value::List(list) = patterns { &list[..] } else { std::slice::from_ref(patterns) };
    let read = |pattern: &Value| match pattern {
        Value::String(pattern) => NamePattern::parse(pattern),
        _ => Err("a pattern must be a string".to_owned()),
    };
    patterns.iter().map(read).collect()
}

fn describe(fault: &Fault) -> String {
    escape_invisible(&truncate(&fault.to_string(), MAX_FAULT_BYTES)).into_owned()
}

/// Checks a literal dialect and literal patterns, and adds the list of functions if it is left out.
pub(super) fn prepare_call(call: &mut CallExpr, at: &Location) -> Result<(), Problem> {
    if call.args.len() == 3 {
        call.args.push(IdedExpr { id: 0, expr: Expr::List(ListExpr::new(Vec::new())) });
    }
    let (None, [_, dialect, tables, functions]) = (&call.target, &call.args[..]) else {
        let usage = "sql_reads_only(query, dialect, [tables]), to which you can add [functions]";
        return Err(at.error(format!("wrong arguments; write {usage}")));
    };
    if let Some(name) = string_literal(dialect) {
        Dialect::named(name).map_err(|cause| at.error(cause).suggest(name, Dialect::NAMES))?;
    }
    for pattern in literal_patterns(tables).chain(literal_patterns(functions)) {
        NamePattern::parse(pattern).map_err(|cause| at.error(cause))?;
    }
    if literal_patterns(functions).any(|pattern| pattern == "*") {
        let problem = at.error("`*` would allow every function, also those that read any table or file");
        return Err(problem.help("list the functions that queries need"));
    }
    Ok(())
}
