//! The test's side of `counting-server.js`: the writes that it has run, and the faults that it is ordered to have.

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::process::Pid;

use crate::support::*;

/// One process serves HTTP. The gateways start more of them, which serve stdio.
pub(super) struct Server {
    pub port: u16,
    effects: BufReader<File>,
    /// The start of a line whose end has not been written yet.
    line: String,
    _http: tokio::process::Child,
    folder: tempfile::TempDir,
}

/// Which of the server's processes takes an order.
#[derive(Clone, Copy)]
pub(super) enum Transport {
    Http,
    Stdio,
}

/// One run of a write.
#[derive(Clone, Copy, Debug)]
pub(super) struct Effect {
    /// The result of the write names this id.
    pub run: u64,
    /// The number of the gateway process that sent the write.
    pub gateway: usize,
    /// In Unix milliseconds.
    pub at: u64,
}

/// One run of the tool that needs approval.
#[derive(Debug)]
pub(super) struct Refund {
    pub case: usize,
    pub amount: u64,
    /// The number of the gateway process that sent the call.
    pub gateway: usize,
    /// In Unix milliseconds.
    pub at: u64,
}

impl Transport {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Stdio => "stdio",
        }
    }
}

impl Server {
    pub(super) async fn start() -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let http = serve(&node("counting-server.js"), port, &[folder.path().to_str().unwrap()]).await;
        let effects = BufReader::new(File::open(folder.path().join("effects")).unwrap());
        Self { port, effects, line: String::new(), _http: http, folder }
    }

    pub(super) fn stdio_command(&self) -> Vec<String> {
        [node("counting-server.js"), vec![self.folder.path().to_str().unwrap().to_owned()]].concat()
    }

    /// Waits until a process has taken the order, which it does in the middle of a write.
    pub(super) async fn order(&self, transport: Transport, order: Value) -> Pid {
        let path = |name: &str| self.folder.path().join(name);
        std::fs::write(path("obeyed"), "").unwrap();
        std::fs::write(path("order-new"), order.to_string()).unwrap();
        std::fs::rename(path("order-new"), path(&format!("order-{}", transport.name()))).unwrap();
        let obeyed = async || Pid::from_raw(std::fs::read_to_string(path("obeyed")).unwrap().parse().ok()?);
        until("the server to take its order", obeyed).await
    }

    /// All that have run, oldest first.
    pub(super) fn refunds(&self) -> Vec<Refund> {
        let read = |line: &str| {
            let mut numbers = line.split(' ').map(|number| number.parse::<u64>().unwrap());
            let [case, amount, gateway, at] = [(); 4].map(|()| numbers.next().unwrap());
            Refund { case: case as usize, amount, gateway: gateway as usize, at }
        };
        let text = std::fs::read_to_string(self.folder.path().join("refunds")).unwrap();
        let mut refunds = Vec::from_iter(text.lines().map(read));
        refunds.sort_by_key(|refund| refund.at);
        refunds
    }

    /// How many questions of this upstream have ended in this action, or in `error`.
    pub(super) fn answers(&self, upstream: &str, action: &str) -> u64 {
        let (text, wanted) =
            (std::fs::read_to_string(self.folder.path().join("answers")).unwrap(), format!("{upstream} {action}"));
        text.lines().filter(|line| *line == wanted).count() as u64
    }

    /// The next effect that has not been read yet, with its key.
    pub(super) fn next_effect(&mut self) -> Option<(usize, Effect)> {
        self.effects.read_line(&mut self.line).unwrap();
        let mut numbers = self.line.strip_suffix('\n')?.split(' ').map(|number| number.parse::<u64>().unwrap());
        let [key, run, gateway, at] = [(); 4].map(|()| numbers.next().unwrap());
        self.line.clear();
        Some((key as usize, Effect { run, gateway: gateway as usize, at }))
    }
}
