//! Signs a webhook's event as the Standard Webhooks specification says.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

const SECRET_PREFIX: &str = "whsec_";

pub(super) struct SigningKey(hmac::Key);

impl SigningKey {
    /// A secret without the specification's prefix is the key as it is.
    pub(super) fn new(secret: &str) -> Result<Self, String> {
        let bytes = match secret.strip_prefix(SECRET_PREFIX) {
            Some(encoded) => {
                BASE64.decode(encoded).map_err(|_| format!("what follows `{SECRET_PREFIX}` must be base64"))?
            }
            None => secret.as_bytes().to_vec(),
        };
        if bytes.is_empty() {
            return Err("the webhook's secret is empty".to_owned());
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// The value of `webhook-signature`. `timestamp` is in Unix seconds.
    pub(super) fn sign(&self, id: &str, timestamp: u64, body: &str) -> String {
        format!("v1,{}", BASE64.encode(hmac::sign(&self.0, format!("{id}.{timestamp}.{body}").as_bytes())))
    }
}
