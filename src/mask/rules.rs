//! What one filter takes out of a message.

use super::field::Field;
use super::pattern::MaskPattern;
use crate::sensitive::{Detector, Kind};

/// Replaces a field's value, a copy of it, and a pattern's match.
pub(crate) const MASKED: &str = "[MASKED]";

pub(crate) struct MaskRules {
    pub fields: Vec<Field>,
    pub kinds: Vec<Kind>,
    pub patterns: Vec<MaskPattern>,
    pub(super) detector: Detector,
}

impl MaskRules {
    pub(crate) fn new(fields: Vec<Field>, kinds: Vec<Kind>, patterns: Vec<MaskPattern>) -> Self {
        Self { detector: Detector::new(&kinds), fields, kinds, patterns }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.kinds.is_empty() && self.patterns.is_empty()
    }

    /// Whether a number can become a string wherever it stands.
    pub(crate) fn masks_numbers(&self) -> bool {
        self.kinds.contains(&Kind::Card)
    }
}
