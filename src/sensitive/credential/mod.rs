//! Private keys, JWTs, and the tokens of well-known services.

use std::ops::Range;

mod jwt;
mod private_key;
mod token;

/// No credential is shorter, and most strings in JSON are.
const MIN_LENGTH: usize = 20;

pub(super) fn find(text: &str, mut report: impl FnMut(Range<usize>)) {
    if text.len() >= MIN_LENGTH {
        private_key::find(text, &mut report);
        jwt::find(text, &mut report);
        token::find(text, &mut report);
    }
}
