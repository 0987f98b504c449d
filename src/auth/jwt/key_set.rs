//! A JSON Web Key Set. Keys are read one by one: a set often holds some that are not for signatures.

use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

pub(super) struct KeySet {
    keys: Vec<Key>,
    /// The document, to tell whether a new fetch changed anything.
    pub source: Value,
}

struct Key {
    id: Option<String>,
    /// The key decides which algorithms it serves. A token's header only picks among them.
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

impl KeySet {
    pub(super) fn parse(source: Value) -> Result<Self, String> {
        let listed = source["keys"].as_array().ok_or("it is no key set: it has no `keys` list")?;
        let keys: Vec<_> = listed.iter().filter_map(Key::parse).collect();
        match keys.is_empty() {
            true => Err("it holds no public RSA, P-256, P-384 or Ed25519 signature key".to_owned()),
            false => Ok(Self { keys, source }),
        }
    }

    /// Whether a token with this `kid` could be checked at all.
    pub(super) fn knows(&self, id: Option<&str>) -> bool {
        self.named(id).next().is_some()
    }

    pub(super) fn candidates(&self, id: Option<&str>, algorithm: Algorithm) -> impl Iterator<Item = &DecodingKey> {
        self.named(id).filter(move |key| key.algorithms.contains(&algorithm)).map(|key| &key.key)
    }

    fn named(&self, id: Option<&str>) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(move |key| id.is_none() || key.id.is_none() || key.id.as_deref() == id)
    }
}

impl Key {
    fn parse(jwk: &Value) -> Option<Self> {
        use Algorithm::*;
        let field = |name: &str| jwk[name].as_str();
        let verifies =
            jwk["key_ops"].as_array().is_none_or(|operations| operations.iter().any(|operation| operation == "verify"));
        if field("use").is_some_and(|purpose| purpose != "sig") || !verifies {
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
            algorithms.retain(|algorithm| super::verifier::algorithm(declared) == Some(*algorithm));
        }
        let key = key.ok().filter(|_| !algorithms.is_empty())?;
        Some(Self { id: field("kid").map(str::to_owned), algorithms, key })
    }
}
