//! The `tools` section of a policy: each tool's effect, schema, idempotency, injected arguments and timeout.

mod entry;
mod fragment;
mod settings;

pub(crate) use self::entry::ToolEntry;
pub(crate) use self::fragment::SchemaFragment;
pub(super) use self::settings::ToolSettings;
pub(crate) use self::settings::{KeySettings, KeySource};
