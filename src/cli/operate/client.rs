//! Runs an operator's command: through the gateway if one holds the embedded store, and otherwise directly.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::admin::{self, AdminCommand, AdminRequest, AdminService};
use crate::config::{Config, Environment};
use crate::credentials::Secrets;
use crate::error::Error;
use crate::redact::Redactor;
use crate::store;
use crate::telemetry::{AuditLog, StandardStream};
use crate::yaml::Problems;

const AUDIT_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Loads the config. Only the environment variables that `store` and `audit` use must be set.
pub(crate) fn load_config(path: &Path) -> Result<Config, Error> {
    let mut problems = Problems::default();
    let config = Config::load(path, Environment::Optional, &mut problems);
    if let Some(config) = &config {
        config.require_filled(&["/store", "/audit"], &mut problems);
    }
    Ok(problems.or_fail(config)?)
}

pub(crate) async fn execute(config: &Config, command: AdminCommand) -> Result<Value, Error> {
    let request = AdminRequest { by: operator_name(), command };
    match admin::send_to_gateway(config, &request).await {
        Some(response) => Ok(response?),
        None => execute_directly(config, request).await,
    }
}

/// Knows the `env` and `file` secrets that this command can read. An operator need not have them all.
pub(crate) fn redactor(config: &Config) -> Redactor {
    let is_stored = |name: &str| config.secrets.get(name).is_some_and(|it| it.env.is_some() || it.file.is_some());
    Secrets::load(config, is_stored, &mut Problems::default()).redactor(None)
}

fn operator_name() -> String {
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

async fn execute_directly(config: &Config, request: AdminRequest) -> Result<Value, Error> {
    if config.store.redis.is_none() && !store::file(config).exists() {
        return Err(format!(
            "there is no store at {}; the gateway creates it when it first starts",
            store::file(config).display()
        )
        .into());
    }
    let mut problems = Problems::default();
    let secrets = Secrets::load(config, |name| config.store.secrets().any(|used| used == name), &mut problems);
    let secrets = Arc::new(problems.or_fail(Some(secrets))?);
    // A command that only reads writes no audit line, so it needs no access to the audit file.
    let audit_file = config.audit.file.as_ref().filter(|_| request.command.changes_store());
    let audit = AuditLog::open(audit_file.map(|file| config.path(file)), StandardStream::Error)?;
    let store = store::open(config, &secrets)?;
    let response = AdminService { store: &*store, audit: &audit }.execute(request).await;
    store.close().await;
    audit.flush(AUDIT_FLUSH_TIMEOUT).await?;
    Ok(response?)
}
