//! Checks the `labels` section. Its `by` is compiled with the policies.

use std::time::Duration;

use super::checker::Checker;

const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) fn check(checker: &mut Checker) {
    if !(MIN_TTL..=MAX_TTL).contains(&checker.config.labels.ttl()) {
        checker.error(&checker.at("/labels/ttl"), "must be from 1s to 365d");
    }
}
