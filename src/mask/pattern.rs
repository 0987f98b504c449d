//! A regular expression whose matches are masked, searched for with a bound on work.
//!
//! The `regex` crate does not say how much work a search took, and finding all matches can take it quadratic time. So
//! this drives that crate's lazy DFA itself, which takes one step for each byte and counts them.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::hybrid::dfa;
pub(super) use regex_automata::hybrid::regex::Cache;
use regex_automata::hybrid::regex::Regex;
use regex_automata::nfa::thompson;

use super::obstacle::Obstacle;

const MAX_COMPILED_BYTES: usize = 2 << 20;
/// The memory for the states that one message leads the automaton through. The search ends when it is full.
const MAX_STATES_BYTES: usize = 8 << 20;
/// How often a search may read each byte of a text, on average.
const MAX_READS_PER_BYTE: usize = 16;
/// Lets a short text be read more often than that.
const SPARE_READS: usize = 4096;

pub(crate) struct MaskPattern {
    pub source: String,
    regex: Regex,
}

impl MaskPattern {
    /// The error says what is wrong with `source`.
    pub(crate) fn parse(source: &str) -> Result<Self, String> {
        // This gives the clearer message for a mistake of syntax.
        if let Err(regex::Error::Syntax(error)) = regex::Regex::new(source) {
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            return Err(format!("this is not a regular expression: {cause}"));
        }
        let with_ascii_boundaries = with_ascii_boundaries(source);
        if with_ascii_boundaries != source && (!source.is_ascii() || source.contains(r"\p") || source.contains(r"\P")) {
            return Err(
                r"`\b` knows only ASCII letters, and would miss a word that starts or ends in another".to_owned()
            );
        }
        let regex = Regex::builder()
            .thompson(thompson::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES)))
            .dfa(dfa::Config::new().cache_capacity(MAX_STATES_BYTES).minimum_cache_clear_count(Some(0)))
            .build(&with_ascii_boundaries)
            .map_err(|_| r"this pattern is too large; use smaller counts, or `[0-9A-Za-z_]` for `\w`".to_owned())?;
        if regex.forward().get_nfa().has_empty() {
            return Err("this pattern matches empty text, and so matches everywhere".to_owned());
        }
        Ok(Self { source: source.to_owned(), regex })
    }

    /// Each message has its own, so that whether it meets the bound does not depend on other messages.
    pub(super) fn new_cache(&self) -> Cache {
        self.regex.create_cache()
    }

    pub(super) fn find_all(
        &self,
        cache: &mut Cache,
        text: &str,
        mut found: impl FnMut(Range<usize>) -> Result<(), Obstacle>,
    ) -> Result<(), Obstacle> {
        let bytes_read = |cache: &Cache| cache.as_parts().0.search_total_len();
        let limit = bytes_read(cache) + MAX_READS_PER_BYTE * text.len() + SPARE_READS;
        let mut input = Input::new(text);
        while let Some(next) = self.regex.try_search(cache, &input).map_err(|_| Obstacle::TooMuchWork)? {
            if bytes_read(cache) > limit {
                return Err(Obstacle::TooMuchWork);
            }
            found(next.range())?;
            input.set_start(next.end());
        }
        Ok(())
    }
}

/// A DFA cannot look at a whole character on each side of a position. So `\b` and its kin know only ASCII, as they do in
/// JavaScript and RE2.
fn with_ascii_boundaries(source: &str) -> String {
    static ESCAPE: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"(?s)(\\b\{[a-z-]+\}|\\[bB<>])|\\.").expect("a valid regex"));
    let replace = |escape: &regex::Captures| match escape.get(1) {
        Some(boundary) => format!("(?-u:{})", boundary.as_str()),
        None => escape[0].to_owned(),
    };
    ESCAPE.replace_all(source, replace).into_owned()
}
