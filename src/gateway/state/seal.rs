//! Encrypts what a client carries for the gateway, so that it can be neither read, altered nor used
//! by anyone else, and is good at every replica.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use parking_lot::RwLock;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::snapshot::Snapshot;
use crate::crypto::digest::{self, Digest};
use crate::crypto::random;
use crate::store::{self, DocumentContent, DocumentId, StoreClient};

/// Seals made under a key that has been replaced stay good for this many replacements.
const KEYS_KEPT: usize = 4;
/// How many such keys the replicas share. Each replica that starts during an outage may add one.
const MAX_FORMER_KEYS: usize = 64;
const FORMER_KEYS_KEEP: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) struct Seals {
    /// The first key seals. It is the process's own until the config or the store names one.
    keys: RwLock<Vec<SealKey>>,
    /// The keys that any replica has used before it took up the store's present one. They only open seals.
    former_keys: RwLock<Vec<SealKey>>,
    /// The config or the store has named the key, so other replicas and later processes have it too.
    is_shared: AtomicBool,
}

struct SealKey {
    secret: String,
    cipher: LessSafeKey,
    /// Seals under this key may exist.
    is_used: AtomicBool,
}

impl Default for Seals {
    fn default() -> Self {
        Self::with_secret(random::hex::<32>())
    }
}

impl Seals {
    /// Seals that open only for whoever knows `secret`, which must be as hard to guess as a key.
    pub(crate) fn with_secret(secret: String) -> Self {
        Self { keys: RwLock::new(vec![SealKey::new(secret)]), former_keys: RwLock::default(), is_shared: false.into() }
    }

    /// Whether `sealed` could be a seal under some key.
    pub(crate) fn is_well_formed(sealed: &[u8]) -> bool {
        BASE64.decode(sealed).is_ok_and(|bytes| bytes.len() > NONCE_LEN + AES_256_GCM.tag_len())
    }

    /// `binding` stands for everything that must be the same when the seal is opened.
    pub(crate) fn seal(&self, binding: &Digest, content: &impl Serialize) -> String {
        let mut bytes = serde_json::to_vec(content).expect("sealed values are plain data");
        let nonce = random::bytes::<NONCE_LEN>();
        let SealKey { cipher, is_used, .. } = &self.keys.read()[0];
        is_used.store(true, Relaxed);
        let sealed =
            cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(binding), &mut bytes);
        sealed.expect("the content is far below the cipher's limit");
        BASE64.encode([&nonce[..], &bytes].concat())
    }

    pub(in crate::gateway) fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// A digest that only a holder of the seal key can make, so it confirms no guess at what went into `digest`.
    pub(in crate::gateway) fn keyed_digest(&self, digest: &Digest) -> String {
        let key = digest::of_fields(["toolgate keyed digest", &self.keys.read()[0].secret]);
        const_hex::encode(&hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), digest).as_ref()[..16])
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, binding: &Digest, sealed: &str) -> Option<T> {
        let bytes = BASE64.decode(sealed).ok()?;
        let (nonce, content) = bytes.split_first_chunk::<NONCE_LEN>()?;
        self.keys.read().iter().chain(self.former_keys.read().iter()).find_map(|key| {
            let nonce = Nonce::assume_unique_for_key(*nonce);
            let mut content = content.to_vec();
            serde_json::from_slice(key.cipher.open_in_place(nonce, Aad::from(binding), &mut content).ok()?).ok()
        })
    }

    /// Takes up the key that all replicas use. The error says why it cannot be had just now.
    pub(super) async fn sync(&self, snapshot: &Snapshot, store: &StoreClient) -> Result<(), String> {
        match &snapshot.config.seal_key {
            Some(template) => {
                let key = snapshot.secrets.render_own(template).map_err(|missing| missing.to_string())?;
                // Hashed, so that a store that is asked later does not learn the configured secret.
                self.take_up(const_hex::encode(digest::sha256(key.expose_secret().as_bytes())));
                self.former_keys.write().clear();
                Ok(())
            }
            None => {
                let proposal = self.keys.read()[0].secret.clone();
                self.take_up(store.count_error(store.backend.seal_key(&proposal).await).map_err(|error| error.cause)?);
                // Any replica may seal under the store's key.
                self.keys.read()[0].is_used.store(true, Relaxed);
                self.exchange_former_keys(store).await.map_err(|error| error.cause)
            }
        }
    }

    fn take_up(&self, secret: String) {
        let mut keys = self.keys.write();
        if keys[0].secret != secret {
            keys.insert(0, SealKey::new(secret));
            keys.truncate(KEYS_KEPT);
        }
        self.is_shared.store(true, Relaxed);
    }

    /// A replica has used another key than the store's if it started during an outage, or the store has lost its data.
    async fn exchange_former_keys(&self, store: &StoreClient) -> store::Result<()> {
        if !store.backend.is_shared() {
            return Ok(());
        }
        let own = Vec::from_iter(
            self.keys.read()[1..].iter().filter(|key| key.is_used.load(Relaxed)).map(|key| key.secret.clone()),
        );
        let update = |content: Option<&str>| {
            let stored = Vec::from_iter(content.unwrap_or_default().lines().map(str::to_owned));
            let added = own.iter().filter(|secret| !stored.contains(secret));
            let all = Vec::from_iter(added.chain(&stored).take(MAX_FORMER_KEYS).cloned());
            ((all != stored).then(|| DocumentContent { text: all.join("\n"), keep: FORMER_KEYS_KEEP }), all)
        };
        let all = store.update_document(&DocumentId::new("former-seal-keys", &Digest::default()), update).await?;
        *self.former_keys.write() = all.into_iter().map(SealKey::new).collect();
        Ok(())
    }
}

impl SealKey {
    fn new(secret: String) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &digest::of_fields(["toolgate seal", &secret]));
        let cipher = LessSafeKey::new(key.expect("a digest is as long as a key"));
        Self { secret, cipher, is_used: AtomicBool::new(false) }
    }
}
