//! Hashes and random values.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aws_lc_rs::digest::SHA256;

pub(crate) type Digest = [u8; 32];

/// SHA-256 over a list of fields. Each is prefixed with its length, so `("ab", "c")` and
/// `("a", "bc")` differ. Stored record ids and fingerprints depend on this encoding.
#[derive(Clone)]
pub(crate) struct Hasher(Vec<u8>);

impl Hasher {
    pub(crate) fn new() -> Self {
        Self(Vec::with_capacity(256))
    }

    pub(crate) fn field(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        let field = field.as_ref();
        self.0.extend_from_slice(&(field.len() as u64).to_be_bytes());
        self.0.extend_from_slice(field);
        self
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn finish(&self) -> Digest {
        sha256(&self.0)
    }
}

pub(crate) fn of_fields<T: AsRef<[u8]>>(fields: impl IntoIterator<Item = T>) -> Digest {
    let mut hasher = Hasher::new();
    for field in fields {
        hasher.field(field);
    }
    hasher.finish()
}

pub(crate) fn sha256(bytes: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(aws_lc_rs::digest::digest(&SHA256, bytes).as_ref());
    digest
}

/// The first 128 bits in hex: enough for a name that nobody can aim at.
pub(crate) fn short(digest: &Digest) -> String {
    const_hex::encode(&digest[..16])
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// Sixteen digits that tell nothing of how many came before. Far quicker than [`random_hex`], and no secret.
pub(crate) fn unique_hex() -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static COUNT: AtomicU64 = AtomicU64::new(0);
    const_hex::encode(KEY.hash_one(COUNT.fetch_add(1, Relaxed)).to_be_bytes())
}

pub(crate) fn random_hex<const BYTES: usize>() -> String {
    const_hex::encode(random::<BYTES>())
}
