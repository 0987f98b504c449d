//! The store in one redb file, for a single gateway.

mod access;
mod budgets;
mod documents;
mod entries;
mod file;
mod header;
mod locked_file;
mod overlay;
mod records;
mod results;
mod spare_room;
mod store;
mod writer;

pub(super) use self::store::EmbeddedStore;
