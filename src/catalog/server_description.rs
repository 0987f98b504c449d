//! What a server says of itself when a client connects, and how that is held to a lock file.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::{self, Object, RawObject};
use crate::mcp::{capabilities, meta};

const INSTRUCTIONS: &str = "instructions";
/// Where the result of `initialize` has the server's name, title and the like.
const SERVER_INFO: &str = "serverInfo";
/// Where the `_meta` of the result of `server/discover` has them.
const SERVER_INFO_IN_META: &str = meta::SERVER_INFO;
/// This member of the server's info changes with every release, so it is not pinned.
const VERSION: &str = "version";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ServerDescription {
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<Value>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    server_info: Object,
    /// They are recorded and not pinned, so a lock file has them beside the description.
    #[serde(skip)]
    pub(super) capabilities: Option<Object>,
}

impl ServerDescription {
    /// Adds what a result of `initialize` or `server/discover` says, where this does not say it already.
    pub(crate) fn add(&mut self, result: &RawObject) {
        if self.instructions.is_none() {
            self.instructions = result.get(INSTRUCTIONS).filter(|text| !text.is_null());
        }
        for (name, options) in capabilities::of_server(result.get("capabilities").as_ref()) {
            self.capabilities.get_or_insert_default().entry(name).or_insert(options);
        }
        let in_meta = result.object("_meta").and_then(|meta| meta.get(SERVER_INFO_IN_META));
        for (key, value) in result.get(SERVER_INFO).into_iter().chain(in_meta).flat_map(json::into_object) {
            if key != VERSION && !value.is_null() {
                self.server_info.entry(key).or_insert(value);
            }
        }
    }

    pub(crate) fn instructions(&self) -> Option<&Value> {
        self.instructions.as_ref()
    }

    pub(crate) fn to_object(&self) -> Object {
        json::into_object(json!(self))
    }

    /// Takes out of a result of `initialize` or `server/discover` what differs from this description, and says whether
    /// there was any. A name that differs becomes that of the `upstream`. Of `_meta`, only the server's info is kept.
    pub(crate) fn withhold_differences(&self, result: &mut RawObject, upstream: &str) -> bool {
        let has_instructions = result.raw(INSTRUCTIONS).is_some_and(|text| *text != "null");
        let are_reviewed = self.instructions.is_some() && result.get(INSTRUCTIONS) == self.instructions;
        let mut differs = has_instructions && !are_reviewed;
        if differs {
            result.remove(INSTRUCTIONS);
        }
        differs |= self.withhold_in_server_info(result, SERVER_INFO, upstream);
        if let Some(meta) = result.remove("_meta").and_then(|meta| RawObject::parse(&meta).ok()) {
            let mut meta = meta.non_null(&[SERVER_INFO_IN_META]);
            differs |= self.withhold_in_server_info(&mut meta, SERVER_INFO_IN_META, upstream);
            result.set_raw("_meta", meta.to_bytes());
        }
        differs
    }

    /// A member that is missing is no difference, since a server may tell the clients of an older revision less.
    fn withhold_in_server_info(&self, holder: &mut RawObject, key: &str, upstream: &str) -> bool {
        if holder.raw(key).is_none() {
            return false;
        }
        let mut shown = json::into_object(holder.get(key).unwrap_or_default());
        shown.retain(|_, value| !value.is_null());
        let sent = shown.len();
        shown.retain(|member, value| member == VERSION || self.server_info.get(member) == Some(&*value));
        let differs = shown.len() < sent;
        shown.entry("name").or_insert(upstream.into());
        holder.set(key, shown);
        differs
    }
}
