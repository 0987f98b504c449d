//! Names in which `*` stands for any run of characters. There is no other wildcard.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern {
    text: String,
    /// The byte offsets of the first and the last `*`.
    stars: Option<(usize, usize)>,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.to_owned(), stars: text.find('*').zip(text.rfind('*')) }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.stars.is_none()
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        let Some((first, last)) = self.stars else { return self.text == name };
        let (head, tail) = self.prefix_and_suffix();
        let Some(mut rest) = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail)) else { return false };
        for piece in self.text[first..last].split('*') {
            let Some((_, after)) = rest.split_once(piece) else { return false };
            rest = after;
        }
        true
    }

    /// Whether some name matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        if self.is_exact() || other.is_exact() {
            return self.matches(&other.text) || other.matches(&self.text);
        }
        let (head, tail) = self.prefix_and_suffix();
        let (other_head, other_tail) = other.prefix_and_suffix();
        (head.starts_with(other_head) || other_head.starts_with(head))
            && (tail.ends_with(other_tail) || other_tail.ends_with(tail))
    }

    /// A pattern that is no wider than either of two patterns that overlap and both have a `*`.
    pub(crate) fn narrowed_by(&self, other: &Self) -> Option<Self> {
        let ((first, last), (other_first, other_last)) =
            self.stars.zip(other.stars).filter(|_| self.overlaps(other))?;
        let (head, tail) = self.prefix_and_suffix();
        let (other_head, other_tail) = other.prefix_and_suffix();
        let head = if head.len() > other_head.len() { head } else { other_head };
        let tail = if tail.len() > other_tail.len() { tail } else { other_tail };
        let (middle, other_middle) = (&self.text[first..last], &other.text[other_first..other_last]);
        Some(Self::new(&format!("{head}{middle}{other_middle}*{tail}")))
    }

    /// The literal text before the first `*` and after the last.
    fn prefix_and_suffix(&self) -> (&str, &str) {
        self.stars.map_or((&self.text, ""), |(first, last)| (&self.text[..first], &self.text[last + 1..]))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_pattern_means_what_its_regex_does(pattern in "[ab*]{0,6}", name in "[ab]{0,7}") {
            let regex = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            prop_assert_eq!(Pattern::new(&pattern).matches(&name), regex.is_match(&name));
        }

        #[test]
        fn a_narrowed_pattern_is_within_both(a in "[ab*]{0,5}", b in "[ab*]{0,5}") {
            let (a, b) = (Pattern::new(&a), Pattern::new(&b));
            prop_assert!(a.narrowed_by(&b).is_none_or(|both| a.matches(both.as_str()) && b.matches(both.as_str())));
        }

        #[test]
        fn patterns_that_share_a_name_overlap(a in "[ab*]{0,4}", b in "[ab*]{0,4}", name in "[ab]{0,4}") {
            let (a, b) = (Pattern::new(&a), Pattern::new(&b));
            prop_assert!(a.overlaps(&b) || !(a.matches(&name) && b.matches(&name)));
        }
    }
}
