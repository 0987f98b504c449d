//! Guesses from a tool's schema that it has several operations.

use crate::catalog::Tool;
use crate::schema::{SchemaView, string_choices};

/// What servers call the argument, the likeliest first.
const USUAL_NAMES: [&str; 7] = ["action", "operation", "op", "method", "command", "subcommand", "verb"];

pub(super) struct LikelyOperations<'a> {
    pub argument: &'a str,
    pub names: Vec<&'a str>,
}

impl<'a> LikelyOperations<'a> {
    /// Finds an argument with one of the usual names and an enum of at least two strings.
    pub(super) fn of(tool: &'a Tool) -> Option<Self> {
        let schema = &tool.schema.as_ref().ok()?.input;
        let declared = SchemaView::of([schema]);
        USUAL_NAMES.into_iter().find_map(|usual| {
            let argument = declared.names().find(|name| name.eq_ignore_ascii_case(usual))?;
            let names = Vec::from_iter(string_choices(schema, argument)?);
            (names.len() > 1).then_some(Self { argument, names })
        })
    }
}

/// How to give a tool the `operation` setting.
pub(super) fn help_with_setting(name: &str, tool: Option<&Tool>) -> String {
    let argument = tool.and_then(LikelyOperations::of).map_or("ARGUMENT", |likely| likely.argument);
    format!("under `tools`, give `{name}` the setting `operation: {argument}`")
}
