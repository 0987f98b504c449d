//! The duties of process 1, which the gateway is in a container without an init.
//!
//! Process 1 inherits every orphan, and must collect its exit status. Waiting for any child would also take the statuses
//! that the gateway waits for. So process 1 runs the gateway as its child, and does nothing else.

use std::io;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) fn is_process_one() -> bool {
    getpid().is_init()
}

/// Runs this process's command line again in a child, and returns its exit code. After an error there is no child.
pub(crate) fn run_as_child() -> io::Result<ExitCode> {
    super::single_threaded_runtime()?.block_on(supervise())
}

async fn supervise() -> io::Result<ExitCode> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let gateway = Pid::from_child(&Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).spawn()?);
    loop {
        // One signal can stand for several children.
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == gateway {
                return Ok(exit_code(status));
            }
        }
        let received = tokio::select! {
            _ = child_ended.recv() => continue,
            _ = terminate.recv() => Signal::TERM,
            _ = interrupt.recv() => Signal::INT,
            _ = hangup.recv() => Signal::HUP,
        };
        let _ = kill_process(gateway, received);
    }
}

/// As in a shell, the code for a signal is 128 plus its number.
fn exit_code(status: WaitStatus) -> ExitCode {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
