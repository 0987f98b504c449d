//! The `tools` section of a policy: each tool's operations, effect, schema, idempotency, injected arguments and timeout.

mod entry;
mod fragment;
mod operations;
mod settings;
mod verify;

pub(crate) use self::entry::ToolEntry;
pub(crate) use self::fragment::SchemaFragment;
pub(crate) use self::operations::Operations;
pub(super) use self::settings::ToolSettings;
pub(crate) use self::settings::{KeySettings, KeySource};
pub(crate) use self::verify::{KEEP_UNKNOWN, Verify, WriteFinding};
