//! Why a message cannot be filtered.

/// A message must be withheld, because some of what is to be masked might be left in it.
#[derive(Debug, PartialEq)]
pub(crate) struct Unfilterable {
    /// The position, among the rules that were given, of those that met the obstacle.
    pub rules: usize,
    pub obstacle: Obstacle,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("it names the protected field `{0}` in plain text, where its value cannot be found")]
    FieldInPlainText(String),
    #[error("filtering it would take too much work")]
    TooMuchWork,
    #[error("it holds JSON that is ambiguous or nested too deeply")]
    UnreadableJson,
    #[error("it holds text in another encoding than UTF-8")]
    NotUtf8,
    #[error("its structured content is larger than {}", bytesize::ByteSize(*.0 as u64))]
    TooLarge(usize),
}

impl Obstacle {
    pub(super) fn met_by(self, rules: usize) -> Unfilterable {
        Unfilterable { rules, obstacle: self }
    }
}

/// For an obstacle that any of the rules would have met.
impl From<Obstacle> for Unfilterable {
    fn from(obstacle: Obstacle) -> Self {
        obstacle.met_by(0)
    }
}
