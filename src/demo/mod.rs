//! A sample server with the real gateway in front of it.

mod orders;
mod tour;

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use self::orders::Orders;
pub(crate) use self::tour::TOUR;
use crate::auth::NewKey;
use crate::crypto::random;
use crate::error::Error;
use crate::net::http_client::HttpClient;
use crate::yaml::splice::flow;

const POLICY: [(&str, &str); 3] = [
    ("orders.yaml", include_str!("../../policies/orders/orders.yaml")),
    ("orders.test.yaml", include_str!("../../policies/orders/orders.test.yaml")),
    ("orders.lock.json", include_str!("../../policies/orders/orders.lock.json")),
];

pub(crate) struct Stage {
    pub url: String,
    /// It is left behind, so that its files can be read afterwards.
    pub folder: PathBuf,
    /// Of the reporting agent and of the support agent.
    pub keys: [String; 2],
    orders: Arc<Orders>,
    gateway: Child,
    client: HttpClient,
}

impl Stage {
    pub(crate) async fn set_up() -> Result<Self, Error> {
        let token = random::hex::<16>();
        let (orders, address) = Orders::start(&token).await?;
        let keys = ["reporting", "support"].map(|role| NewKey::new(&format!("{role}-agent"), &[role.to_owned()], &[]));
        let [reporting, support] = [flow(&keys[0].entry), flow(&keys[1].entry)];

        let folder = tempfile::Builder::new().prefix("toolgate-demo-").tempdir()?.keep();
        let config =
            format!(include_str!("toolgate.yaml"), reporting = reporting, support = support, address = address);
        std::fs::write(folder.join("toolgate.yaml"), config)?;
        std::fs::write(folder.join("orders.token"), token)?;
        std::fs::create_dir(folder.join("policies"))?;
        POLICY.into_iter().try_for_each(|(name, text)| std::fs::write(folder.join("policies").join(name), text))?;

        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "-c", "toolgate.yaml", "--log", "info"]).current_dir(&folder);
        let mut gateway = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let url = announced_url(&mut gateway, folder.join("gateway.log")).await?;
        Ok(Self { url, folder, keys: keys.map(|key| key.key), orders, gateway, client: HttpClient::tcp(None) })
    }

    pub(crate) fn refunds_paid(&self) -> usize {
        self.orders.refunds_paid()
    }

    pub(crate) async fn strike(mut self) {
        if let Some(pid) = self.gateway.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        let _ = self.gateway.wait().await;
    }
}

/// Reads the gateway's log up to its URL, and leaves the rest to be copied to a file.
async fn announced_url(gateway: &mut Child, log: PathBuf) -> Result<String, Error> {
    let mut lines = BufReader::new(gateway.stderr.take().ok_or("the gateway has no log".to_owned())?).lines();
    let mut said = String::new();
    while let Some(line) = lines.next_line().await? {
        if let Some((_, url)) = line.split_once(" url=") {
            let mut log = std::fs::File::create(log)?;
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    let _ = std::io::Write::write_all(&mut log, (line + "\n").as_bytes());
                }
            });
            return Ok(url.to_owned());
        }
        said += &format!("\n{line}");
    }
    Err(format!("the gateway did not start:{said}").into())
}
