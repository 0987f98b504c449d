//! Joins what the members of a merged endpoint have to show. Each part has passed its own member's filter.

use bytes::Bytes;
use serde_json::{Value, json};

use super::filtered::Filtered;
use crate::config::endpoint::MergedEndpoint;
use crate::json::{self, Object, RawObject};
use crate::mcp::{Reply, meta};
use crate::names::UpstreamName;

/// The key of `_meta` that names the member that asks a question.
const ASKER_KEY: &str = "toolgate/upstream";

/// What one member shows.
pub(in crate::gateway) type Part<'a> = (&'a UpstreamName, Filtered<Reply>);

/// One list with the items that the members' lists have under `key`. With `naming`, they get their names on that endpoint.
pub(in crate::gateway) fn list(key: &str, parts: Vec<Part>, naming: Option<&MergedEndpoint>) -> Filtered<Reply> {
    let mut all = Vec::new();
    for (upstream, result) in results(parts) {
        let items = result.items(key).unwrap_or_default().into_iter();
        match naming {
            Some(endpoint) => all.extend(items.filter_map(|item| with_listed_name(&item, endpoint, upstream))),
            None => all.extend(items),
        }
    }
    let mut page = RawObject::default();
    page.set_items(key, &all);
    Filtered(Reply::Result(page))
}

/// One server's description from those of the members: all their capabilities, and their instructions under headings.
/// `own` describes the gateway, and gives the capabilities if no member has any.
pub(in crate::gateway) fn server_info(mut own: RawObject, parts: Vec<Part>) -> Filtered<Reply> {
    let mut capabilities = Object::new();
    let mut sections = Vec::new();
    for (upstream, info) in results(parts) {
        for (name, options) in json::into_object(info.get("capabilities").unwrap_or_default()) {
            let joined = capabilities.entry(name).or_insert(json!({}));
            for option in ["listChanged", "subscribe"].into_iter().filter(|option| options[option] == true) {
                joined[option] = true.into();
            }
        }
        if let Some(instructions) = info.text("instructions").filter(|text| !text.trim().is_empty()) {
            sections.push(format!("# Instructions for the tools of {}\n\n{}", upstream.as_str(), instructions.trim()));
        }
    }
    if !capabilities.is_empty() {
        own.set("capabilities", capabilities);
    }
    if !sections.is_empty() {
        own.set("instructions", sections.join("\n\n"));
    }
    // The two generations look for the server's name in different places.
    own.set_within("_meta", meta::SERVER_INFO, own.get("serverInfo").unwrap_or_default());
    Filtered(Reply::Result(own))
}

/// Says in the parameters of a question which upstream asks it. Doing so twice changes nothing.
pub(super) fn name_asker(params: &mut RawObject, upstream: &UpstreamName) {
    let label = format!("[{}] ", upstream.as_str());
    if let Some(message) = params.text("message").filter(|message| !message.starts_with(&label)) {
        params.set("message", label + &message);
    }
    params.set_within("_meta", ASKER_KEY, upstream.as_str());
}

/// The same for each question of a result that asks for input, or of an error that sends the user to URLs.
pub(super) fn name_asker_in_reply(reply: &mut Reply, upstream: &UpstreamName) {
    let named = |params: &Bytes| {
        let mut params = RawObject::parse(params).unwrap_or_default();
        name_asker(&mut params, upstream);
        params.to_bytes()
    };
    match reply {
        Reply::Result(result) => {
            let Some(questions) = result.object("inputRequests") else { return };
            let mut changed = RawObject::default();
            for (key, question) in questions.iter() {
                let mut question = RawObject::parse(question).unwrap_or_default();
                question.set_raw("params", named(question.raw("params").unwrap_or(&Bytes::new())));
                changed.set_raw(key, question.to_bytes());
            }
            result.set_raw("inputRequests", changed.to_bytes());
        }
        Reply::Error(error) => {
            let mut data = error.data.as_ref().and_then(|data| RawObject::parse(data).ok()).unwrap_or_default();
            let Some(elicitations) = data.items("elicitations") else { return };
            data.set_items("elicitations", &Vec::from_iter(elicitations.iter().map(named)));
            error.data = Some(data.to_bytes());
        }
    }
}

/// A part that the filter has turned into an error is left out.
fn results(parts: Vec<Part<'_>>) -> impl Iterator<Item = (&UpstreamName, RawObject)> {
    parts.into_iter().filter_map(|(upstream, reply)| match reply.0 {
        Reply::Result(result) => Some((upstream, result)),
        Reply::Error(_) => None,
    })
}

fn with_listed_name(item: &Bytes, endpoint: &MergedEndpoint, upstream: &UpstreamName) -> Option<Bytes> {
    let mut item = RawObject::parse(item).ok()?;
    item.set("name", Value::from(endpoint.listed_name(upstream.as_str(), &item.text("name")?)));
    Some(item.to_bytes())
}
