//! The signature algorithms that are accepted.

use jsonwebtoken::{Algorithm, AlgorithmFamily};

/// Accepts public-key algorithms only. With a shared-secret one, anyone could sign with the public key.
pub(super) fn parse_algorithm(name: &str) -> Option<Algorithm> {
    if name == "Ed25519" {
        return Some(Algorithm::EdDSA);
    }
    name.parse().ok().filter(|algorithm: &Algorithm| algorithm.family() != AlgorithmFamily::Hmac)
}
