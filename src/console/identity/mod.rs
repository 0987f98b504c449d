//! Who a person is and what they may do: console keys, OpenID Connect, and the sessions that follow from either.

mod audit;
mod credential;
mod discovery;
mod openid;
mod person;
mod session;

pub(super) use self::audit::{Event, can_record, record};
pub(super) use self::credential::Credential;
pub(super) use self::discovery::Discovery;
pub(super) use self::openid::{Callback, begin_sign_in, finish_sign_in};
pub(super) use self::person::{Person, Role};
pub(super) use self::session::Session;
