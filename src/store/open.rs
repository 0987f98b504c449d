//! Opens the store that the config names.

use std::sync::Arc;

use super::Store;
use super::embedded::EmbeddedStore;
use super::redis::{Connector, RedisStore};
use crate::config::Config;
use crate::credentials::Secrets;

/// An unreachable Redis is not an error here: the store keeps reconnecting in the background.
pub(crate) fn open(config: &Config, secrets: &Arc<Secrets>) -> Result<Arc<dyn Store>, String> {
    Ok(match &config.store.redis {
        Some(settings) => Arc::new(RedisStore::open(Connector::new(config, settings, secrets.clone())?)),
        None => Arc::new(EmbeddedStore::open(&config.store_file())?),
    })
}
