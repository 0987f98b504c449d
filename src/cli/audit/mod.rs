//! Commands for reading an audit log. They need no config.

mod rows;
mod search;
mod verify;

use self::search::SearchCommand;
use self::verify::VerifyCommand;
use crate::error::Error;

#[derive(clap::Subcommand)]
pub(super) enum AuditCommand {
    Verify(VerifyCommand),
    Search(SearchCommand),
}

impl AuditCommand {
    pub(super) fn run(self) -> Result<(), Error> {
        match self {
            Self::Verify(verify) => verify.run(),
            Self::Search(search) => search.run(),
        }
    }
}
