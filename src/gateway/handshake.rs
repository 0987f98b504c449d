//! What the gateway says about itself and its upstream, and a session's settings.

use serde_json::json;

use super::context::{Context, text};
use super::forward::Outgoing;
use super::refusal::{Outcome, Stop};
use crate::json;
use crate::json::RawObject;
use crate::mcp::{
    Reply, Revision, capabilities, headers, {self},
};

impl Context<'_> {
    pub(super) async fn initialize(&self) -> Outcome {
        let hello = self.hello(&["protocolVersion", "serverInfo", "instructions"]).await?;
        let chosen = hello.get("protocolVersion").and_then(|name| Revision::parse_handshake(name.as_str()?));
        if let Some(offered) = &self.session {
            let id = self.start_session(self.caller(), offered, chosen.unwrap_or(self.revision));
            self.responder.set_header(headers::SESSION_ID, &id);
        }
        Ok(Reply::Result(hello))
    }

    pub(super) async fn discover(&self) -> Outcome {
        let mut hello = self.hello(&["instructions", "_meta"]).await?;
        hello.set("supportedVersions", json!([self.revision.as_str()]));
        Ok(Reply::Result(hello))
    }

    pub(super) async fn set_log_level(&self, params: &crate::json::Object) -> Outcome {
        let level = text(params, "level")?;
        mcp::severity(level).ok_or_else(|| Stop::invalid_params("`level` is not a log level."))?;
        let asked = json::into_object(json!({ "level": self.endpoint.upstream.level_to_ask(level) }));
        let reply = self.forward(Outgoing::new(self.method, asked)).await?;
        if let (Reply::Result(_), Some(session)) = (&reply, &self.peer.session) {
            session.set_log_level(level);
        }
        Ok(reply)
    }

    /// The named members of the server's greeting, and those of its capabilities that are carried.
    async fn hello(&self, members: &[&str]) -> Result<RawObject, Stop> {
        let theirs = self.endpoint.upstream.server_info(&self.peer).await.map_err(|failure| self.failed(&failure))?;
        let mut carried = capabilities::of_server(theirs.get("capabilities").as_ref());
        // A reload of the policy changes these lists, whatever the server does.
        for (_, options) in carried.iter_mut().filter(|(name, _)| ["tools", "prompts", "resources"].contains(&&***name))
        {
            options["listChanged"] = true.into();
        }
        let mut ours = RawObject::default();
        ours.set("capabilities", carried);
        for (key, value) in members.iter().filter_map(|key| Some((key, theirs.get(key).filter(|it| !it.is_null())?))) {
            ours.set(key, value);
        }
        Ok(ours)
    }
}
