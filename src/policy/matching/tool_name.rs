//! How a pattern matches a tool and its operation.
//!
//! The two are matched apart, and never as one text. So no `*` spans the `#` between them, and a `#` or a `*` in an
//! operation's name means nothing special.

use std::fmt;

use crate::text::Pattern;

/// Only this much of a name is searched for a `#`, since a caller chooses the name.
const MAX_TOOL_BYTES: usize = 256;

/// A tool, or one of its operations.
#[derive(Clone, Copy)]
pub(crate) struct ToolName<'a> {
    pub tool: &'a str,
    pub operation: Option<&'a str>,
}

impl<'a> ToolName<'a> {
    pub(crate) fn whole(tool: &'a str) -> Self {
        Self { tool, operation: None }
    }

    /// Each way to read `text` as `TOOL#OPERATION`. There are several if either name has a `#` of its own.
    pub(crate) fn readings(text: &'a str) -> impl Iterator<Item = Self> {
        let searched = &text[..text.floor_char_boundary(MAX_TOOL_BYTES + 1)];
        searched.match_indices('#').map(|(at, _)| Self { tool: &text[..at], operation: Some(&text[at + 1..]) })
    }

    /// A pattern for the tool covers all its operations.
    pub(crate) fn is_matched_by(self, pattern: &Pattern) -> bool {
        pattern.matches(self.tool)
            || self.operation.is_some_and(|own| operations_named(pattern, self.tool).any(|named| named.matches(own)))
    }
}

impl fmt::Display for ToolName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.tool)?;
        self.operation.map_or(Ok(()), |operation| write!(f, "#{operation}"))
    }
}

/// What follows the `#`, if `pattern` names operations of `tool`.
pub(in crate::policy) fn operations_named(pattern: &Pattern, tool: &str) -> impl Iterator<Item = Pattern> {
    let of_tool = ToolName::readings(pattern.as_str()).filter(|reading| Pattern::new(reading.tool).matches(tool));
    of_tool.filter_map(|reading| reading.operation).map(Pattern::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_and_its_operation_are_matched_apart() {
        for (pattern, tool, operation, expected) in [
            ("tickets", "tickets", Some("list"), true),
            ("*", "tickets", Some("list"), true),
            ("tickets#get_*", "tickets", Some("get_one"), true),
            ("*#list", "tickets", Some("list"), true),
            ("*_list", "tickets", Some("get_list"), false),
            ("t*t", "tickets", Some("list"), false),
            ("*#list", "tickets", Some("delete#list"), false),
            ("tickets#list", "tickets", Some("*"), false),
            ("tickets#*", "tickets", None, false),
            ("tickets#a#b", "tickets", Some("a#b"), true),
            ("c#build#run", "c#build", Some("run"), true),
            ("c#*", "c#build", None, true),
            ("c", "c#build", None, false),
        ] {
            let name = ToolName { tool, operation };
            assert_eq!(name.is_matched_by(&Pattern::new(pattern)), expected, "{pattern} and {name}");
        }
    }
}
