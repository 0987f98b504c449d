//! The operator's commands on a caller's labels.

use std::time::Instant;

use serde_json::{Value, json};

use super::change::{Change, ChangeError};
use super::label_target::LabelTarget;
use super::service::AdminService;
use crate::clock::{now_ms, rfc3339};

impl AdminService<'_> {
    pub(super) async fn labels(&self, target: &LabelTarget) -> Result<Value, String> {
        let mut rows = Vec::new();
        for (issuer, list) in target.lists(self.store).await.map_err(|error| error.cause)? {
            rows.extend(list.in_force(now_ms()).map(|seen| {
                json!({
                    "issuer": issuer, "by": list.partition, "label": seen.label, "upstream": seen.set_by.upstream,
                    "name": seen.set_by.name, "request_id": seen.set_by.request_id, "set_at": rfc3339(seen.set_at),
                    "expires_at": rfc3339(seen.expires_at),
                })
            }));
        }
        Ok(rows.into())
    }

    /// The result has the labels that were `cleared`.
    pub(crate) async fn clear_labels(
        &self,
        operator: &str,
        target: &LabelTarget,
        note: Option<&str>,
    ) -> Result<Value, ChangeError> {
        let started = Instant::now();
        let mut details = json!({ "caller": { "issuer": target.issuer, "subject": target.subject }, "note": note });
        let planned = [Change::planned(operator, "callers/clear", "", &target.subject, details.clone())];
        self.log.prepare(&planned).await.map_err(ChangeError::NotLogged)?;
        let cleared = target.clear(self.store).await;
        self.log.record(&planned, &[planned[0].attempted(started, cleared.is_ok())]).await;
        details["cleared"] = json!(cleared.map_err(|error| ChangeError::Store(error.cause))?);
        Ok(details)
    }
}
