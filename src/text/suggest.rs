//! Suggests a correction for a misspelled name.

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= word.len().div_ceil(3).min(word.len().saturating_sub(1)))
        .min()
        .map(|(_, candidate)| candidate)
}

/// Like [`closest`], where `name` may well be a name of its own. `team-b` is no near miss of `team-a`, and `tier2` is
/// none of `tier1`.
pub(crate) fn near_miss<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates.into_iter().find(|candidate| *candidate != name && differ_by_a_slip(name, candidate))
}

/// Whether two names differ only in letter case, in separators, or by a slip in one long enough word.
fn differ_by_a_slip(a: &str, b: &str) -> bool {
    let digits = |name: &str| name.matches(char::is_numeric).collect::<String>();
    let words = |name: &str| -> Vec<String> {
        name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    if digits(a) != digits(b) {
        return false;
    }
    let (a, b) = (words(a), words(b));
    if a.len() != b.len() {
        return a.concat() == b.concat();
    }
    match a.iter().zip(&b).filter(|(a, b)| a != b).collect::<Vec<_>>()[..] {
        [] => true,
        [(a, b)] => strsim::damerau_levenshtein(a, b) <= (a.len().max(b.len()) / 4).min(2),
        _ => false,
    }
}
