//! Encrypts what a client carries for the gateway, so that it can be neither read, altered nor used
//! by anyone else, and is good at every replica.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use parking_lot::RwLock;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::snapshot::Snapshot;
use crate::crypto::digest::{self, Digest};
use crate::crypto::random;
use crate::store::StoreClient;

/// Seals made under a key that has been replaced stay good for this many replacements.
const KEYS_KEPT: usize = 4;

/// The first key seals. It is the process's own until the config or the store names one.
pub(crate) struct Seals(RwLock<Vec<SealKey>>);

struct SealKey {
    secret: String,
    cipher: LessSafeKey,
}

impl Default for Seals {
    fn default() -> Self {
        Self::with_secret(random::hex::<32>())
    }
}

impl Seals {
    /// Seals that open only for whoever knows `secret`, which must be as hard to guess as a key.
    pub(crate) fn with_secret(secret: String) -> Self {
        Self(RwLock::new(vec![SealKey::new(secret)]))
    }

    /// `binding` stands for everything that must be the same when the seal is opened.
    pub(crate) fn seal(&self, binding: &Digest, content: &impl Serialize) -> String {
        let mut bytes = serde_json::to_vec(content).expect("sealed values are plain data");
        let nonce = random::bytes::<NONCE_LEN>();
        let cipher = &self.0.read()[0].cipher;
        let sealed =
            cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(binding), &mut bytes);
        sealed.expect("the content is far below the cipher's limit");
        BASE64.encode([&nonce[..], &bytes].concat())
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, binding: &Digest, sealed: &str) -> Option<T> {
        let bytes = BASE64.decode(sealed).ok()?;
        let (nonce, content) = bytes.split_first_chunk::<NONCE_LEN>()?;
        self.0.read().iter().find_map(|key| {
            let nonce = Nonce::assume_unique_for_key(*nonce);
            let mut content = content.to_vec();
            serde_json::from_slice(key.cipher.open_in_place(nonce, Aad::from(binding), &mut content).ok()?).ok()
        })
    }

    /// Takes up the key that all replicas use. The error says why it cannot be had just now.
    pub(super) async fn sync(&self, snapshot: &Snapshot, store: &StoreClient) -> Result<(), String> {
        let shared = match &snapshot.config.seal_key {
            Some(template) => {
                let key = snapshot.secrets.render_own(template).map_err(|missing| missing.to_string())?;
                // Hashed, so that a store that is asked later does not learn the configured secret.
                const_hex::encode(digest::sha256(key.expose_secret().as_bytes()))
            }
            None => {
                let proposal = self.0.read()[0].secret.clone();
                store.count_error(store.backend.seal_key(&proposal).await).map_err(|error| error.cause)?
            }
        };
        let mut keys = self.0.write();
        if keys[0].secret != shared {
            keys.insert(0, SealKey::new(shared));
            keys.truncate(KEYS_KEPT);
        }
        Ok(())
    }
}

impl SealKey {
    fn new(secret: String) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &digest::of_fields(["toolgate seal", &secret]));
        Self { cipher: LessSafeKey::new(key.expect("a digest is as long as a key")), secret }
    }
}
