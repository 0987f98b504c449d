//! Splits a query into tokens as the database does.
//!
//! The parser's own tokenizer is not used. It is lenient, and wherever it ends a string or a comment at another place
//! than the database, a query can hide from it. Text whose reading depends on a setting or a version is refused.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::dialect::Dialect::{self, MySql, Postgres, Sqlite};
use super::fault::Fault;
use super::{functions, operators};

const MAX_BYTES: usize = 128 * 1024;
const MAX_TOKENS: usize = 20_000;

/// A token and its length in bytes, or what is wrong at this place. Space and comments have no token.
type Read = Result<(Option<Token>, usize), String>;

#[derive(Clone, Copy, PartialEq)]
enum Backslash {
    Plain,
    Escapes,
    /// It depends on `standard_conforming_strings` or `NO_BACKSLASH_ESCAPES`.
    MayEscape,
}

pub(super) fn tokenize(text: &str, dialect: Dialect) -> Result<Vec<TokenWithSpan>, Fault> {
    if text.len() > MAX_BYTES {
        return Err(Fault::unreadable(format!("it is longer than {} KiB", MAX_BYTES / 1024)));
    }
    if text.contains('\0') {
        return Err(Fault::unreadable("it has a NUL character"));
    }
    let mut tokens = Vec::new();
    let (mut rest, mut start) = (text, Location::new(1, 1));
    while !rest.is_empty() {
        let (token, length) = read(rest, dialect).map_err(|cause| Fault::unreadable(format!("{cause}{start}")))?;
        let (piece, after) = rest.split_at(length);
        let end = piece.chars().fold(start, |at, character| match character {
            '\n' => Location::new(at.line + 1, 1),
            _ => Location::new(at.line, at.column + 1),
        });
        if dialect == MySql && token == Some(Token::LParen) {
            tokens.last().map_or(Ok(()), |previous| check_call_has_no_space(previous, start))?;
        }
        tokens.extend(token.map(|token| TokenWithSpan::new(token, Span::new(start, end))));
        if tokens.len() > MAX_TOKENS {
            return Err(Fault::unreadable(format!("it has more than {MAX_TOKENS} words and signs")));
        }
        (rest, start) = (after, end);
    }
    Ok(tokens)
}

/// In MySQL, `count (1)` calls a stored function that is named `count`, unless the name is a reserved word.
fn check_call_has_no_space(name: &TokenWithSpan, parenthesis: Location) -> Result<(), Fault> {
    const RESERVED: [&str; 9] = ["char", "if", "insert", "left", "mod", "repeat", "replace", "right", "row"];
    let Token::Word(word) = &name.token else { return Ok(()) };
    let function = word.value.to_ascii_lowercase();
    let is_built_in = functions::is_pure(&function, MySql) || function == "cast" || function == "extract";
    if name.span.end != parenthesis && is_built_in && !RESERVED.contains(&function.as_str()) {
        return Err(Fault::unreadable(format!("write `{word}(` with no space{}", name.span.start)));
    }
    Ok(())
}

fn read(text: &str, dialect: Dialect) -> Read {
    match (text.as_bytes(), dialect) {
        ([b' ' | b'\t' | b'\n' | b'\r', ..], _) => Ok((None, 1)),
        ([b'-', b'-', next, ..], MySql) if !b" \t\n\r".contains(next) => {
            Err("`--` without a space after it is no comment in MySQL".to_owned())
        }
        ([b'-', b'-', ..], _) | ([b'#', ..], MySql) => line_comment(text),
        ([b'/', b'*', ..], _) => block_comment(text),

        ([b'\'', ..], Sqlite) => string(text, 0, Backslash::Plain),
        // Under `ANSI_QUOTES`, MySQL takes double quotes for a name. A string is never accepted as a table or a function.
        ([b'\'', ..], _) | ([b'"', ..], MySql) => string(text, 0, Backslash::MayEscape),
        ([b'e' | b'E', b'\'', ..], Postgres) => string(text, 1, Backslash::Escapes),
        ([b'n' | b'N', b'\'', ..], Postgres | MySql) => string(text, 1, Backslash::MayEscape),
        ([b'x' | b'X', b'\'', ..], _) | ([b'b' | b'B', b'\'', ..], Postgres | MySql) => digit_string(text),
        ([b'u' | b'U', b'&', b'\'' | b'"', ..], Postgres) => Err("`U&` escapes are not supported".to_owned()),
        ([b'$', b'0'..=b'9', ..], Postgres) | ([b'?', b'0'..=b'9', ..], Sqlite) => numbered_parameter(text),
        ([b'$', ..], Postgres) => dollar_string(text),
        ([b'@', ..], MySql) => Err("variables are not allowed".to_owned()),

        ([b'"', ..], _) | ([b'`', ..], MySql | Sqlite) => quoted_name(text),
        ([b'[', ..], Sqlite) => {
            let end = text.find(']').ok_or("a name in brackets is not closed")?;
            Ok((Some(Token::make_word(&text[1..end], Some('['))), end + 1))
        }
        ([b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..], _) => number(text, dialect),
        _ if text.starts_with(|first: char| first.is_alphabetic() || first == '_') => word(text, dialect),
        _ => match operators::read(text, dialect) {
            Ok((token, length)) => Ok((Some(token), length)),
            Err(unknown) => Err(format!("`{unknown}` is not supported")),
        },
    }
}

fn line_comment(text: &str) -> Read {
    let length = text.find('\n').unwrap_or(text.len());
    // PostgreSQL ends the comment there, and the others do not.
    if text[..length].trim_end_matches('\r').contains('\r') {
        return Err("a comment has a carriage return in it".to_owned());
    }
    Ok((None, length))
}

fn block_comment(text: &str) -> Read {
    let inside = &text[2..];
    if ["!", "M!", "m!", "+"].iter().any(|mark| inside.starts_with(mark)) {
        return Err("executable comments and hints are not allowed".to_owned());
    }
    let end = inside.find("*/").ok_or("a comment is not closed")?;
    // The star that closes the comment can also open another, as in `/* /*/`.
    if inside[..=end].contains("/*") {
        return Err("a comment inside a comment is not supported".to_owned());
    }
    Ok((None, end + 4))
}

/// What a string says does not matter here. It is left out, so that no message quotes it.
fn string_of_length(length: usize) -> Read {
    Ok((Some(Token::SingleQuotedString("...".to_owned())), length))
}

/// `prefix` is the number of letters before the opening quote.
fn string(text: &str, prefix: usize, backslash: Backslash) -> Read {
    string_of_length(prefix + quoted_length(&text[prefix..], backslash)?)
}

/// The length of the quoted text at the start of `text`, with its quotes. A doubled quote stands for one.
fn quoted_length(text: &str, backslash: Backslash) -> Result<usize, String> {
    let bytes = text.as_bytes();
    let quote = bytes[0];
    let mut index = 1;
    while let Some(&byte) = bytes.get(index) {
        let is_before_quote = bytes.get(index + 1) == Some(&quote);
        index += match byte {
            b'\\' if is_before_quote && backslash == Backslash::MayEscape => {
                return Err("a backslash before a quote depends on the database's settings; \
                            double a quote to write it, and choose another character for `ESCAPE`"
                    .to_owned());
            }
            b'\\' if backslash != Backslash::Plain => 2,
            _ if byte == quote && is_before_quote => 2,
            _ if byte == quote => return Ok(index + 1),
            _ => 1,
        };
    }
    Err("a quote is not closed".to_owned())
}

/// `X'1F'` or `B'01'`.
fn digit_string(text: &str) -> Read {
    let end = 2 + text[2..].bytes().take_while(u8::is_ascii_hexdigit).count();
    if !text[end..].starts_with('\'') || text[end..].starts_with("''") {
        return Err("a binary string has something other than digits in it".to_owned());
    }
    string_of_length(end + 1)
}

/// `$$text$$` or `$tag$text$tag$`.
fn dollar_string(text: &str) -> Read {
    let tag_end = 1 + text[1..].bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
    if !text[tag_end..].starts_with('$') {
        return Err("`$` is not supported".to_owned());
    }
    let (delimiter, rest) = text.split_at(tag_end + 1);
    let length = rest.find(delimiter).ok_or("a dollar quote is not closed")?;
    string_of_length(length + 2 * delimiter.len())
}

fn quoted_name(text: &str) -> Read {
    let length = quoted_length(text, Backslash::Plain)?;
    let quote = &text[..1];
    let name = text[1..length - 1].replace(&quote.repeat(2), quote);
    Ok((Some(Token::make_word(&name, quote.chars().next())), length))
}

fn numbered_parameter(text: &str) -> Read {
    let length = end_of_digits(text, 1);
    check_number_ends(&text[length..])?;
    Ok((Some(Token::Placeholder(text[..length].to_owned())), length))
}

fn number(text: &str, dialect: Dialect) -> Read {
    let mut length = end_of_digits(text, 0);
    if text.starts_with("0x") && dialect != Postgres {
        length = 2 + text[2..].bytes().take_while(u8::is_ascii_hexdigit).count();
    } else {
        if text[length..].starts_with('.') {
            length = end_of_digits(text, length + 1);
        }
        match text.as_bytes()[length..] {
            [b'e' | b'E', b'0'..=b'9', ..] => length = end_of_digits(text, length + 1),
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => length = end_of_digits(text, length + 2),
            _ => {}
        }
    }
    check_number_ends(&text[length..])?;
    Ok((Some(Token::Number(text[..length].to_owned(), false)), length))
}

fn end_of_digits(text: &str, start: usize) -> usize {
    start + text[start..].bytes().take_while(u8::is_ascii_digit).count()
}

/// `1from` is a name, two tokens or an error, depending on the database and its version.
fn check_number_ends(after: &str) -> Result<(), String> {
    if after.starts_with(|next| is_in_word(next) || next == '.') {
        return Err("a number runs into what follows it".to_owned());
    }
    Ok(())
}

/// To the databases, every character outside ASCII is a letter.
fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '$' || !character.is_ascii()
}

fn word(text: &str, dialect: Dialect) -> Read {
    let (word, after) = text.split_at(text.find(|character| !is_in_word(character)).unwrap_or(text.len()));
    // MySQL reads `t.1e1` as a column.
    if let [b'.', b'0'..=b'9', ..] = after.as_bytes() {
        return Err("a name runs into a number".to_owned());
    }
    let mut token = Token::make_word(word, None);
    if let Token::Word(word) = &mut token {
        // The parser is given an operator of the same form in place of each of these. It does not know `ISNULL` and
        // `MOD`, and for the others it copies the whole left operand, with no bound on time or depth.
        let is = |name: &str| word.value.eq_ignore_ascii_case(name);
        match (word.keyword, dialect) {
            (_, Postgres | Sqlite) if is("isnull") => word.keyword = Keyword::NOTNULL,
            (_, MySql) if is("mod") && !after.trim_start().starts_with('(') => token = Token::Mod,
            (Keyword::GLOB | Keyword::REGEXP | Keyword::MATCH, Sqlite) => word.keyword = Keyword::LIKE,
            (Keyword::DIV, MySql) => token = Token::Div,
            _ => {}
        }
    }
    Ok((Some(token), word.len()))
}
