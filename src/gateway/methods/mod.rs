//! The requests that are not calls. None of them has an effect at the server, or takes more than one round.

mod changes;
mod completion;
mod lists;
mod server_info;
mod session;
mod subscription;

pub(crate) use self::changes::{LIST_CHANGES, follow_session};
pub(super) use self::completion::complete;
pub(super) use self::lists::{list, list_tools};
pub(crate) use self::server_info::check_upstream;
pub(super) use self::server_info::{empty_result, server_info};
pub(crate) use self::session::{close_session, forward_roots_change, has_access, restore_session};
pub(super) use self::session::{set_log_level, subscribe, unsubscribe};
pub(crate) use self::subscription::Subscription;
