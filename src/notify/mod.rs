//! Tells people of a new approval request, through a webhook or Slack.

mod message;
mod receiver;
mod signature;

pub(crate) use self::message::Notification;
pub(crate) use self::receiver::Receiver;
