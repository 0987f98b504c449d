//! Which callers and which tools, prompts and resources a rule or a limit applies to.

mod audience;
mod target;
mod tool_name;
pub(super) mod uri;

pub(crate) use self::audience::Audience;
pub(super) use self::audience::Membership;
pub(super) use self::target::{PreparedTarget, UriMatch};
pub(crate) use self::target::{Target, TargetKind, Targets};
pub(crate) use self::tool_name::ToolName;
pub(super) use self::tool_name::operations_named;
