//! A person whom the console knows, and their role.

use crate::caller::Caller;
use crate::config::Callers;
use crate::console::error::{ConsoleError, Result};
use crate::console::site::Site;
use crate::policy::Audience;

/// Each role may do all that those before it may.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::console) enum Role {
    /// Everyone who can sign in.
    Member,
    Auditor,
    Operator,
}

pub(in crate::console) struct Person {
    /// Its `issuer` is the name that policies use, so an [`Audience`] can judge it.
    pub caller: Caller,
    pub role: Role,
}

impl Person {
    pub(super) fn new(site: &Site, caller: Caller) -> Self {
        let is_among = |people: &Option<Callers>| people.clone().is_some_and(|it| Audience::of(it).is_sure_of(&caller));
        let role = if is_among(&site.settings().operators) {
            Role::Operator
        } else if is_among(&site.settings().auditors) {
            Role::Auditor
        } else {
            Role::Member
        };
        Self { caller, role }
    }

    pub(in crate::console) fn require_not_blocked(&self, site: &Site) -> Result<()> {
        let blocks = &site.gateway.blocks;
        if !blocks.has_been_read() {
            return Err(ConsoleError::unavailable("The store cannot be reached, so it is not known who is blocked."));
        }
        if blocks.is_blocked(&self.caller.issuer, &self.caller.subject) {
            return Err(ConsoleError::forbidden("An operator has blocked you."));
        }
        Ok(())
    }

    pub(in crate::console) fn require(&self, role: Role) -> Result<()> {
        if self.role >= role {
            return Ok(());
        }
        Err(ConsoleError::forbidden(format!("This is only for {}.", role.holders())))
    }
}

impl Role {
    pub(in crate::console) fn holders(self) -> &'static str {
        match self {
            Self::Member => "everyone who can sign in",
            Self::Auditor => "auditors and operators",
            Self::Operator => "operators",
        }
    }
}
