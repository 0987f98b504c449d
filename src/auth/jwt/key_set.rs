//! A JSON Web Key Set. Unusable keys are skipped, because a set often holds some that are not for signatures.

use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

use super::algorithm::parse_algorithm;

pub(super) struct KeySet {
    keys: Vec<VerificationKey>,
    /// Kept to tell whether a later fetch changed anything.
    document: Value,
}

struct VerificationKey {
    id: Option<String>,
    /// The algorithms that this key may be used with. A token's header can only choose among them.
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

impl KeySet {
    /// A set without a usable key is valid. It is how an issuer withdraws all its keys.
    pub(super) fn parse(document: Value) -> Result<Self, String> {
        let listed = document["keys"].as_array().ok_or("it is not a key set: it has no `keys` list")?;
        Ok(Self { keys: listed.iter().filter_map(VerificationKey::parse).collect(), document })
    }

    pub(super) fn usable_keys(&self) -> usize {
        self.keys.len()
    }

    /// Whether keys are listed, and all of them were skipped.
    pub(super) fn has_only_unusable_keys(&self) -> bool {
        self.keys.is_empty() && self.document["keys"].as_array().is_some_and(|listed| !listed.is_empty())
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.document == other.document
    }

    /// Whether any key matches a token with this `kid`.
    pub(super) fn has_key(&self, id: Option<&str>) -> bool {
        self.matching(id).next().is_some()
    }

    pub(super) fn candidates(&self, id: Option<&str>, algorithm: Algorithm) -> impl Iterator<Item = &DecodingKey> {
        self.matching(id).filter(move |key| key.algorithms.contains(&algorithm)).map(|key| &key.key)
    }

    /// A token without a `kid` matches every key, and a key without one matches every token.
    fn matching(&self, id: Option<&str>) -> impl Iterator<Item = &VerificationKey> {
        self.keys.iter().filter(move |key| id.is_none() || key.id.is_none() || key.id.as_deref() == id)
    }
}

impl VerificationKey {
    fn parse(jwk: &Value) -> Option<Self> {
        use Algorithm::*;
        let field = |name: &str| jwk[name].as_str();
        let may_verify =
            jwk["key_ops"].as_array().is_none_or(|operations| operations.iter().any(|operation| operation == "verify"));
        if field("use").is_some_and(|purpose| purpose != "sig") || !may_verify {
            return None;
        }
        let (key, mut algorithms) = match (field("kty")?, field("crv")) {
            ("RSA", _) => (
                DecodingKey::from_rsa_components(field("n")?, field("e")?),
                vec![RS256, RS384, RS512, PS256, PS384, PS512],
            ),
            ("EC", Some("P-256")) => (DecodingKey::from_ec_components(field("x")?, field("y")?), vec![ES256]),
            ("EC", Some("P-384")) => (DecodingKey::from_ec_components(field("x")?, field("y")?), vec![ES384]),
            ("OKP", Some("Ed25519")) => (DecodingKey::from_ed_components(field("x")?), vec![EdDSA]),
            _ => return None,
        };
        if let Some(declared) = field("alg") {
            algorithms.retain(|algorithm| parse_algorithm(declared) == Some(*algorithm));
        }
        let key = key.ok().filter(|_| !algorithms.is_empty())?;
        Some(Self { id: field("kid").map(str::to_owned), algorithms, key })
    }
}
