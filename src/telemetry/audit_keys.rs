//! The Ed25519 keys that sign and verify the audit log's checkpoints.

use std::path::Path;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, ParsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use crate::config::Config;
use crate::text::read_pem;

/// Comes before the signed text, so that nothing else that the key has signed can pass for a checkpoint.
const CONTEXT: &[u8] = b"toolgate audit\n";

pub(super) type Signature = [u8; 64];

pub(crate) struct SigningKey(Ed25519KeyPair);

pub(crate) struct VerifyingKey(ParsedPublicKey);

impl SigningKey {
    /// `None` if the config names no key.
    pub(crate) fn of(config: &Config) -> Result<Option<Self>, String> {
        let Some(path) = config.audit.signing_key_file.as_ref().map(|file| config.path(file)) else { return Ok(None) };
        let failure = |cause: &str| format!("cannot use the audit signing key {}: {cause}", path.display());
        let pem = read_pem(&path).map_err(|error| failure(&error.to_string()))?;
        if PrivatePkcs8KeyDer::pem_slice_iter(pem.as_bytes()).flatten().nth(1).is_some() {
            return Err(failure("it has more than one private key; keep only the one to sign with"));
        }
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok();
        let pair = der.and_then(|der| Ed25519KeyPair::from_pkcs8(der.secret_pkcs8_der()).ok());
        let wrong_kind = "it is not an unencrypted Ed25519 private key in PKCS#8 PEM; \
                          make one with `openssl genpkey -algorithm ed25519`";
        Ok(Some(Self(pair.ok_or_else(|| failure(wrong_kind))?)))
    }

    pub(super) fn sign(&self, text: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.0.sign(&[CONTEXT, text].concat())
    }
}

impl VerifyingKey {
    /// Every public key in the file. There is at least one.
    pub(crate) fn read_all(path: &Path) -> Result<Vec<Self>, String> {
        let failure = |cause: &str| format!("cannot use the key {}: {cause}", path.display());
        let pem = read_pem(path).map_err(|error| failure(&error.to_string()))?;
        let parse = |der: SubjectPublicKeyInfoDer| ParsedPublicKey::new(&ED25519, der.as_ref()).ok().map(Self);
        let wrong_kind = |what: &str| {
            failure(&format!(
                "{what} is not an Ed25519 public key in PEM; get it from the signing key with `openssl pkey -pubout`"
            ))
        };
        let mut keys = Vec::new();
        for (index, der) in SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes()).enumerate() {
            keys.push(der.ok().and_then(parse).ok_or_else(|| wrong_kind(&format!("its key number {}", index + 1)))?);
        }
        if keys.is_empty() { Err(wrong_kind("it")) } else { Ok(keys) }
    }

    pub(super) fn accepts(&self, text: &[u8], signature: &Signature) -> bool {
        self.0.verify_sig(&[CONTEXT, text].concat(), signature).is_ok()
    }
}
