//! The proofs that sending demands. An upstream sends only a [`Cleared`], and a `Cleared` can be built only from
//! values that the checks return.

mod approved;
mod cleared;
mod confirmed;

pub(crate) use self::approved::Approved;
pub(crate) use self::cleared::{CallProofs, Cleared, ClearedRequest, Extras};
pub(crate) use self::confirmed::{Confirmed, PersonsAnswer, Unconfirmed};
