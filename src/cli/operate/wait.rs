//! `toolgate wait`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use http::Uri;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, sleep, timeout_at};

use crate::cli::output::{self, SUCCESS};
use crate::config::upstream::Upstream;
use crate::config::{Config, Environment};
use crate::error::Error;
use crate::net::address::{host, is_loopback, port};
use crate::yaml::Problems;

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Wait until each upstream on this machine takes connections
///
/// Those are the upstreams with a loopback URL or a socket. Nothing is sent to them. In a pod, run this before the
/// gateway, since a Kubernetes probe cannot reach a server on loopback.
#[derive(clap::Args)]
pub(crate) struct WaitCommand {
    /// How long to wait before failing
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

enum LocalAddress {
    Socket(PathBuf),
    Loopback(Uri),
}

impl WaitCommand {
    pub(crate) async fn run(self, path: &Path) -> Result<(), Error> {
        let mut problems = Problems::default();
        let config = Config::load(path, Environment::Optional, &mut problems);
        if let Some(config) = &config {
            for name in config.upstreams.keys() {
                let [url, socket] = ["url", "socket"].map(|key| format!("/upstreams/{name}/{key}"));
                config.require_filled(&[&url, &socket], &mut problems);
            }
        }
        let config = problems.or_fail(config)?;
        let deadline = Instant::now().checked_add(self.timeout).ok_or("`--timeout` is too long".to_owned())?;
        let addresses = config.upstreams.iter().filter_map(|(name, it)| Some((name, LocalAddress::of(&config, it)?)));
        let addresses = Vec::from_iter(addresses);
        if addresses.is_empty() {
            output::note("no upstream has a loopback URL or a socket, so there is nothing to wait for");
        }
        for (name, address) in addresses {
            if timeout_at(deadline, address.until_listening()).await.is_err() {
                let waited = humantime::format_duration(self.timeout);
                return Err(format!("the upstream `{name}` takes no connections after {waited}").into());
            }
            output::line(SUCCESS, "ok", &format!(": `{name}` takes connections"))?;
        }
        Ok(())
    }
}

impl LocalAddress {
    fn of(config: &Config, upstream: &Upstream) -> Option<Self> {
        match &upstream.socket {
            Some(socket) => Some(Self::Socket(config.path(socket))),
            None => upstream.url.as_ref()?.parse().ok().filter(is_loopback).map(Self::Loopback),
        }
    }

    async fn until_listening(&self) {
        while !self.is_listening().await {
            sleep(RETRY_DELAY).await;
        }
    }

    async fn is_listening(&self) -> bool {
        match self {
            Self::Socket(path) => UnixStream::connect(path).await.is_ok(),
            Self::Loopback(url) => TcpStream::connect((host(url), port(url))).await.is_ok(),
        }
    }
}
