//! An upstream's tools: their definitions, a cache of them, and their pins.

mod cache;
mod freshness;
mod last_listings;
mod mismatches;
pub(crate) mod pins;
mod server_description;
mod tool;
mod tool_list;

pub(crate) use self::cache::CatalogCache;
pub(crate) use self::freshness::Freshness;
pub(crate) use self::last_listings::LastListings;
pub(crate) use self::mismatches::PinMismatches;
pub(crate) use self::server_description::ServerDescription;
pub(crate) use self::tool::{Coverage, Tool, with_sorted_schemas};
pub(crate) use self::tool_list::Catalog;
