//! What the core needs of a client while it serves a request. Each front implements this.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::audit::AuditRecord;
use super::operation::Operation;
use super::step::InputRequest;
use crate::buffers::Room;
use crate::gateway::filter::Filtered;
use crate::gateway::refusal::{Refusal, RequestError};
use crate::names::UpstreamName;
use crate::upstream::{ClientProfile, ServerEvent, UpstreamSessions};

pub(crate) trait Client: Sync {
    /// What the upstream is told about the client. The core passes it on without looking inside.
    fn profile(&self) -> &Arc<ClientProfile>;

    /// The upstreams' sides of the client's session, if the client has one.
    fn sessions(&self) -> Option<&UpstreamSessions>;

    /// Counts the request against the bounds of the member that a merged endpoint has chosen for it.
    fn count_against(&self, member: &UpstreamName) -> Result<(), Box<Refusal>>;

    /// Fires when the client cancels the request.
    fn cancellation(&self) -> &CancellationToken;

    /// The token under which the client wants to hear of progress, as JSON.
    fn progress_token(&self) -> Option<&Bytes>;

    /// Hands on a notification or a question from the server. It must not block.
    fn deliver(&self, event: Filtered<ServerEvent>);

    /// The last moment at which the client owed the server an answer, which may be now. The timeout does not run
    /// while the server waits for the client.
    fn last_owed_answer(&self) -> Option<Instant>;

    /// Takes the memory that a large answer holds, and releases it once the client has read the answer.
    fn keep_until_sent(&self, room: Arc<Room>);

    /// Answers the client with `error` at once, while its write goes on. The step in which the write ends is then
    /// only recorded.
    fn detach(&self, error: RequestError, record: &AuditRecord);

    /// Answers the client with questions, while its call goes on waiting at the server. The step in which the call ends is
    /// then only recorded. A client with a session is asked on the call's stream instead, and so is never given this.
    fn detach_with_questions(&self, _: &Operation, _: InputRequest, record: &AuditRecord) {
        self.detach(RequestError::Cancelled, record);
    }
}
