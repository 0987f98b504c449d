//! The requests that are not calls. None of them has an effect at the server, or takes more than one round.

mod changes;
mod completion;
mod lists;
mod server_info;
mod session;
mod subscription;

pub(crate) use self::changes::follow_session;
pub(super) use self::completion::complete;
pub(super) use self::lists::{ListKind, list, list_tools, refuse_cursor};
pub(crate) use self::server_info::{check_generation, check_upstream};
pub(super) use self::server_info::{own_info, reviewed_info, server_info, show_info};
pub(crate) use self::session::{close_session, forward_roots_change, has_access, restore_session};
pub(super) use self::session::{log_level, set_log_level, subscribe, unsubscribe};
pub(crate) use self::subscription::Subscription;
