//! Decides whether a SQL query only reads, and only from certain tables.
//!
//! The text is split into [tokens](lexer) by the database's own rules, [parsed](parser) within bounds, and
//! [walked](walk). Each step knows what it accepts, and refuses everything else.

mod allowed;
mod dialect;
mod fault;
mod functions;
mod lexer;
mod metered;
mod name;
mod operators;
mod parser;
mod pattern;
mod qualifiers;
mod scopes;
mod syntax;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use self::allowed::Allowed;
pub(crate) use self::dialect::Dialect;
pub(crate) use self::fault::Fault;
pub(crate) use self::pattern::NamePattern;

/// Several times what the deepest accepted query needs in a debug build. Only the pages that are used take memory.
const STACK_BYTES: usize = 64 * 1024 * 1024;

/// Succeeds if `text` is one statement that only reads, and that uses nothing but what is allowed.
pub(crate) fn check_reads_only(text: &str, allowed: &Allowed) -> Result<(), Fault> {
    let tokens = lexer::tokenize(text, allowed.dialect)?;
    let check = move || walk::check(&*parser::parse_query(tokens, allowed.dialect)?, allowed);
    // The parser's frames are large, and its own guard against a full stack misses some of its recursion.
    let checked = stacker::grow(STACK_BYTES, || std::panic::catch_unwind(std::panic::AssertUnwindSafe(check)));
    checked.unwrap_or_else(|_| Err(Fault::unreadable("the parser failed")))
}
