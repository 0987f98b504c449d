//! Names in which `*` stands for any run of characters. There is no other wildcard.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern {
    text: String,
    /// Where the first and the last `*` stand.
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
        let (head, tail) = self.ends();
        let middle = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
        let mut pieces = self.text[first..last].split('*');
        middle.is_some_and(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)).is_some())
    }

    /// Whether some name matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        if self.is_exact() || other.is_exact() {
            return self.matches(&other.text) || other.matches(&self.text);
        }
        let ((head, tail), (other_head, other_tail)) = (self.ends(), other.ends());
        (head.starts_with(other_head) || other_head.starts_with(head))
            && (tail.ends_with(other_tail) || other_tail.ends_with(tail))
    }

    fn ends(&self) -> (&str, &str) {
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
        fn patterns_that_share_a_name_overlap(a in "[ab*]{0,4}", b in "[ab*]{0,4}", name in "[ab]{0,4}") {
            let (a, b) = (Pattern::new(&a), Pattern::new(&b));
            prop_assert!(a.overlaps(&b) || !(a.matches(&name) && b.matches(&name)));
        }
    }
}
