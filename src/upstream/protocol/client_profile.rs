//! What a server is told about the client.

use serde::Serialize;
use serde_json::Value;

use crate::crypto::digest::Hasher;
use crate::json;
use crate::json::{Lookup, Object};
use crate::mcp::{Revision, meta};
use crate::text::clip;

pub(crate) struct ClientProfile {
    pub revision: Revision,
    pub capabilities: Object,
    pub client_info: ClientInfo,
}

#[derive(Serialize)]
pub(crate) struct ClientInfo {
    name: String,
    version: String,
}

/// The parameters of a request of the stateless revision.
#[derive(Serialize)]
pub(in crate::upstream) struct WithMeta<'a> {
    #[serde(flatten)]
    params: Object,
    #[serde(rename = "_meta")]
    meta: Meta<'a>,
}

struct Meta<'a>(Object, &'a ClientProfile);

const STAMPED: [&str; 3] = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO];

impl ClientProfile {
    pub(crate) fn new(revision: Revision, capabilities: Object, client_info: Option<&Value>) -> Self {
        let field = |key| client_info?.member(key)?.as_str().map(|text| clip(text, 64).into_owned());
        let own = || ("toolgate".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        let (name, version) = field("name").zip(field("version")).unwrap_or_else(own);
        Self { revision, capabilities, client_info: ClientInfo { name, version } }
    }

    /// Hashes what a server's answers may depend on. Capabilities come in one fixed spelling.
    pub(in crate::upstream) fn distinguish(&self, hasher: &mut Hasher) {
        hasher.field(self.revision.as_str()).field(serde_json::to_vec(&self.capabilities).unwrap_or_default());
    }

    /// Puts these terms in the place of those that the client declared.
    pub(in crate::upstream) fn stamp(&self, mut params: Object) -> WithMeta<'_> {
        let own = params.member_mut("_meta").map(Value::take).map(json::into_object).unwrap_or_default();
        params.retain(|key, _| key != "_meta");
        WithMeta { params, meta: Meta(own, self) }
    }
}

impl Serialize for Meta<'_> {
    fn serialize<S: serde::Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let (Self(own, terms), mut members) = (self, writer.serialize_map(None)?);
        members.serialize_entry(meta::PROTOCOL_VERSION, terms.revision.as_str())?;
        members.serialize_entry(meta::CLIENT_CAPABILITIES, &terms.capabilities)?;
        members.serialize_entry(meta::CLIENT_INFO, &terms.client_info)?;
        for (key, value) in own.iter().filter(|(key, _)| !STAMPED.contains(&key.as_str())) {
            members.serialize_entry(key, value)?;
        }
        members.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_gateways_terms_replace_the_clients_and_all_else_stays() {
        let terms =
            ClientProfile::new(Revision::STATELESS, Object::new(), Some(&json!({ "name": "a\"", "version": "1" })));
        let declared = json!({ meta::CLIENT_CAPABILITIES: { "roots": {} }, meta::CLIENT_INFO: 1, "trace": "t" });
        let stamped = json!({
            meta::PROTOCOL_VERSION: "2026-07-28",
            meta::CLIENT_CAPABILITIES: {},
            meta::CLIENT_INFO: { "name": "a\"", "version": "1" },
            "trace": "t",
        });
        for others in [1, 100] {
            let with = |own: &Value| {
                Object::from_iter((0..others).map(|n| (n.to_string(), json!(n))).chain([("_meta".into(), own.clone())]))
            };
            let written = serde_json::to_vec(&terms.stamp(with(&declared))).unwrap();
            assert_eq!(json::parse(&written).unwrap(), Value::Object(with(&stamped)));
        }
    }
}
