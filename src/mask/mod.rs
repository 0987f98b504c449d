//! Removes and masks values in a server's message, in every place where it has a copy of them.
//!
//! A message is JSON, whose strings are text, which may hold JSON again. [`message`] walks all of that, and [`place`] tells
//! it which parts are the protocol's and which are the server's data. [`search`] finds what to mask in plain text.
//! Whatever is not masked keeps its bytes.
//!
//! Every step takes time in proportion to the size of the message, or gives up with an [`Unfilterable`].

mod blob;
mod documents;
mod escapes;
mod field;
mod known_values;
mod mention;
mod message;
mod obstacle;
mod pattern;
mod place;
mod rules;
mod search;
mod selection;
mod size;
mod splice;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use self::field::{Action, Field};
pub(crate) use self::message::mask_message;
pub(crate) use self::obstacle::{Obstacle, Unfilterable};
pub(crate) use self::pattern::MaskPattern;
pub(crate) use self::rules::{MASKED, MaskRules};
pub(crate) use self::size::cut_to_size;
