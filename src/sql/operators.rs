//! The operators and the punctuation of each dialect. Any other operator may be someone's own function.

use sqlparser::tokenizer::Token;

use super::dialect::Dialect;

/// The token at the start of `text`, and its length. The error is the text that is no known operator.
pub(super) fn read(text: &str, dialect: Dialect) -> Result<(Token, usize), &str> {
    let run = postgres_operator(text);
    if dialect == Dialect::Postgres && !run.is_empty() {
        return token_for(run, dialect).map(|token| (token, run.len())).ok_or(run);
    }
    let of_length = |length| Some((token_for(text.get(..length)?, dialect)?, length));
    (1..=3).rev().find_map(of_length).ok_or(&text[..text.ceil_char_boundary(1)])
}

/// PostgreSQL takes the longest run of these characters for one operator. A comment ends the run, and `+` or `-` at its
/// end is a sign, unless the run has a character that no standard operator has.
fn postgres_operator(text: &str) -> &str {
    // Longer than PostgreSQL lets an operator be.
    const MAX_LENGTH: usize = 64;
    let is_in_run = |&(index, byte): &(usize, u8)| {
        b"+-*/<>=~!@#%^&|`?".contains(&byte) && !text[index..].starts_with("--") && !text[index..].starts_with("/*")
    };
    let run = &text[..text.bytes().enumerate().take(MAX_LENGTH).take_while(is_in_run).count()];
    if run.is_empty() || run.contains(|character| "~!@#%^&|`?".contains(character)) {
        return run;
    }
    &run[..run.trim_end_matches(['+', '-']).len().max(1)]
}

fn token_for(text: &str, dialect: Dialect) -> Option<Token> {
    use Dialect::{MySql, Postgres, Sqlite};
    Some(match (text, dialect) {
        ("(", _) => Token::LParen,
        (")", _) => Token::RParen,
        (",", _) => Token::Comma,
        (".", _) => Token::Period,
        (";", _) => Token::SemiColon,
        ("+", _) => Token::Plus,
        ("-", _) => Token::Minus,
        ("*", _) => Token::Mul,
        ("/", _) => Token::Div,
        ("%", _) => Token::Mod,
        ("=", _) | ("==", Sqlite) => Token::Eq,
        ("<>" | "!=", _) => Token::Neq,
        ("<", _) => Token::Lt,
        ("<=", _) => Token::LtEq,
        (">", _) => Token::Gt,
        (">=", _) => Token::GtEq,
        ("||", _) => Token::StringConcat,
        ("&", _) => Token::Ampersand,
        ("|", _) => Token::Pipe,
        ("~", _) => Token::Tilde,
        ("<<", _) => Token::ShiftLeft,
        (">>", _) => Token::ShiftRight,
        ("->", _) => Token::Arrow,
        ("->>", _) => Token::LongArrow,
        ("^", Postgres | MySql) => Token::Caret,
        ("&&", Postgres | MySql) => Token::Overlap,
        ("<=>", MySql) => Token::Spaceship,
        ("?", MySql | Sqlite) => Token::Placeholder("?".to_owned()),
        ("[", Postgres) => Token::LBracket,
        ("]", Postgres) => Token::RBracket,
        (":", Postgres) => Token::Colon,
        ("::", Postgres) => Token::DoubleColon,
        ("=>", Postgres) => Token::RArrow,
        ("~*", Postgres) => Token::TildeAsterisk,
        ("!~", Postgres) => Token::ExclamationMarkTilde,
        ("!~*", Postgres) => Token::ExclamationMarkTildeAsterisk,
        ("~~", Postgres) => Token::DoubleTilde,
        ("~~*", Postgres) => Token::DoubleTildeAsterisk,
        ("!~~", Postgres) => Token::ExclamationMarkDoubleTilde,
        ("!~~*", Postgres) => Token::ExclamationMarkDoubleTildeAsterisk,
        ("^@", Postgres) => Token::CaretAt,
        ("#", Postgres) => Token::Sharp,
        ("#>", Postgres) => Token::HashArrow,
        ("#>>", Postgres) => Token::HashLongArrow,
        ("#-", Postgres) => Token::HashMinus,
        ("@>", Postgres) => Token::AtArrow,
        ("<@", Postgres) => Token::ArrowAt,
        ("@?", Postgres) => Token::AtQuestion,
        ("@@", Postgres) => Token::AtAt,
        ("?", Postgres) => Token::Question,
        ("?&", Postgres) => Token::QuestionAnd,
        ("?|", Postgres) => Token::QuestionPipe,
        _ => return None,
    })
}
