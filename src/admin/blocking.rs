//! The operator's commands on the block list.

use std::time::Instant;

use serde_json::{Value, json};

use super::BlockRequest;
use super::change::{Change, ChangeError};
use super::service::AdminService;
use crate::blocks::{self, Block, BlockList, Operator, Target};
use crate::clock::{now_ms, rfc3339};

impl AdminService<'_> {
    pub(super) async fn blocks(&self) -> Result<Value, String> {
        Ok(blocks::read(self.store).await?.in_force().map(block_json).collect())
    }

    /// The result has a `warning`, which is null unless another caller may have been meant.
    pub(crate) async fn block(
        &self,
        operator: &str,
        request: &BlockRequest,
        note: Option<&str>,
    ) -> Result<Value, ChangeError> {
        let warning = request.check_subject(self.store).await.map_err(ChangeError::Invalid)?;
        let by = Operator { issuer: self.log.issuer(), subject: operator };
        let edit = |list: &mut BlockList| list.block(&request.target, by, note, now_ms());
        let mut change = self.change_blocks(operator, "callers/block", &request.target, note, edit).await?;
        change["warning"] = warning.into();
        Ok(change)
    }

    pub(crate) async fn unblock(
        &self,
        operator: &str,
        target: &Target,
        note: Option<&str>,
    ) -> Result<Value, ChangeError> {
        self.change_blocks(operator, "callers/unblock", target, note, |list| list.unblock(target, now_ms())).await
    }

    async fn change_blocks(
        &self,
        operator: &str,
        method: &str,
        target: &Target,
        note: Option<&str>,
        edit: impl FnMut(&mut BlockList) -> Result<(), String>,
    ) -> Result<Value, ChangeError> {
        let started = Instant::now();
        let details = json!({ "caller": { "issuer": target.issuer_name(), "subject": target.subject }, "note": note });
        let planned = [Change::planned(operator, method, "", &target.subject, details.clone())];
        self.log.prepare(&planned).await.map_err(ChangeError::NotLogged)?;
        let changed = blocks::update(self.store, edit).await;
        if let Ok(Err(refusal)) = changed {
            self.log.record(&planned, &[]).await;
            return Err(ChangeError::Refused(refusal));
        }
        self.log.record(&planned, &[planned[0].attempted(started, changed.is_ok())]).await;
        changed.map(|_| details).map_err(|error| ChangeError::Store(error.cause))
    }
}

fn block_json(block: &Block) -> Value {
    json!({
        "subject": block.target.subject, "issuer": block.target.issuer_name(),
        "blocked_at": rfc3339(block.changed_at), "by": block.by, "by_issuer": block.by_issuer,
        "note": block.note,
    })
}
