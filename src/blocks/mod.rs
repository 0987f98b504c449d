//! The callers whom an operator has blocked.
//!
//! The list is one document in the store. Commands change it, and each gateway keeps a copy that it refreshes twice a
//! second, so a request never waits for the store to learn whether its caller is blocked.

mod known;
mod list;
mod stored;

pub(crate) use self::known::Blocks;
pub(crate) use self::list::{Block, BlockList, Issuer, Operator, Target};
pub(crate) use self::stored::{read, update};
