//! The labels on each caller's earlier calls, which rules read as `seen`.
//!
//! A caller's list is one document in the store, so it holds on every upstream and replica, and across restarts. Where
//! `labels.by` divides a caller's calls, each value has a list of its own, and an index leads an operator to them all.

mod index;
mod list;
mod operator;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::index::MAX_LISTS_PER_CALLER;
pub(crate) use self::list::{LabelList, LabelledCall, ListId, SeenLabel};
pub(crate) use self::operator::{LabelOwner, clear, lists_of};
pub(crate) use self::writer::{CallLabels, LabelError, LabelWriter, Labelled, Labelling};
