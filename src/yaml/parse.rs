//! Parses YAML text into a tree with positions, and turns a syntax error into a [`Problem`].

use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::node::YamlNode;
use super::problem::{Position, Problem, SourceFile};

pub(super) fn parse_tree(source: &Arc<SourceFile>) -> Result<Spanned<YamlNode>, Problem> {
    if let Some(position) = first_tag(&source.text) {
        let problem = Problem::at(source, position, "YAML tags are not allowed");
        return Err(problem.help("a value that starts with `!` must be in quotes"));
    }
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: 1_000_000,
            max_events: 2_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(&source.text, options).map_err(|error| syntax_problem(source, &error))
}

fn syntax_problem(source: &Arc<SourceFile>, error: &serde_saphyr::Error) -> Problem {
    let position = error.location().map_or(Position::START, Position::from);
    let message = error.render_with_formatter(&UserMessageFormatter);
    let cause = message.split(" at line ").next().unwrap_or(&message);
    let problem = Problem::at(source, position, cause);
    let line = source.text.lines().nth(position.line.max(1) - 1);
    // The parser may notice only on a later line that a key's colon had no space after it.
    let mut up_to_error = source.text.lines().take(position.line).enumerate();
    let is_suspect = |&(index, line): &(usize, &str)| {
        line.contains(":\u{a0}") || index + 1 == position.line && line.contains('\u{a0}')
    };
    if let Some((index, _)) = up_to_error.find(is_suspect) {
        problem.help(format!("line {} has a non-breaking space (U+00A0); replace it with an ordinary one", index + 1))
    } else if line.is_some_and(|line| line.contains(['!', '*', '@', '"', '\''])) {
        problem.help("quote a whole value that starts with `!`, `*`, `@` or a quote, or write it under `>-`")
    } else {
        problem
    }
}

/// Tags are refused because `when: ! x` parses as the string `x` with the tag `!`. The condition would
/// silently lose its negation.
fn first_tag(text: &str) -> Option<Position> {
    Parser::new_from_str(text).map_while(Result::ok).find_map(|(event, span)| match event {
        Event::Scalar { tag: Some(_), .. }
        | Event::SequenceStart { tag: Some(_), .. }
        | Event::MappingStart { tag: Some(_), .. } => {
            let start = span.tag_start().unwrap_or(span.start);
            Some(Position { line: start.line(), column: start.col() + 1, length: 1 })
        }
        _ => None,
    })
}
