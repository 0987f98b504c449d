//! Whether a call has the confirmation that the policy asks for.

use crate::policy::spec::Confirmation;
use crate::policy::{Permitted, Rule};
use crate::schema::ValidArguments;

/// Proof that a call needs no confirmation, or has it. Only [`Self::check`] makes one.
#[must_use]
pub(crate) struct Confirmed {
    by_person: bool,
}

/// What the person at the client has said about a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PersonsAnswer {
    NotAsked,
    Accepted,
    Declined,
}

/// What a call lacks, with the rule that asks for it.
pub(crate) enum Unconfirmed<'a> {
    FlagMissing(&'a Rule),
    NotAsked(&'a Rule),
    Declined(&'a Rule),
}

impl Confirmed {
    pub(crate) fn check<'a>(
        permitted: &'a Permitted,
        arguments: &ValidArguments,
        answer: PersonsAnswer,
    ) -> Result<Self, Unconfirmed<'a>> {
        match (permitted.confirmation(), answer) {
            (None, _) => Ok(Self { by_person: false }),
            (Some((_, Confirmation::Flag)), _) if arguments.has_flag() => Ok(Self { by_person: false }),
            (Some((rule, Confirmation::Flag)), _) => Err(Unconfirmed::FlagMissing(rule)),
            (Some((_, Confirmation::User)), PersonsAnswer::Accepted) => Ok(Self { by_person: true }),
            (Some((rule, Confirmation::User)), PersonsAnswer::NotAsked) => Err(Unconfirmed::NotAsked(rule)),
            (Some((rule, Confirmation::User)), PersonsAnswer::Declined) => Err(Unconfirmed::Declined(rule)),
        }
    }

    /// Whether a person said yes to the gateway's question.
    pub(crate) fn by_person(&self) -> bool {
        self.by_person
    }
}
