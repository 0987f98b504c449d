//! A child process as the operating system sees it: its environment, its pipes and its process group.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rustix::process::{Pid, Signal};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::task::AbortOnDropHandle;

use crate::process::watchdog::{EXIT_TIMEOUT, WatchedGroup};
use crate::sandbox::{PrivateFolders, Sandbox};
use crate::text::{escape_invisible, truncate};
use crate::upstream::redaction::RedactionScope;

/// The only variables that a child inherits from the gateway's environment.
const INHERITED_VARIABLES: [&str; 6] = ["PATH", "USER", "LOGNAME", "SHELL", "LANG", "TZ"];
/// It also inherits these, unless a sandbox gives it folders of its own.
const FOLDER_VARIABLES: [&str; 2] = ["HOME", "TMPDIR"];
const MAX_STDERR_LINE_BYTES: usize = 64 << 10;
/// Reading stderr pauses after this many lines, which bounds the rate at which a child can write to the log.
const STDERR_LINES_PER_PAUSE: u64 = 100;
const STDERR_PAUSE: Duration = Duration::from_millis(10);
const STDERR_FLUSH_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct ChildCommand {
    /// The program and its arguments.
    pub words: Vec<String>,
    pub env: Vec<(String, String)>,
    pub folder: PathBuf,
    pub sandbox: Option<Arc<Sandbox>>,
}

/// A process and its group. Launchers such as `npx` run the real server as a grandchild, so signals go to the whole group.
pub(super) struct RunningChild {
    pub child: Child,
    group: WatchedGroup,
    logging: AbortOnDropHandle<()>,
    private_folders: Option<PrivateFolders>,
}

pub(super) struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
}

impl RunningChild {
    /// What the process writes to its standard error goes to the log.
    pub(super) fn start(
        command: &ChildCommand,
        upstream: &str,
        redaction: RedactionScope,
    ) -> io::Result<(Self, Pipes)> {
        let (mut child, private_folders) = spawn(command)?;
        tracing::debug!(upstream, pid = child.id(), "started a process");
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let leader = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let private_folder = private_folders.as_ref().map(|folders| folders.path().to_owned());
        let group = WatchedGroup::new(leader.ok_or(io::ErrorKind::NotFound)?, private_folder)?;
        let logging = AbortOnDropHandle::new(tokio::spawn(log_stderr(stderr, upstream.to_owned(), redaction)));
        Ok((Self { child, group, logging, private_folders }, Pipes { stdin, stdout }))
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.group.signal(signal);
    }

    /// Ends a process whose input has been closed.
    pub(super) async fn reap(mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let _ = timeout(EXIT_TIMEOUT, self.child.wait()).await;
            self.signal(signal);
        }
        let _ = self.child.wait().await;
        let _ = timeout(STDERR_FLUSH_TIMEOUT, self.logging).await;
        if let Some(folders) = self.private_folders {
            let _ = tokio::task::spawn_blocking(move || drop(folders)).await;
        }
    }
}

fn spawn(command: &ChildCommand) -> io::Result<(Child, Option<PrivateFolders>)> {
    let (program, arguments) = command.words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let program = if program.contains('/') { command.folder.join(program) } else { program.into() };
    let inherited = |name: &&str| Some((OsString::from(name), std::env::var_os(name)?));
    let mut env = Vec::from_iter(INHERITED_VARIABLES.iter().filter_map(inherited));
    if command.sandbox.is_none() {
        env.extend(FOLDER_VARIABLES.iter().filter_map(inherited));
    }
    env.extend(command.env.iter().map(|(name, value)| (name.into(), value.into())));

    let (mut process, private_folders) = match &command.sandbox {
        // The helper makes the process group itself.
        Some(sandbox) => {
            let (mut helper, folders) = sandbox.command(env)?;
            helper.arg(program);
            (Command::from(helper), Some(folders))
        }
        None => {
            let mut process = Command::new(program);
            process.env_clear().envs(env).process_group(0);
            (process, None)
        }
    };
    process.args(arguments).current_dir(&command.folder).kill_on_drop(true);
    process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok((process.spawn()?, private_folders))
}

/// Keeps reading after an error, because a full pipe would block the server.
async fn log_stderr(stderr: ChildStderr, upstream: String, redaction: RedactionScope) {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), MAX_STDERR_LINE_BYTES);
    let mut lines = FramedRead::new(stderr, codec);
    let mut after_error = false;
    for count in 1u64.. {
        match lines.next().await {
            Some(Ok(line)) => log_line(&upstream, "stderr", &line, &redaction),
            Some(Err(_)) => after_error = true,
            // After an error, such as a line that is too long, the stream yields `None` once and then continues.
            None if after_error => after_error = false,
            None => return,
        }
        if count % STDERR_LINES_PER_PAUSE == 0 {
            tokio::time::sleep(STDERR_PAUSE).await;
        }
    }
}

pub(super) fn log_line(upstream: &str, stream: &str, line: &[u8], redaction: &RedactionScope) {
    let line = String::from_utf8_lossy(line);
    if !line.trim().is_empty() {
        tracing::info!(
            upstream,
            stream,
            "{}",
            escape_invisible(&truncate(&redaction.current().by_line().text(line.trim()), 2000))
        );
    }
}
