//! Resources, prompts and their completions, under the same rules as tools.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::context::{Context, text};
use super::forward::Outgoing;
use super::refusal::{Outcome, Stop};
use super::{checks, explain};
use crate::json;
use crate::json::{Object, RawObject, lookalike};
use crate::mcp::Reply;
use crate::policy::{ArgumentUse, Facts, Subject, Visibility};

/// Of one that is subscribed to or completed.
pub(super) const MAX_URI: usize = 4096;

impl Context<'_> {
    pub(super) async fn read_resource(&self, params: Object) -> Outcome {
        let uri = text(&params, "uri")?.to_owned();
        self.permit(Subject::Resource(&uri), self.facts(&uri))?;
        let mut reply = self.forward_with_input(params, &uri).await?;
        if let Reply::Result(result) = &mut reply
            && result.raw("contents").is_some()
        {
            let mut contents = result.items("contents").unwrap_or_default();
            contents.retain(|content| {
                RawObject::text_in(content, "uri").is_some_and(|found| found == uri || self.may_read(&found))
            });
            result.set_items("contents", &contents);
        }
        Ok(reply)
    }

    pub(super) async fn subscribe(&self, params: Object) -> Outcome {
        let uri = text(&params, "uri")?.to_owned();
        self.permit(Subject::Resource(&uri), self.facts(&uri))?;
        let session =
            self.peer.session.as_ref().filter(|session| session.has_room_to_subscribe() && uri.len() <= MAX_URI);
        let session =
            session.ok_or_else(|| Stop::invalid_params("A session takes 1,000 subscriptions, of 128 KiB in all."))?;
        let reply = self.forward(Outgoing::new(self.method, params)).await?;
        if !reply.is_error() {
            session.subscribe(&uri);
        }
        Ok(reply)
    }

    pub(super) async fn unsubscribe(&self, params: Object) -> Outcome {
        let uri = text(&params, "uri")?;
        self.peer.session.iter().for_each(|session| session.unsubscribe(uri));
        // Another session on the same process may still want the updates.
        if self.endpoint.upstream.pools_sessions() || !self.may_read(uri) {
            return Ok(Reply::empty());
        }
        self.forward(Outgoing::new(self.method, params)).await
    }

    pub(super) async fn get_prompt(&self, params: Object) -> Outcome {
        let name = text(&params, "name")?.to_owned();
        let arguments = match params.get("arguments") {
            None | Some(Value::Null) => &Object::new(),
            Some(Value::Object(arguments)) => arguments,
            Some(_) => return Err(Stop::invalid_params("`arguments` must be an object.")),
        };
        self.note_arguments(arguments);
        // A prompt has no schema, so its arguments are held to the spelling that the conditions use.
        let rules = self.endpoint.policy.rules_for(Subject::Prompt(&name));
        let read: Vec<_> =
            rules.iter().flat_map(|rule| &rule.when).flat_map(|when| &when.uses).map(ArgumentUse::argument).collect();
        if let Some(meant) = arguments.keys().find_map(|key| lookalike::find(key, read.iter().copied())) {
            return Err(Stop::invalid_params(format!("An argument could be mistaken for `{meant}`.")));
        }
        self.permit(Subject::Prompt(&name), self.facts(&name).with(arguments))?;
        self.forward_with_input(params, &name).await
    }

    pub(super) async fn complete(&self, params: Object) -> Outcome {
        let reference = params.get("ref").and_then(Value::as_object).cloned().unwrap_or_default();
        let template = match text(&reference, "type")? {
            "ref/prompt" => {
                let name = text(&reference, "name")?;
                match self.endpoint.policy.rules_for(Subject::Prompt(name)).listing(self.facts(name)) {
                    Visibility::Listed => return self.forward(Outgoing::new(self.method, params)).await,
                    Visibility::StepUp(denial) | Visibility::Hidden(denial) => {
                        return Err(explain::denial(denial).into());
                    }
                }
            }
            "ref/resource" => text(&reference, "uri")?,
            _ => return Err(Stop::invalid_params("`ref` is neither of a prompt nor of a resource.")),
        };
        self.permit(Subject::Resource(template), self.facts(template))?;
        let asked = Value::Object(params.clone());
        let mut reply = self.forward(Outgoing::new(self.method, params)).await?;
        if let Reply::Result(result) = &mut reply
            && let Some(mut completion) = result.get("completion").map(json::into_object)
        {
            let mut values = completion.get("values").and_then(Value::as_array).cloned().unwrap_or_default();
            let offered = values.len();
            values.retain(|value| {
                value.as_str().and_then(|value| expand(template, &asked, value)).is_some_and(|uri| self.may_read(&uri))
            });
            if values.len() < offered {
                completion.shift_remove("total");
            }
            completion.insert("values".to_owned(), values.into());
            result.set("completion", completion);
        }
        Ok(reply)
    }

    pub(super) fn may_read(&self, uri: &str) -> bool {
        self.endpoint.policy.may_read(self.caller(), uri)
    }

    fn permit(&self, subject: Subject, facts: Facts) -> Result<(), Stop> {
        let (rules, mut trail) = (self.endpoint.policy.rules_for(subject), self.trail.lock());
        trail.rule = Some(checks::permit(&rules, facts, &mut trail.monitored)?.rule().id.clone());
        Ok(())
    }
}

/// The URI that `value` would complete the template to. Variables without a value stay as they are.
/// `None` if it is too long: the caller chooses both the template and most values.
fn expand(template: &str, asked: &Value, value: &str) -> Option<String> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([+/]?)(\w+)\*?\}").expect("a valid regex"));
    let mut room = MAX_URI.checked_sub(template.len());
    let expanded = VARIABLE.replace_all(room.map(|_| template)?, |found: &Captures| {
        let known = asked["context"]["arguments"][&found[2]].as_str();
        let value = if asked["argument"]["name"] == found[2] { Some(value) } else { known };
        room = room.and_then(|room| room.checked_sub(value.map_or(0, str::len)));
        room.and(value).map_or(found[0].to_owned(), |value| format!("{}{value}", found[1].trim_start_matches('+')))
    });
    room.map(|_| expanded.into_owned())
}
