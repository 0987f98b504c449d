//! `toolgate schema`.

use super::output;
use crate::error::Error;
use crate::yaml::schema_of;
use crate::{config, offline, policy};

/// Print the JSON Schema of a kind of file, for an editor
#[derive(clap::Args)]
#[command(after_help = "Example:\n  toolgate schema policy > policy.schema.json")]
pub(crate) struct Schema {
    of: Kind,
}

#[derive(Clone, clap::ValueEnum)]
enum Kind {
    Config,
    Policy,
    Test,
}

impl Schema {
    pub(crate) fn run(self) -> Result<(), Error> {
        Ok(output::json(&match self.of {
            Kind::Config => schema_of::<config::ConfigFile>(),
            Kind::Policy => schema_of::<policy::spec::File>(),
            Kind::Test => schema_of::<offline::TestFile>(),
        })?)
    }
}
