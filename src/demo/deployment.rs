//! Starts the sample server in this process, and a gateway in front of it as a child process.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::client::DemoClient;
use super::keys::DemoKeys;
use super::orders::OrdersServer;
use crate::config::STATE_FOLDER_VARIABLE;
use crate::crypto::random;
use crate::error::Error;

const POLICY_FILES: [(&str, &str); 5] = [
    ("manager.yaml", include_str!("manager.yaml")),
    ("privacy.yaml", include_str!("privacy.yaml")),
    ("orders.yaml", include_str!("../../policies/orders/orders.yaml")),
    ("orders.test.yaml", include_str!("../../policies/orders/orders.test.yaml")),
    ("orders.lock.json", include_str!("../../policies/orders/orders.lock.json")),
];

pub(crate) struct DemoDeployment {
    pub client: DemoClient,
    /// Holds the config, the policy and the logs. It is not deleted, so that they can be read afterwards.
    pub folder: PathBuf,
    orders: Arc<OrdersServer>,
    gateway: Child,
}

impl DemoDeployment {
    pub(crate) async fn start() -> Result<Self, Error> {
        let token = random::hex::<16>();
        let (orders, address) = OrdersServer::start(&token).await?;
        let keys = DemoKeys::generate();

        let folder = tempfile::Builder::new().prefix("toolgate-demo-").tempdir()?.keep();
        let config = format!(
            include_str!("toolgate.yaml"),
            agent_keys = keys.agent_entries(),
            console_keys = keys.console_entries(),
            address = address
        );
        std::fs::write(folder.join("toolgate.yaml"), config)?;
        std::fs::write(folder.join("orders.token"), token)?;
        std::fs::create_dir(folder.join("policies"))?;
        for (name, text) in POLICY_FILES {
            std::fs::write(folder.join("policies").join(name), text)?;
        }

        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "-c", "toolgate.yaml", "--log", "info"]).current_dir(&folder);
        // In an image, that folder holds the real gateway's store.
        command.env_remove(STATE_FOLDER_VARIABLE);
        let mut gateway = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let url = read_url_from_log(&mut gateway, folder.join("gateway.log")).await?;
        Ok(Self { client: DemoClient::new(url, keys), folder, orders, gateway })
    }

    pub(crate) fn refunds_paid(&self) -> usize {
        self.orders.refunds_paid()
    }

    pub(crate) async fn stop(mut self) {
        if let Some(pid) = self.gateway.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        let _ = self.gateway.wait().await;
    }
}

/// Reads the gateway's log up to the line with its URL. A background task copies the rest to the file `log`.
async fn read_url_from_log(gateway: &mut Child, log: PathBuf) -> Result<String, Error> {
    let mut lines =
        BufReader::new(gateway.stderr.take().ok_or("cannot read the gateway's standard error".to_owned())?).lines();
    let mut startup_log = String::new();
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
        startup_log += &format!("\n{line}");
    }
    Err(format!("the gateway did not start:{startup_log}").into())
}
