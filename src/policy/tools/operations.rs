//! What a policy says about all the operations of one tool.

use indexmap::IndexSet;
use serde_json::Value;

use crate::json::Object;
use crate::text::Pattern;

/// A longer value names no operation.
const MAX_NAME_BYTES: usize = 256;

pub(crate) struct Operations {
    /// The argument that names the operation.
    pub argument: String,
    /// Stands for all operations where no enum lists them. It has each name and pattern that the policy writes after a
    /// `#`, and `*`. Taken as a name, a pattern's text is matched only by patterns that are at least as wide, and so
    /// stands for the operations that nothing more specific names.
    pub samples: Vec<Pattern>,
    /// The arguments in which some operation takes its idempotency key.
    pub key_arguments: IndexSet<String>,
    /// Whether some operation has the `confirm` flag.
    pub uses_confirm_flag: bool,
}

impl Operations {
    /// `named` has every name and pattern of an operation. `exempted` has the exceptions of denies and requires, under which
    /// only a part of an allowed pattern may be open.
    pub(in crate::policy) fn new(argument: &str, named: Vec<Pattern>, exempted: &[Pattern]) -> Self {
        let narrowed = named.iter().flat_map(|pattern| exempted.iter().filter_map(|other| pattern.narrowed_by(other)));
        let texts = named.iter().cloned().chain(narrowed).map(|pattern| pattern.to_string()).chain(["*".to_owned()]);
        let samples = IndexSet::<String>::from_iter(texts).iter().map(|text| Pattern::new(text)).collect();
        Self { argument: argument.to_owned(), samples, key_arguments: IndexSet::new(), uses_confirm_flag: false }
    }

    pub(crate) fn named_in<'a>(&self, arguments: &'a Object) -> Option<&'a str> {
        arguments.get(&self.argument).and_then(Value::as_str).filter(|name| Self::can_be_named(name))
    }

    pub(crate) fn can_be_named(operation: &str) -> bool {
        operation.len() <= MAX_NAME_BYTES
    }

    /// Whether a server that has no enum is sure to take `operation` for what the policy takes it for. A server may trim
    /// it, split it, ignore its case, or read `-` as `_`.
    pub(crate) fn is_unmistakable(&self, operation: &str) -> bool {
        let is_word_character = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
        let is_word = !operation.is_empty() && operation.bytes().all(is_word_character);
        let is_named = || self.samples.iter().any(|sample| sample.is_exact() && sample.matches(operation));
        let folded = fold(operation);
        let is_mistakable_for =
            |sample: &Pattern| !sample.matches(operation) && Pattern::new(&fold(sample.as_str())).matches(&folded);
        (is_word || is_named()) && !self.samples.iter().any(is_mistakable_for)
    }
}

fn fold(name: &str) -> String {
    crate::text::fold_case(name).replace('-', "_")
}
