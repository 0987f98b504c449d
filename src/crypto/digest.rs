//! SHA-256 digests.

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

    /// The number of bytes buffered so far.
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

/// The first 128 bits in hex, which is enough that nobody can find an input for a given value.
pub(crate) fn short(digest: &Digest) -> String {
    const_hex::encode(&digest[..16])
}
