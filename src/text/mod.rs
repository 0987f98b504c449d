//! Text from files and from peers: reading it, matching it and showing it safely.

mod display;
mod file;
mod pattern;
mod suggest;
mod unicode;

pub(crate) use self::display::{causes, escape_invisible, quoted, truncate};
pub(crate) use self::file::read_file;
pub(crate) use self::pattern::Pattern;
pub(crate) use self::suggest::{closest, near_miss};
pub(crate) use self::unicode::{compose, fold_case};
