//! Which callers and which tools, prompts and resources a rule or a limit applies to.

mod audience;
mod target;
pub(super) mod uri;

pub(super) use self::audience::{Audience, Membership};
pub(crate) use self::target::{NamePatterns, TargetKind};
pub(super) use self::target::{PreparedTarget, Target, Targets, UriMatch};
