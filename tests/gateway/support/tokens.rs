//! Signing keys, and the tokens that they make.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

pub(crate) const ISSUER: &str = "https://idp.example.com";
pub(crate) const AUDIENCE: &str = "https://mcp.example.com";

pub(crate) struct Signer {
    pub(crate) kid: String,
    key: Key,
}

enum Key {
    Rsa(RsaKeyPair),
    Ec(EcdsaKeyPair),
    Ed(Ed25519KeyPair),
}

pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

pub(crate) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64.encode(bytes)
}

impl Signer {
    /// RS256, ES256 or EdDSA.
    pub(crate) fn new(algorithm: &str, kid: &str) -> Self {
        let key = match algorithm {
            "RS256" => Key::Rsa(RsaKeyPair::generate(KeySize::Rsa2048).unwrap()),
            "ES256" => Key::Ec(EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap()),
            _ => Key::Ed(Ed25519KeyPair::generate().unwrap()),
        };
        Self { kid: kid.to_owned(), key }
    }

    /// Without `alg` and `use`, as Entra publishes its keys.
    pub(crate) fn jwk(&self) -> Value {
        match &self.key {
            Key::Rsa(key) => {
                let PublicKeyComponents::<Vec<u8>> { n, e } = key.public_key().into();
                json!({ "kid": self.kid, "kty": "RSA", "n": encode(n), "e": encode(e) })
            }
            Key::Ec(key) => {
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                json!({ "kid": self.kid, "kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y) })
            }
            Key::Ed(key) => json!({ "kid": self.kid, "kty": "OKP", "crv": "Ed25519", "x": encode(key.public_key()) }),
        }
    }

    /// A good token for `carol`, but for `changes`. A null takes a claim out.
    pub(crate) fn token(&self, changes: Value) -> String {
        let mut claims = json!({ "iss": ISSUER, "aud": AUDIENCE, "sub": "carol", "exp": now() + 3600 });
        let members = claims.as_object_mut().unwrap();
        members.extend(changes.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        self.sign(&claims)
    }

    pub(crate) fn sign(&self, claims: &Value) -> String {
        self.sign_with_header(json!({}), claims)
    }

    /// `alg` and `kid` are added to `header`.
    pub(crate) fn sign_with_header(&self, mut header: Value, claims: &Value) -> String {
        let algorithm = match self.key {
            Key::Rsa(_) => "RS256",
            Key::Ec(_) => "ES256",
            Key::Ed(_) => "EdDSA",
        };
        header["alg"] = json!(algorithm);
        header["kid"] = json!(self.kid);
        let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        let signature = match &self.key {
            Key::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
                    .unwrap();
                encode(signature)
            }
            Key::Ec(key) => encode(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()),
            Key::Ed(key) => encode(key.sign(signed.as_bytes())),
        };
        format!("{signed}.{signature}")
    }
}
