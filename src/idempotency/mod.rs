//! Runs each keyed write at most once: its key, what an existing record means for it, and its claim.

mod attempt;
mod claim;
mod existing;
mod forwarded;
mod key;
mod stored;
#[cfg(test)]
mod tests;
mod verify;

pub(crate) use self::attempt::AttemptOutcome;
pub(crate) use self::claim::{Claim, ClaimResult, Claimant, HeldAttempts};
pub(crate) use self::existing::{ClaimError, StoredAnswer, Takeover};
pub(crate) use self::forwarded::{PER_TOKEN_CLAIMS, claims_digest, forwarded_claims};
pub(crate) use self::key::{Idempotency, KeyError, META_KEY, Tenancy};
pub(crate) use self::stored::{is_error, replay};
pub(crate) use self::verify::Verifier;
