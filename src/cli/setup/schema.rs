//! `toolgate schema`.

use crate::cli::output;
use crate::error::Error;
use crate::yaml::schema_of;
use crate::{config, console, offline, policy};

/// Print the JSON Schema of a kind of file, for an editor
#[derive(clap::Args)]
#[command(after_help = "Example:\n  toolgate schema policy > policy.schema.json")]
pub(crate) struct SchemaCommand {
    of: FileKind,
}

#[derive(Clone, clap::ValueEnum)]
enum FileKind {
    Config,
    Policy,
    Test,
    /// The OpenAPI document of the console's API
    Api,
}

impl SchemaCommand {
    pub(crate) fn run(self) -> Result<(), Error> {
        let schema = match self.of {
            FileKind::Config => schema_of::<config::ConfigFile>(),
            FileKind::Policy => schema_of::<policy::spec::File>(),
            FileKind::Test => schema_of::<offline::TestFile>(),
            FileKind::Api => console::openapi_document(),
        };
        Ok(output::json(&schema)?)
    }
}
