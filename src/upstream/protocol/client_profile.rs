//! What a server is told about the client, and the cache key for what the server says in return.

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde_json::Value;

use crate::crypto::digest::{Digest, Hasher};
use crate::json::{Lookup, Object};
use crate::mcp::capabilities::{self, ClientFeature};
use crate::mcp::{self, Revision, meta};
use crate::text::truncate;

/// The keys of `_meta` that a profile sets under the stateless revision.
pub(super) const PROFILE_META_KEYS: [&str; 3] = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO];

pub(crate) struct ClientProfile {
    pub revision: Revision,
    pub capabilities: Object,
    pub client_info: ClientInfo,
    /// The three fields above as members of `_meta`: JSON text without the braces.
    meta_members: Vec<u8>,
    /// The length of the prefix of `meta_members` that holds the revision and the capabilities.
    key_length: usize,
    in_other_generation: OnceLock<Arc<Self>>,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct ClientInfo {
    name: Cow<'static, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<Cow<'static, str>>,
}

/// Everything that a server's replies may depend on, apart from the session. The client's name is not part of it.
#[derive(Clone)]
pub(crate) struct ProfileKey {
    client: Arc<ClientProfile>,
    /// A digest of the caller's values that select the upstream's credentials, if any do.
    pub(in crate::upstream) credentials: Option<Digest>,
    /// The caller's identity or group, if that has separate processes.
    pub(in crate::upstream) process_owner: Option<Digest>,
}

impl ClientProfile {
    /// `capabilities` must be in the normal form of [`mcp::capabilities::of_client`], because they key caches.
    pub(crate) fn new(revision: Revision, capabilities: Object, client_info: Option<&Value>) -> Self {
        Self::with_info(revision, capabilities, ClientInfo::parse(client_info).unwrap_or(ClientInfo::GATEWAY))
    }

    /// The profile with only those capabilities that are among `features`.
    pub(crate) fn limited_to(self: &Arc<Self>, features: &[ClientFeature]) -> Arc<Self> {
        let is_allowed = |key: &String| features.iter().any(|feature| feature.key() == key);
        if self.capabilities.keys().all(is_allowed) {
            return self.clone();
        }
        let mut capabilities = self.capabilities.clone();
        capabilities.retain(|key, _| is_allowed(key));
        Arc::new(Self::with_info(self.revision, capabilities, self.client_info.clone()))
    }

    /// The profile under which a request is made for this client at a server where it has no session.
    pub(crate) fn without_session(self: &Arc<Self>) -> &Arc<Self> {
        if self.revision.is_stateless() { self } else { self.in_other_generation() }
    }

    /// What a server of the other generation is told about this client.
    pub(in crate::upstream) fn in_other_generation(&self) -> &Arc<Self> {
        self.in_other_generation.get_or_init(|| {
            let revision = if self.revision.is_stateless() { Revision::LAST_HANDSHAKE } else { Revision::STATELESS };
            let capabilities = capabilities::for_other_generation(&self.capabilities, self.revision);
            Arc::new(Self::with_info(revision, capabilities, self.client_info.clone()))
        })
    }

    fn with_info(revision: Revision, capabilities: Object, client_info: ClientInfo) -> Self {
        let mut meta_members = Vec::with_capacity(256);
        for text in
            ["\"", meta::PROTOCOL_VERSION, "\":\"", revision.as_str(), "\",\"", meta::CLIENT_CAPABILITIES, "\":"]
        {
            meta_members.extend_from_slice(text.as_bytes());
        }
        mcp::write_json(&mut meta_members, &capabilities);
        let key_length = meta_members.len();
        for text in [",\"", meta::CLIENT_INFO, "\":"] {
            meta_members.extend_from_slice(text.as_bytes());
        }
        mcp::write_json(&mut meta_members, client_info.for_server());
        Self { revision, capabilities, client_info, meta_members, key_length, in_other_generation: OnceLock::new() }
    }

    pub(super) fn meta_members(&self) -> &[u8] {
        &self.meta_members
    }

    fn key_bytes(&self) -> &[u8] {
        &self.meta_members[..self.key_length]
    }
}

impl ClientInfo {
    const GATEWAY: Self =
        Self { name: Cow::Borrowed("toolgate"), version: Some(Cow::Borrowed(env!("CARGO_PKG_VERSION"))) };

    /// The name and the version, unless the gateway's own stand in for a client that gave none.
    pub(crate) fn declared(&self) -> Option<(&str, Option<&str>)> {
        (*self != Self::GATEWAY).then_some((&self.name, self.version.as_deref()))
    }

    /// The protocol requires a version, so a server is told the gateway's own name if the client gave no version.
    pub(super) fn for_server(&self) -> &Self {
        if self.version.is_some() { self } else { &Self::GATEWAY }
    }

    fn parse(declared: Option<&Value>) -> Option<Self> {
        let field = |key| Some(Cow::Owned(truncate(declared?.member(key)?.as_str()?, 64).into_owned()));
        Some(Self { name: field("name")?, version: field("version") })
    }
}

impl ProfileKey {
    pub(in crate::upstream) fn new(
        client: Arc<ClientProfile>,
        credentials: Option<Digest>,
        process_owner: Option<Digest>,
    ) -> Self {
        Self { client, credentials, process_owner }
    }

    /// The key of the same caller with another client.
    pub(in crate::upstream) fn with_client(&self, client: Arc<ClientProfile>) -> Self {
        Self::new(client, self.credentials, self.process_owner)
    }

    /// Adds the key to a digest.
    pub(in crate::upstream) fn write_to(&self, hasher: &mut Hasher) {
        hasher.field(self.client.key_bytes());
        for digest in [&self.credentials, &self.process_owner] {
            hasher.field(digest.as_slice().as_flattened());
        }
    }
}

impl PartialEq for ProfileKey {
    fn eq(&self, other: &Self) -> bool {
        self.client.key_bytes() == other.client.key_bytes()
            && self.credentials == other.credentials
            && self.process_owner == other.process_owner
    }
}

impl Eq for ProfileKey {}

impl Hash for ProfileKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.client.key_bytes(), &self.credentials, &self.process_owner).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json;

    #[test]
    fn the_key_depends_on_everything_but_the_clients_name() {
        let key = |revision, capabilities, name, credentials, owner| {
            let info = json!({ "name": name, "version": "1" });
            let client = ClientProfile::new(revision, json::into_object(capabilities), Some(&info));
            ProfileKey::new(Arc::new(client), credentials, owner)
        };
        let plain = key(Revision::STATELESS, json!({}), "a", None, None);
        assert!(plain == key(Revision::STATELESS, json!({}), "b", None, None));
        assert!(plain != key(Revision::LAST_HANDSHAKE, json!({}), "a", None, None));
        assert!(plain != key(Revision::STATELESS, json!({ "roots": {} }), "a", None, None));
        assert!(plain != key(Revision::STATELESS, json!({}), "a", Some([1; 32]), None));
        assert!(plain != key(Revision::STATELESS, json!({}), "a", None, Some([1; 32])));
    }
}
