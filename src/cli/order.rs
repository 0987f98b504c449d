//! Gets an operator's command to the store, wherever that is.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::admin::{
    AdminCommand, AdminRequest, AdminService, {self},
};
use crate::config::{Config, Environment};
use crate::credentials::Secrets;
use crate::error::Error;
use crate::store;
use crate::telemetry::{AuditLog, StandardStream};
use crate::yaml::Problems;

pub(crate) fn config(path: &Path) -> Result<Config, Error> {
    let mut problems = Problems::default();
    let config = Config::load(path, Environment::Optional, &mut problems);
    config.iter().for_each(|config| config.require_filled(&["/store", "/audit"], &mut problems));
    Ok(problems.or_fail(config)?)
}

pub(crate) async fn give(config: &Config, command: AdminCommand) -> Result<Value, Error> {
    let changes = matches!(command, AdminCommand::Resolve { .. } | AdminCommand::Reset(_));
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    let order =
        AdminRequest { by: user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw())), command };
    if let Some(answer) = admin::ask_gateway(config, &order).await {
        return Ok(answer?);
    } else if config.store.redis.is_none() && !store::file(config).exists() {
        return Err(format!("there is no store at {}; the gateway makes it", store::file(config).display()).into());
    }
    let mut problems = Problems::default();
    let secrets = Secrets::load(config, |name| config.store.secrets().any(|used| used == name), &mut problems);
    let secrets = Arc::new(problems.or_fail(Some(secrets))?);
    let audit = AuditLog::open(
        config.audit.file.as_ref().filter(|_| changes).map(|file| config.path(file)),
        StandardStream::Error,
    )?;
    let store = store::open(config, &secrets)?;
    let answer = AdminService { store: &*store, audit: &audit }.execute(order).await;
    store.close().await;
    audit.flush(Duration::from_secs(5)).await?;
    Ok(answer?)
}
