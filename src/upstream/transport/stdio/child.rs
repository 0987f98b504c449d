//! A command as the operating system sees it: its environment, its pipes and its process group.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::text::{clip, visible};
use crate::upstream::redaction::RedactionScope;
use crate::upstream::{ClientProfile, Shared};

/// All that a child gets of the gateway's environment.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR"];
/// How long a process gets after its input is closed, and again after SIGTERM.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Launch {
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub folder: PathBuf,
    pub terms: Arc<ClientProfile>,
    pub censor: RedactionScope,
    pub is_shared: bool,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    pub shared: Arc<Shared>,
}

pub(super) fn spawn(launch: &Launch) -> std::io::Result<Child> {
    let (program, arguments) = launch.command.split_first().ok_or(std::io::ErrorKind::InvalidInput)?;
    let program = if program.contains('/') { launch.folder.join(program) } else { program.into() };
    let inherited = INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(inherited).envs(launch.env.iter().cloned()).current_dir(&launch.folder);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
}

/// Never returns: a process that closes its input is found out by its output.
pub(super) async fn write(mut stdin: Option<ChildStdin>, mut queued: mpsc::Receiver<Bytes>) {
    while let (Some(stdin), Some(message)) = (&mut stdin, queued.recv().await) {
        // A client's answer is handed on as it was written, line breaks and all.
        let mut line: Vec<u8> = message.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
        line.push(b'\n');
        if stdin.write_all(&line).await.is_err() {
            break;
        }
    }
    queued.close();
    std::future::pending().await
}

/// Keeps reading whatever happens, because a full pipe would stall the server.
pub(super) async fn log(stderr: Option<ChildStderr>, upstream: String, censor: RedactionScope) {
    let Some(stderr) = stderr else { return };
    let mut lines =
        FramedRead::new(stderr, AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), 64 << 10));
    let (mut count, mut after_error) = (0u32, false);
    loop {
        match lines.next().await {
            Some(Ok(line)) => log_line(&upstream, "stderr", &line, &censor),
            // The stream pauses once after a line that was too long.
            Some(Err(_)) => after_error = true,
            None if std::mem::take(&mut after_error) => {}
            None => return,
        }
        count += 1;
        if count % 100 == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

pub(super) fn log_line(upstream: &str, stream: &str, line: &[u8], censor: &RedactionScope) {
    let line = String::from_utf8_lossy(line);
    if !line.trim().is_empty() {
        tracing::info!(upstream, stream, "{}", visible(&clip(&censor.current().by_line().text(line.trim()), 2000)));
    }
}

/// Its input is closed by now. Launchers such as `npx` leave the real server as a grandchild, so
/// the signals go to the whole group.
pub(super) async fn reap(child: &mut Child, group: Option<Pid>) {
    for signal in [Signal::TERM, Signal::KILL] {
        let _ = timeout(EXIT_PATIENCE, child.wait()).await;
        let _ = group.map(|group| kill_process_group(group, signal));
    }
    let _ = child.wait().await;
}
