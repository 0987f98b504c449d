//! Sends a cleared request to its upstream, and waits for the response.

mod delivery;
mod events;
mod forward;
mod wait;

pub(super) use self::delivery::{Delivery, NotRun};
pub(super) use self::events::pass_event;
pub(super) use self::forward::{SendOptions, forward_read, send};
