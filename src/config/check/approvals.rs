//! Checks the `approvals` section.

use std::time::Duration;

use super::checker::Checker;
use crate::config::address::provider_url;

/// A waiting call takes one of its caller's places among the requests in flight.
const MAX_HOLD: Duration = Duration::from_secs(3600);

pub(super) fn check(checker: &mut Checker) {
    let approvals = &checker.config.approvals;
    if approvals.hold() > MAX_HOLD {
        checker.error(&checker.at("/approvals/hold"), "must be at most 1h");
    }
    for (index, notify) in approvals.notify.iter().enumerate() {
        let at = checker.at("/approvals/notify").key(index);
        match (&notify.webhook, &notify.secret, &notify.slack) {
            (Some(_), Some(_), None) | (None, None, Some(_)) => {}
            (Some(_), None, None) => checker.error(&at, "a webhook needs a `secret`, with which its events are signed"),
            _ => checker.error(&at, "needs either `webhook` and `secret`, or `slack`"),
        }
        checker.check_gateway_credential(&at.key("secret"), notify.secret.as_ref());
        for (key, url) in [("webhook", &notify.webhook), ("slack", &notify.slack)] {
            checker.check_gateway_credential(&at.key(key), url.as_ref());
            if let Some(literal) = url.as_ref().and_then(|url| url.literal()) {
                checker.parsed(&at.key(key), provider_url(&literal));
            }
        }
    }
}
