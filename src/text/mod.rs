//! Text from files and from peers: reading it, matching it and showing it safely.

mod display;
mod file;
mod lines;
mod pattern;
mod suggest;
mod unicode;

pub(crate) use self::display::{
    INVISIBLE_CHARACTER, causes, count, duration_in_words, escape_invisible, period, quoted, truncate,
};
pub(crate) use self::file::{read_file, read_pem};
pub(crate) use self::lines::{LineReader, MAX_LINE_BYTES, RawLine};
pub(crate) use self::pattern::Pattern;
pub(crate) use self::suggest::{closest, near_miss};
pub(crate) use self::unicode::{compose, fold_case};
