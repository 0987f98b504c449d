//! The round that brings the answers for a held call. It has been decided like any round, but sends no call: the one that
//! is waiting has its confirmation, approval, claim and budget already.

use tokio::time::Instant;

use super::answer;
use super::stages::DecidedCall;
use crate::gateway::held::{self, Resumed};
use crate::gateway::refusal::{RequestError, messages};
use crate::gateway::request::{Asker, AuditRecord, Resumption, Step};
use crate::idempotency::ClaimResult;

pub(super) async fn resume(call: &DecidedCall<'_>, id: &str, record: &mut AuditRecord) -> Result<Step, RequestError> {
    let started = Instant::now();
    if !call.still_holds(started) {
        return Ok(Step::Outdated);
    }
    let answers = call.operation.resumption.as_ref().map(Resumption::answers_for_server).unwrap_or_default();
    let resumed =
        held::resume(call.context, &call.operation.caller, id, &answers, call.consents(), call.timeout()).await;
    *record.time_at_upstream.get_or_insert_default() += started.elapsed();

    let is_keyed = call.decision.idempotency.record_id().is_some();
    let delivery = match resumed? {
        Resumed::Asks(result) => return answer::with_held_questions(call, id, result, Asker::Server, record),
        Resumed::Overdue(_) if is_keyed => return Err(messages::still_running().into()),
        Resumed::Gone(delivery) => match call.look_for_replay(true, record).await? {
            ClaimResult::Answered(stored) => return answer::from_record(call, stored, record).await,
            ClaimResult::Proceed(_) => delivery,
        },
        Resumed::Ended(delivery) | Resumed::Overdue(delivery) => delivery,
    };
    answer::from_final_delivery(call, delivery, record).await
}
