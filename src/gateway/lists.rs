//! Lists, whole in one page and cut down to what the caller may use.

use bytes::Bytes;
use serde_json::Value;

use super::checks;
use super::context::Context;
use super::refusal::{Outcome, Stop};
use crate::catalog::{Freshness, Tool};
use crate::json::{Object, RawObject};
use crate::mcp::{Method, Reply};
use crate::policy::{Subject, Visibility};
use crate::schema::ToolSignature;

impl Context<'_> {
    pub(super) async fn list_tools(&self, params: &Object) -> Outcome {
        first_page(params)?;
        let catalog = self.endpoint.catalogs.get(&self.peer, Freshness::Current).await;
        let catalog = catalog.map_err(|failure| self.failed(&failure))?;
        Ok(page("tools", &Vec::from_iter(catalog.iter().filter_map(|tool| self.show(tool)))))
    }

    /// The items under `key`, each of which is named by its member `name_key`.
    pub(super) async fn list(&self, params: &Object, key: &str, name_key: &str) -> Outcome {
        first_page(params)?;
        let items = self.endpoint.upstream.list(&self.peer, self.method, key).await;
        let mut items = items.map_err(|failure| self.failed(&failure))?;
        items.retain(|item| {
            RawObject::text_in(item, name_key).is_some_and(|name| match self.method {
                Method::ListPrompts => self.is_listed(Subject::Prompt(&name), &name),
                _ => self.is_listed(Subject::Resource(&name), &name),
            })
        });
        Ok(page(key, &items))
    }

    pub(super) fn is_listed(&self, subject: Subject, name: &str) -> bool {
        matches!(self.endpoint.policy.rules_for(subject).listing(self.facts(name)), Visibility::Listed)
    }

    fn show(&self, tool: &Tool) -> Option<Bytes> {
        let policy = self.endpoint.policy.tool(&tool.name);
        if let Visibility::Hidden(_) = policy.rules.listing(self.facts(&tool.name)) {
            return None;
        }
        let signature =
            ToolSignature { server: Some(checks::available(tool, self.endpoint.lock.as_ref()).ok()?), policy: &policy };
        Some(
            Value::Object(crate::schema::shown(&tool.definition, signature, self.caller(), self.revision))
                .to_string()
                .into(),
        )
    }
}

fn first_page(params: &Object) -> Result<(), Stop> {
    match params.get("cursor").filter(|cursor| !cursor.is_null() && *cursor != "") {
        Some(_) => Err(Stop::invalid_params("The list has one page, so no cursor is valid.")),
        None => Ok(()),
    }
}

fn page(key: &str, items: &[Bytes]) -> Reply {
    let mut page = RawObject::default();
    page.set_items(key, items);
    Reply::Result(page)
}
