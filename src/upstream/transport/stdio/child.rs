//! A child process as the operating system sees it: its environment, its pipes and its process group.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::text::{escape_invisible, truncate};
use crate::upstream::redaction::RedactionScope;

/// The only variables that a child inherits from the gateway's environment.
const INHERITED_VARIABLES: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR"];
/// How long a process has to exit after its input is closed, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STDERR_LINE_BYTES: usize = 64 << 10;
/// Reading stderr pauses after this many lines, which bounds the rate at which a child can write to the log.
const STDERR_LINES_PER_PAUSE: u64 = 100;
const STDERR_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct ChildCommand {
    /// The program and its arguments.
    pub words: Vec<String>,
    pub env: Vec<(String, String)>,
    pub folder: PathBuf,
}

pub(super) fn spawn(command: &ChildCommand) -> std::io::Result<Child> {
    let (program, arguments) = command.words.split_first().ok_or(std::io::ErrorKind::InvalidInput)?;
    let program = if program.contains('/') { command.folder.join(program) } else { program.into() };
    let inherited = INHERITED_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(inherited)
        .envs(command.env.iter().cloned())
        .current_dir(&command.folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
}

/// Writes each queued message as a line. It never returns: a process that closes its input may still have output
/// to read, and the reader detects its end.
pub(super) async fn write_stdin(mut stdin: Option<ChildStdin>, mut queue: mpsc::Receiver<Bytes>) {
    while let (Some(stdin), Some(message)) = (&mut stdin, queue.recv().await) {
        // A client's JSON is forwarded as it was written, so it may have line breaks between its tokens.
        let mut line: Vec<u8> = message.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
        line.push(b'\n');
        if stdin.write_all(&line).await.is_err() {
            break;
        }
    }
    queue.close();
    std::future::pending().await
}

/// Keeps reading after an error, because a full pipe would block the server.
pub(super) async fn log_stderr(stderr: Option<ChildStderr>, upstream: String, redaction: RedactionScope) {
    let Some(stderr) = stderr else { return };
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

/// Ends a process whose input has been closed. Launchers such as `npx` run the real server as a grandchild, so
/// the signals go to the whole group.
pub(super) async fn reap(child: &mut Child, group: Option<Pid>) {
    for signal in [Signal::TERM, Signal::KILL] {
        let _ = timeout(EXIT_TIMEOUT, child.wait()).await;
        if let Some(group) = group {
            let _ = kill_process_group(group, signal);
        }
    }
    let _ = child.wait().await;
}
