//! What a client is told about a merged endpoint when it connects.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;

use super::lists::MEMBER_TIMEOUT;
use crate::caller::Caller;
use crate::catalog::pins::LockFile;
use crate::gateway::filter::{Filtered, merged};
use crate::gateway::methods::{own_info, reviewed_info, show_info};
use crate::gateway::request::{EndpointContext, RequestContext};
use crate::json::RawObject;
use crate::mcp::Reply;
use crate::policy::UpstreamAccess;

pub(super) async fn server_info(context: EndpointContext<'_>, caller: &Arc<Caller>) -> Filtered<Reply> {
    let members = context.members_for(caller);
    let parts = members.iter().map(async |(member, access)| {
        (&member.backend().name, show_info(*member, caller, describe(*member, access, caller).await))
    });
    merged::server_info(own_info(), join_all(parts).await)
}

/// A member is asked only if its lock file does not say enough.
async fn describe(member: RequestContext<'_>, access: &UpstreamAccess, caller: &Arc<Caller>) -> RawObject {
    let backend = member.backend();
    let lock = backend.lock.as_ref();
    if lock.and_then(LockFile::capabilities).is_none() && !backend.starts_on_demand() {
        let peer = member.peer(access, caller);
        if let Ok(Ok(info)) = tokio::time::timeout(MEMBER_TIMEOUT, reviewed_info(backend, &peer)).await {
            return info;
        }
    }
    // A client is told the capabilities only once, so it must count on anything from a member that is not known.
    let anything =
        || json!({ "tools": {}, "prompts": {}, "resources": { "subscribe": true }, "completions": {}, "logging": {} });
    let mut info = RawObject::default();
    info.set("capabilities", lock.and_then(LockFile::capabilities).map_or_else(anything, |pinned| json!(pinned)));
    if let Some(instructions) = lock.and_then(|lock| lock.server()?.instructions()) {
        info.set("instructions", instructions.clone());
    }
    info
}
