//! Digests, random values and authenticated encryption.

pub(crate) mod digest;
pub(crate) mod random;
