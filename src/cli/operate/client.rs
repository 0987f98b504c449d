//! Runs an operator's command: through the gateway if one holds the embedded store, and otherwise directly.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::admin::{self, AdminCommand, AdminRequest, AdminService, HandOver, LineDelivery, Rows};
use crate::cli::output;
use crate::config::{Config, Environment};
use crate::credentials::Secrets;
use crate::error::Error;
use crate::redact::Redactor;
use crate::store::{self, StoreClient};
use crate::telemetry::{AuditLog, SigningKey};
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

/// Runs a command whose result is one value.
pub(crate) async fn execute(config: &Config, command: AdminCommand) -> Result<Value, Error> {
    run(config, command).await.map(|(value, _)| value)
}

/// Runs a command whose result is rows, and sorts them.
pub(crate) async fn list(config: &Config, command: AdminCommand) -> Result<Rows, Error> {
    let (_, mut rows) = run(config, command).await?;
    rows.sort();
    Ok(rows)
}

async fn run(config: &Config, command: AdminCommand) -> Result<(Value, Rows), Error> {
    let mut rows = Rows::of(&command);
    let request = AdminRequest { by: operator_name(), command, takes_rows: true };
    let value = match admin::send_to_gateway(config, &request, &mut rows).await {
        Some(response) => response?,
        None => execute_directly(config, request, &mut rows).await?,
    };
    Ok((value, rows))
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

async fn execute_directly(config: &Config, request: AdminRequest, rows: &mut Rows) -> Result<Value, Error> {
    if config.store.redis.is_none() && !config.store_file().exists() {
        return Err(format!(
            "there is no store at {}; the gateway creates it when it first starts",
            config.store_file().display()
        )
        .into());
    }
    let mut problems = Problems::default();
    let secrets = Secrets::load(config, |name| config.store.secrets().any(|used| used == name), &mut problems);
    let secrets = Arc::new(problems.or_fail(Some(secrets))?);
    // A command that only reads writes no audit line, so it needs no access to the audit file.
    let audit = if request.command.changes_store() { open_audit_file(config)? } else { None };
    let store = StoreClient::new(store::open(config, &secrets)?);
    if let Some(audit) = audit {
        let response = AdminService { store: &store, log: &audit }.execute(request, rows).await;
        store.backend.close().await;
        audit.close(AUDIT_FLUSH_TIMEOUT).await?;
        return Ok(response?);
    }
    let hand_over = HandOver::new(store.clone());
    let response = AdminService { store: &store, log: &hand_over }.execute(request, rows).await;
    report(hand_over.finish().await);
    store.backend.close().await;
    Ok(response?)
}

/// `None` if a gateway must write the command's lines: its log is not a file, or this user cannot sign them.
fn open_audit_file(config: &Config) -> Result<Option<AuditLog>, String> {
    let Some(file) = &config.audit.file else { return Ok(None) };
    match SigningKey::of(config) {
        Ok(key) => AuditLog::open(Some(config.path(file)), key).map(Some),
        Err(cause) => {
            output::note(&format!("the audit line is left to a gateway, because this command {cause}"));
            Ok(None)
        }
    }
}

fn report(delivery: LineDelivery) {
    output::note(match delivery {
        LineDelivery::NoLines => return,
        LineDelivery::Written => "a gateway has written this to its audit log",
        LineDelivery::Waiting => {
            "no gateway has confirmed that this is in its audit log; the line waits in the store until one does"
        }
        LineDelivery::WithoutOutcome => {
            "the outcome could not be added to the audit line, so a gateway may log this as STORE_UNAVAILABLE"
        }
    });
}
