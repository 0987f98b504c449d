//! `toolgate init --from FILE`: asks, reads the file's servers side by side, and writes those that answered.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};

use super::import_report::{Outcome, Report, ServerReport};
use super::policy_files::PolicyFiles;
use super::secrets_folder::SecretsFolder;
use super::steps::{Login, apply_reading, gateway_url, how_to_log_in, read_server, variable_names};
use crate::cli::atomic_write::write_atomically;
use crate::cli::output::{self, count};
use crate::error::Error;
use crate::offline::{
    CallerSpec, ClientFile, ConfigDraft, IMPORT_ENDPOINT, ImportPlan, NewCallers, NewServer, Planned, Reading, Scaffold,
};

const SERVERS_AT_ONCE: usize = 8;
/// Stands in the client's entry for a key that was shown by an earlier import.
const EARLIER_KEY: &str = "YOUR_KEY";

pub(super) struct Import {
    pub file: PathBuf,
    pub project: Option<PathBuf>,
    /// The one server to import. Only then is there a login, so that waiting for a person holds up no other server.
    pub only: Option<String>,
    pub yes: bool,
    pub callers: NewCallers,
    pub login: Login,
    pub json: bool,
}

/// A server that is not in the config yet.
struct Candidate {
    /// Its place in the report.
    index: usize,
    name: String,
    server: Box<NewServer>,
}

enum Visit {
    Read { reading: Box<Reading>, has_login: bool },
    NeedsLogin,
}

impl Import {
    pub(super) async fn run(self, path: &Path) -> Result<(), Error> {
        let file = ClientFile::read(&self.file, self.project.as_deref())?;
        let ImportPlan { mut draft, servers } = ImportPlan::new(path, &file, self.only.as_deref(), &self.callers)?;
        let mut report = Report { notes: file.notes.clone(), ..Report::default() };
        let mut candidates = Vec::new();
        for (index, server) in servers.into_iter().enumerate() {
            let outcome = match server.planned {
                Planned::Present => Outcome::Present,
                Planned::Skipped(reason) => Outcome::Skipped(reason),
                Planned::Failed(cause) => Outcome::Failed(cause),
                Planned::New(new) => {
                    candidates.push(Candidate { index, name: server.name.clone(), server: new });
                    Outcome::NotRead
                }
            };
            report.servers.push(ServerReport::new(server.client_name, server.name, outcome));
        }
        candidates.retain(|candidate| report.servers[candidate.index].check(candidate.scaffold(&draft)).is_some());

        if !candidates.is_empty() {
            self.ask(&candidates, &report)?;
            self.import(path, &file, &mut draft, &candidates, &mut report).await?;
        }
        report.print(&self.file, self.json)?;
        report.result(&self.file)
    }

    /// The file may have come with a repository, so its commands are shown before they are run.
    fn ask(&self, candidates: &[Candidate], report: &Report) -> Result<(), Error> {
        // The report is not printed if the answer is no, and these may be the reason to say no and try again.
        report.servers.iter().filter_map(ServerReport::why_left_out).for_each(|why| output::note(&why));
        output::progress("To read their tools, these commands are run and these URLs are contacted:");
        for line in candidates.iter().flat_map(|candidate| candidate.server.entry.lines()) {
            output::progress(&format!("  {line}"));
        }
        output::progress("");
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err("nothing was run, because there is no terminal to ask at; to go ahead, add --yes"
                .to_owned()
                .into());
        }
        write!(std::io::stderr(), "Go ahead? [y/N] ")?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            Ok(())
        } else {
            Err("nothing was run or written".to_owned().into())
        }
    }

    async fn import(
        &self,
        path: &Path,
        file: &ClientFile,
        draft: &mut ConfigDraft,
        candidates: &[Candidate],
        report: &mut Report,
    ) -> Result<(), Error> {
        let mut secrets = SecretsFolder::beside(path);
        let mut prepared = Vec::new();
        for candidate in candidates {
            let written = candidate.server.upstream.secret_files.iter().try_for_each(|secret| secrets.write(secret));
            let scaffold = written.map_err(Error::from).and_then(|()| candidate.scaffold(draft));
            prepared.extend(report.servers[candidate.index].check(scaffold).map(|scaffold| (candidate, scaffold)));
        }
        let visits = self.visit_all(prepared).await;
        draft.refuse_changed_file()?;

        let mut last = None;
        for (candidate, visit) in visits {
            let added = visit.and_then(|visit| self.add(path, draft, candidate, visit, report));
            let Some(scaffold) = report.servers[candidate.index].check(added) else { continue };
            draft.accept(&scaffold);
            last = Some(scaffold);
        }
        let Some(scaffold) = last else { return Ok(()) };
        write_atomically(path, scaffold.config.source().text())?;
        report.files.insert(0, path.to_owned());

        let imported = candidates.iter().filter(|candidate| report.servers[candidate.index].is_imported());
        let kept = imported.flat_map(|candidate| &candidate.server.upstream.secret_files);
        let kept: Vec<_> = kept.map(|secret| secrets.keep(secret)).collect();
        report.notes.extend(secrets.note().filter(|_| !kept.is_empty()));
        report.files.extend(kept);

        let url = format!("{}/mcp/{IMPORT_ENDPOINT}", gateway_url(&scaffold));
        let key = scaffold.key.as_deref().or(draft.has_key().then_some(EARLIER_KEY));
        report.client_config = Some(file.client.config_for(&url, key));
        report.url = Some(url);
        report.has_earlier_key = draft.has_key() && scaffold.key.is_none();
        report.key = scaffold.key;
        report.role = Some(scaffold.role);
        Ok(())
    }

    /// The results are in the order of the file.
    async fn visit_all<'a>(
        &self,
        prepared: Vec<(&'a Candidate, Scaffold)>,
    ) -> Vec<(&'a Candidate, Result<Visit, Error>)> {
        let total = prepared.len();
        let visits = prepared.into_iter().map(|(candidate, scaffold)| {
            let login = self.only.is_some().then(|| self.login.clone());
            async move { (candidate, visit_on_own_thread(scaffold, login).await) }
        });
        let mut visits = stream::iter(visits).buffer_unordered(SERVERS_AT_ONCE);
        let mut done = Vec::new();
        output::progress(&format!("Reading {}…", count(total, "server")));
        while let Some((candidate, visit)) = visits.next().await {
            let outcome = match &visit {
                Ok(Visit::Read { reading, .. }) => count(reading.lock.definitions().count(), "tool"),
                Ok(Visit::NeedsLogin) => "needs a login".to_owned(),
                Err(_) => "failed".to_owned(),
            };
            output::progress(&format!("[{}/{total}] {}: {outcome}", done.len() + 1, candidate.name));
            done.push((candidate, visit));
        }
        done.sort_by_key(|(candidate, _)| candidate.index);
        done
    }

    /// Writes a server's policy files, and returns the draft with the server in it.
    fn add(
        &self,
        path: &Path,
        draft: &ConfigDraft,
        candidate: &Candidate,
        visit: Visit,
        report: &mut Report,
    ) -> Result<Scaffold, Error> {
        let Visit::Read { reading, has_login } = visit else {
            let command = self.login_command(path, candidate);
            return Err(
                format!("it has its own login. To log in through a browser and import it, run:\n{command}").into()
            );
        };
        let mut scaffold = candidate.scaffold(draft)?;
        let console_key = if has_login { scaffold.add_login(&self.login.app)? } else { None };
        let notes = apply_reading(&mut scaffold, &reading)?;
        report.files.extend(PolicyFiles::of(&scaffold)?.write(&scaffold, &reading.lock)?);
        report.how_to_log_in += &how_to_log_in(&scaffold, console_key.as_deref());
        report.console_key = console_key;

        let server = &mut report.servers[candidate.index];
        let upstream = &candidate.server.upstream;
        server.outcome = Outcome::Imported { tools: reading.lock.definitions().count() };
        server.secret_files = upstream.secret_files.iter().map(|secret| secret.path()).collect();
        server.secret_variables = variable_names(&scaffold, true).into_iter().map(str::to_owned).collect();
        server.plain_variables = variable_names(&scaffold, false).into_iter().map(str::to_owned).collect();
        server.plain_settings = upstream.plain_settings()?;
        server.notes = [candidate.server.notes.clone(), notes].concat();
        Ok(scaffold)
    }

    fn login_command(&self, path: &Path, candidate: &Candidate) -> String {
        let config = Some(path).filter(|path| *path != Path::new("toolgate.yaml"));
        let paths =
            [("--from", Some(self.file.as_path())), ("--project", self.project.as_deref()), ("--config", config)];
        let mut words = vec!["toolgate".to_owned(), "init".to_owned(), candidate.name.clone()];
        for (option, path) in paths {
            words.extend(path.into_iter().flat_map(|path| [option.to_owned(), path.display().to_string()]));
        }
        words.extend(self.callers.role.iter().flat_map(|role| ["--role".to_owned(), role.clone()]));
        words.extend(candidate.server.login_options.iter().cloned());
        words.extend(self.yes.then(|| "--yes".to_owned()));
        words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
    }
}

impl Candidate {
    /// Fails if the config cannot take the server, or if one of its policy files exists.
    fn scaffold(&self, draft: &ConfigDraft) -> Result<Scaffold, Error> {
        let scaffold = draft.scaffold(&self.name, &self.server.upstream)?;
        PolicyFiles::of(&scaffold)?;
        Ok(scaffold)
    }
}

/// Reading a server silences the log of its thread for a while, so each server gets a thread and a runtime.
async fn visit_on_own_thread(scaffold: Scaffold, login: Option<Login>) -> Result<Visit, Error> {
    let thread = tokio::task::spawn_blocking(move || {
        let runtime = crate::process::single_threaded_runtime()?;
        let result = runtime.block_on(visit(scaffold, login));
        runtime.shutdown_background();
        result
    });
    thread.await.map_err(|error| error.to_string())?
}

async fn visit(mut scaffold: Scaffold, login: Option<Login>) -> Result<Visit, Error> {
    let reading = match login {
        Some(login) => login.read_server(&mut scaffold, CallerSpec::default()).await?.0,
        None => match read_server(&scaffold, CallerSpec::default(), 0).await {
            Err(_) if scaffold.needs_login().await => return Ok(Visit::NeedsLogin),
            reading => reading?,
        },
    };
    let has_login = scaffold.config.upstreams[&scaffold.name].login.is_some();
    Ok(Visit::Read { reading: Box::new(reading), has_login })
}

fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./:@".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
