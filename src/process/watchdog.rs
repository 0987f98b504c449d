//! Ends the servers' process groups when the gateway dies without stopping them, and removes their sandboxes' folders.
//!
//! The watchdog is this program, started again with the first server. The gateway tells it of each group through a pipe,
//! which the kernel closes however the gateway ends. Linux's parent-death signal would not do: it misses grandchildren,
//! such as the server that `npx` runs, and it fires when the thread that started the child ends.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::process::{Pid, RawPid, Signal, kill_process_group, test_kill_process_group};
use serde::{Deserialize, Serialize};

use super::this_program;
use crate::clock::Backoff;

/// The hidden subcommand that calls [`run`].
pub(crate) const SUBCOMMAND: &str = "watchdog";
/// How long a process has to exit after its input is closed, and again after SIGTERM.
pub(crate) const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// How often the gateway checks that the watchdog is alive.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(30);

static WATCHED: LazyLock<Mutex<Watched>> = LazyLock::new(Mutex::default);
static WATCHED_CHANGED: Condvar = Condvar::new();

#[derive(Default)]
struct Watched {
    groups: HashMap<Pid, Option<PathBuf>>,
    has_thread: bool,
}

/// A process group that ends when this is dropped, or when the gateway dies.
pub(crate) struct WatchedGroup(Pid);

impl WatchedGroup {
    /// `private_folder` is removed if the gateway dies.
    pub(crate) fn new(leader: Pid, private_folder: Option<PathBuf>) -> io::Result<Self> {
        let group = Self(leader);
        let mut watched = WATCHED.lock();
        if !watched.has_thread {
            std::thread::Builder::new().name("watchdog".into()).spawn(keep_running)?;
            watched.has_thread = true;
        }
        watched.groups.insert(leader, private_folder);
        WATCHED_CHANGED.notify_one();
        Ok(group)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.0, signal);
    }
}

impl Drop for WatchedGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        WATCHED.lock().groups.remove(&self.0);
        WATCHED_CHANGED.notify_one();
    }
}

/// One line of the watchdog's input, as JSON.
#[derive(Serialize, Deserialize)]
enum Change {
    Add(RawPid, Option<PathBuf>),
    Remove(RawPid),
}

/// The watchdog's own work.
pub(crate) fn run() {
    let mut groups = HashMap::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Change::Add(id, folder)) => groups.insert(id, folder),
            Ok(Change::Remove(id)) => groups.remove(&id),
            Err(_) => continue,
        };
    }
    // To the kernel, a signal to group 1 is a signal to every process.
    end(groups.keys().filter(|id| **id > 1).filter_map(|id| Pid::from_raw(*id)).collect());
    for folder in groups.into_values().flatten() {
        let _ = std::fs::remove_dir_all(folder);
    }
}

fn end(mut groups: Vec<Pid>) {
    for signal in [Signal::TERM, Signal::KILL] {
        groups.retain(|group| test_kill_process_group(*group).is_ok());
        if groups.is_empty() {
            return;
        }
        std::thread::sleep(EXIT_TIMEOUT);
        groups.retain(|group| kill_process_group(*group, signal).is_ok());
    }
}

/// Runs on a thread of its own, so that a full pipe blocks no request.
fn keep_running() {
    let mut backoff = Backoff::new(CHECK_INTERVAL, MAX_RESTART_DELAY);
    loop {
        let error = match start() {
            Ok(mut watchdog) => {
                let error = report_changes(&mut watchdog);
                // It is killed before its input is closed, which it would take for the death of the gateway.
                let _ = watchdog.kill();
                let _ = watchdog.wait();
                error
            }
            Err(error) => error,
        };
        tracing::warn!(%error, "the watchdog is not running; until it is, a server's process can outlive a crash");
        std::thread::sleep(backoff.next_delay());
    }
}

fn start() -> io::Result<Child> {
    this_program::command(SUBCOMMAND)?
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // A signal to the gateway's group must not end the watchdog too.
        .process_group(0)
        .spawn()
}

/// Keeps the watchdog's list of groups current. Returns why that is no longer possible.
fn report_changes(watchdog: &mut Child) -> io::Error {
    let mut reported = HashMap::new();
    loop {
        let current = {
            let mut watched = WATCHED.lock();
            WATCHED_CHANGED.wait_while_for(&mut watched, |watched| watched.groups == reported, CHECK_INTERVAL);
            watched.groups.clone()
        };
        if let Ok(Some(status)) = watchdog.try_wait() {
            return io::Error::other(format!("it ended with {status}"));
        }
        let Some(input) = &mut watchdog.stdin else { return io::ErrorKind::BrokenPipe.into() };
        let added = current.iter().filter(|(group, folder)| reported.get(*group) != Some(folder));
        let added = added.map(|(group, folder)| Change::Add(group.as_raw_pid(), folder.clone()));
        let removed = reported.keys().filter(|group| !current.contains_key(group));
        for change in added.chain(removed.map(|group| Change::Remove(group.as_raw_pid()))) {
            // A line that the gateway's death cuts short is no JSON, and is ignored.
            let line = serde_json::to_string(&change).unwrap_or_default() + "\n";
            if let Err(error) = input.write_all(line.as_bytes()) {
                return error;
            }
        }
        reported = current;
    }
}
