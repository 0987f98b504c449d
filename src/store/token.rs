//! The token that makes a store command safe to repeat.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::crypto::random;

/// How long a spent token is remembered. This is far longer than any command can be in flight.
pub(super) const SPENT_TOKEN_TTL: Duration = Duration::from_secs(5 * 60);

/// Identifies one attempt to claim a record or to reserve an amount. It is never reused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AttemptToken(pub(super) String);

impl AttemptToken {
    pub(crate) fn fresh() -> Self {
        Self(random::hex::<16>())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}
