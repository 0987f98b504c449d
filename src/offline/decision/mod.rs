//! Decides one call without a running gateway.

mod call;

pub(super) use self::call::OfflineDecision;
pub(crate) use self::call::{CallerSpec, ConfirmAnswer, OfflineCall};
