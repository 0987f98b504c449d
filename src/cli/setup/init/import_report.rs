//! What `toolgate init --from FILE` prints when it is done.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::output::{self, FAILURE, NOTE, PLAIN, SUCCESS, count};
use crate::error::Error;
use crate::text::quoted;

/// The fields about the endpoint are empty unless a server was imported.
#[derive(Default)]
pub(super) struct Report {
    pub servers: Vec<ServerReport>,
    pub notes: Vec<String>,
    pub files: Vec<PathBuf>,
    pub url: Option<String>,
    pub role: Option<String>,
    pub key: Option<String>,
    pub has_earlier_key: bool,
    pub client_config: Option<Value>,
    pub console_key: Option<String>,
    pub how_to_log_in: String,
}

pub(super) struct ServerReport {
    client_name: String,
    name: String,
    pub outcome: Outcome,
    pub secret_files: Vec<String>,
    pub secret_variables: Vec<String>,
    pub plain_variables: Vec<String>,
    pub plain_settings: Vec<String>,
    pub notes: Vec<String>,
}

pub(super) enum Outcome {
    Imported {
        tools: usize,
    },
    /// It has passed the checks, and is still to be read.
    NotRead,
    /// The endpoint serves it already.
    Present,
    Skipped(&'static str),
    Failed(String),
}

impl Report {
    pub(super) fn result(&self, file: &Path) -> Result<(), Error> {
        let outcomes = || self.servers.iter().map(|server| &server.outcome);
        if outcomes().any(|outcome| matches!(outcome, Outcome::Failed(_) | Outcome::NotRead)) {
            Err(Error::Failed)
        } else if outcomes().all(|outcome| matches!(outcome, Outcome::Skipped(_))) {
            Err(format!("{} has no servers to import: each is disabled, or is this gateway", file.display()).into())
        } else {
            Ok(())
        }
    }

    pub(super) fn print(&self, file: &Path, as_json: bool) -> io::Result<()> {
        let files: Vec<_> = self.files.iter().map(|path| path.to_string_lossy()).collect();
        if as_json {
            let servers: Vec<_> = self.servers.iter().map(ServerReport::to_json).collect();
            return output::json(&json!({
                "url": self.url, "key": self.key, "role": self.role, "client_config": self.client_config,
                "servers": servers, "files": files, "notes": self.notes, "console_key": self.console_key,
            }));
        }
        self.servers.iter().try_for_each(ServerReport::print)?;
        for note in &self.notes {
            output::line(NOTE, "note", &format!(": {note}"))?;
        }
        let Some(client_config) = &self.client_config else { return output::text("\nNothing was written.") };
        output::text("\nWrote:")?;
        for file in &files {
            output::line(PLAIN, "", &format!("  {file}"))?;
        }
        output::text(
            "\nNo write is granted. Check the lines marked REVIEW in the policies, then:\n  \
             toolgate check && toolgate test && toolgate run\n",
        )?;
        let served = self.servers.iter().filter(|it| matches!(it.outcome, Outcome::Imported { .. } | Outcome::Present));
        let served: Vec<_> = served.map(|server| quoted(&server.client_name)).collect();
        output::line(PLAIN, "", &format!("In {}, this entry replaces {}:", file.display(), served.join(", ")))?;
        output::json(client_config)?;
        output::text(&format!("{}{}", self.about_the_key(), self.how_to_log_in))
    }

    fn about_the_key(&self) -> String {
        let role = self.role.as_deref().unwrap_or_default();
        if self.key.is_some() {
            "The key is shown only now. Keep it out of version control.".to_owned()
        } else if self.has_earlier_key {
            format!(
                "The key of the earlier import works here too. To make another: toolgate api-key NAME --role {role}"
            )
        } else {
            format!("No API key was added, since the config has none. Callers need the role `{role}`.")
        }
    }
}

impl ServerReport {
    pub(super) fn new(client_name: String, name: String, outcome: Outcome) -> Self {
        Self {
            client_name,
            name,
            outcome,
            secret_files: Vec::new(),
            secret_variables: Vec::new(),
            plain_variables: Vec::new(),
            plain_settings: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub(super) fn is_imported(&self) -> bool {
        matches!(self.outcome, Outcome::Imported { .. })
    }

    pub(super) fn why_left_out(&self) -> Option<String> {
        let Outcome::Failed(cause) = &self.outcome else { return None };
        Some(format!("{} is left out: {}", quoted(&self.client_name), cause.lines().next()?))
    }

    /// Records an error as this server's outcome.
    pub(super) fn check<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        let cause = match result {
            Ok(value) => return Some(value),
            Err(Error::Message(message)) => message,
            Err(Error::Files(problems)) => {
                problems.sorted().iter().map(|problem| problem.render(false)).collect::<Vec<_>>().join("\n")
            }
            Err(Error::Failed | Error::ClosedPipe) => "it could not be read".to_owned(),
        };
        self.outcome = Outcome::Failed(cause);
        None
    }

    fn print(&self) -> io::Result<()> {
        let name = quoted(&self.client_name);
        match &self.outcome {
            Outcome::Imported { tools } => {
                let renamed =
                    if self.name == self.client_name { String::new() } else { format!(" as `{}`", self.name) };
                output::line(SUCCESS, "imported", &format!(" {name}{renamed}, with {}", count(*tools, "tool")))?;
            }
            Outcome::Present => {
                output::line(NOTE, "present", &format!("  {name}: the config has it already, and it is left as it is"))?
            }
            Outcome::NotRead => output::line(FAILURE, "failed", &format!("   {name}: it was not read"))?,
            Outcome::Skipped(reason) => output::line(NOTE, "skipped", &format!("  {name}: {reason}"))?,
            Outcome::Failed(cause) => {
                let mut lines = cause.lines();
                output::line(FAILURE, "failed", &format!("   {name}: {}", lines.next().unwrap_or_default()))?;
                lines.try_for_each(|line| output::line(PLAIN, "", &format!("  {line}")))?;
            }
        }
        for (heading, names) in [
            ("secret, in files", &self.secret_files),
            ("secret, from the gateway's environment", &self.secret_variables),
            ("plain, from the gateway's environment", &self.plain_variables),
            ("plain, in the config", &self.plain_settings),
        ] {
            if !names.is_empty() {
                output::line(PLAIN, "", &format!("  {heading}: {}", names.join(", ")))?;
            }
        }
        self.notes.iter().try_for_each(|note| output::line(NOTE, "  note", &format!(": {note}")))
    }

    fn to_json(&self) -> Value {
        let (outcome, tools, cause) = match &self.outcome {
            Outcome::Imported { tools } => ("imported", Some(*tools), None),
            Outcome::NotRead => ("failed", None, Some("it was not read")),
            Outcome::Present => ("present", None, None),
            Outcome::Skipped(reason) => ("skipped", None, Some(*reason)),
            Outcome::Failed(cause) => ("failed", None, Some(cause.as_str())),
        };
        json!({
            "name": self.client_name, "upstream": self.name, "outcome": outcome, "tools": tools, "cause": cause,
            "secret_files": self.secret_files, "secret_variables": self.secret_variables,
            "plain_variables": self.plain_variables, "plain_settings": self.plain_settings, "notes": self.notes,
        })
    }
}
