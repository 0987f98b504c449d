//! Parses tokens as exactly one query, within bounds on time and on the depth of the tree.

use sqlparser::ast::Query;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::dialect::Dialect;
use super::fault::Fault;
use super::metered::Metered;

const MAX_NESTING: usize = 48;
const TOO_DEEP: &str = "it is nested too deeply";
/// The parser nests each join that has no condition in the one before it, and does not count that as nesting.
const MAX_JOINS: usize = 64;
/// Each link of a chain, such as a `UNION`, makes the tree one level deeper, and dropping a tree is recursive.
const MAX_LINKS: usize = 500;

/// The words that start a statement that is no query. Such a statement is refused without being parsed.
const STATEMENTS: &str = "ABORT ALTER ANALYZE ATTACH BEGIN CALL CHECKPOINT CLOSE CLUSTER COMMENT COMMIT COPY CREATE \
    DEALLOCATE DECLARE DELETE DESC DESCRIBE DETACH DISCARD DO DROP END EXECUTE EXPLAIN FETCH FLUSH GRANT HANDLER IMPORT \
    INSERT INSTALL KILL LISTEN LOAD LOCK MERGE MOVE NOTIFY OPTIMIZE PRAGMA PREPARE REASSIGN REFRESH REINDEX RELEASE \
    RENAME REPAIR REPLACE RESET REVOKE ROLLBACK SAVEPOINT SET SHOW SHUTDOWN START TRUNCATE UNLISTEN UNLOCK UPDATE USE \
    VACUUM";

pub(super) fn parse_query(mut tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Box<Query>, Fault> {
    while tokens.pop_if(|last| last.token == Token::SemiColon).is_some() {}
    let first = tokens.first().ok_or_else(|| Fault::unreadable("it is empty"))?.to_string();
    if let Some(statement) = STATEMENTS.split(' ').find(|statement| statement.eq_ignore_ascii_case(&first)) {
        return Err(Fault::Statement(statement.to_owned()));
    }
    if tokens.iter().any(|it| it.token == Token::SemiColon) {
        return Err(Fault::SeveralStatements);
    }
    check_chains(&tokens)?;

    let grammar = Metered::new(dialect, tokens.len());
    let mut parser = Parser::new(&grammar).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let parsed = parser.parse_query().and_then(|query| match parser.peek_token_ref() {
        next if next.token == Token::EOF => Ok(query),
        next => parser.expected_ref("the end of the query", next),
    });
    match parsed {
        // The parser may have taken the meter's error for a reason to try another reading.
        _ if grammar.is_exhausted() => Err(Fault::unreadable("it is too complex")),
        Ok(query) => Ok(query),
        Err(ParserError::RecursionLimitExceeded) => Err(Fault::unreadable(TOO_DEEP)),
        Err(ParserError::ParserError(cause) | ParserError::TokenizerError(cause)) => Err(Fault::Unreadable(cause)),
    }
}

/// Bounds the nests and chains that the parser builds without asking the [meter](Metered).
fn check_chains(tokens: &[TokenWithSpan]) -> Result<(), Fault> {
    let (mut joins, mut links, mut depth) = (0, 0, 0_usize);
    for token in tokens {
        match &token.token {
            Token::LParen if depth == MAX_NESTING => return Err(Fault::unreadable(TOO_DEEP)),
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            Token::LBracket => links += 1,
            Token::Word(word) => match word.keyword {
                Keyword::JOIN | Keyword::STRAIGHT_JOIN => joins += 1,
                Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS => links += 1,
                Keyword::PIVOT | Keyword::UNPIVOT | Keyword::ARRAY => links += 1,
                _ => {}
            },
            _ => {}
        }
    }
    if joins > MAX_JOINS {
        return Err(Fault::unreadable(format!("it has more than {MAX_JOINS} joins")));
    }
    if links > MAX_LINKS {
        return Err(Fault::unreadable(format!("it has more than {MAX_LINKS} set operations and arrays")));
    }
    Ok(())
}
