//! Random and unique values.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// An id of 16 hex digits that does not reveal how many ids were made before it. It is much faster
/// than [`hex`], but must not be used as a secret.
pub(crate) fn unique_hex() -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static COUNT: AtomicU64 = AtomicU64::new(0);
    const_hex::encode(KEY.hash_one(COUNT.fetch_add(1, Relaxed)).to_be_bytes())
}

/// `BYTES` cryptographically random bytes, in hex.
pub(crate) fn hex<const BYTES: usize>() -> String {
    const_hex::encode(bytes::<BYTES>())
}
