//! Which variables an expression may read. That depends on where it stands in a policy.

/// The identifier into which `lookups.NAME` is rewritten starts with this. No identifier that is written can have a dot.
pub(crate) const LOOKUP_PREFIX: &str = "lookups.";

#[derive(Clone, Copy, Default)]
pub(crate) enum Scope {
    /// An expression that is evaluated without fetching anything.
    #[default]
    Request,
    /// The `when` of a rule.
    Rule,
    /// The `done` and the `not_run` of `idempotency.verify`.
    Verify,
}

impl Scope {
    pub(super) fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Request => &["caller", "tool", "args", "now"],
            Self::Rule => &["caller", "tool", "args", "now", "lookups", "seen"],
            Self::Verify => &["caller", "tool", "args", "now", "lookups", "write"],
        }
    }

    /// Where a variable that only some scopes have can be read.
    pub(super) fn places_of(variable: &str) -> Option<&'static str> {
        match variable {
            "lookups" => Some("the `when` of a rule and in `idempotency.verify`"),
            "seen" => Some("the `when` of a rule"),
            "write" => Some("`idempotency.verify`"),
            _ => None,
        }
    }
}
