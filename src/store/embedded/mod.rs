//! The store in one redb file, for a single gateway.

mod budgets;
mod documents;
mod entries;
mod file;
mod locked_file;
mod records;
mod store;
mod writer;

pub(super) use self::store::EmbeddedStore;
