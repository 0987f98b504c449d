//! An upstream's tools: their definitions, a cache of them, and their pins.

mod cache;
mod freshness;
pub(crate) mod pins;
mod tool;
mod tool_list;

pub(crate) use self::cache::CatalogCache;
pub(crate) use self::freshness::Freshness;
pub(crate) use self::tool::Tool;
pub(crate) use self::tool_list::Catalog;
