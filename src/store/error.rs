//! A store command that failed.

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct StoreError {
    /// The reason, for the operator's log.
    pub cause: String,
    /// Whether the command may have taken effect, or may still do so.
    pub sent: bool,
}

impl StoreError {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), sent: true }
    }

    /// Marks the command as never sent, so it is certain to have had no effect.
    pub(super) fn unsent(self) -> Self {
        Self { sent: false, ..self }
    }
}
