//! The primary of a Sentinel set: finds it, and notices when it is replaced.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use redis::{InfoDict, IntoConnectionInfo};

use super::address::Address;
use super::connector::Connector;
use super::node::Node;
use super::replicas;
use super::sentinel::Survey;
use crate::config::store::{Sentinel, WaitReplicas};
use crate::store::{Result, StoreError};

pub(crate) struct Primary {
    pub node: Arc<Node>,
    address: Address,
    connector: Arc<Connector>,
    sentinel: Sentinel,
    /// What `wait_replicas: all` stands for at this node.
    replica_count: Mutex<Option<usize>>,
    has_warned: AtomicBool,
}

impl Primary {
    /// Takes the first node that a sentinel names and that is a primary by its own account.
    pub(crate) async fn find(connector: &Arc<Connector>, sentinel: &Sentinel) -> Result<Self> {
        let survey = Survey::take(connector, sentinel).await?;
        let mut causes = Vec::new();
        for address in survey.candidates() {
            match connect_if_primary(connector, &address).await {
                Ok((node, acknowledging)) => {
                    let primary = Self {
                        node,
                        address,
                        connector: connector.clone(),
                        sentinel: sentinel.clone(),
                        replica_count: Mutex::default(),
                        has_warned: AtomicBool::default(),
                    };
                    primary.count_replicas(Some(&survey), acknowledging);
                    return Ok(primary);
                }
                Err(error) => causes.push(format!("{address}: {error}")),
            }
        }
        Err(StoreError::new(format!("no node that the sentinels name is a working primary: {}", causes.join("; "))))
    }

    /// Counts the replicas again. Fails if this node is no longer the primary. While no sentinel answers, it stays so.
    pub(crate) async fn check(&self) -> Result<()> {
        let survey = Survey::take(&self.connector, &self.sentinel).await.ok();
        self.count_replicas(survey.as_ref(), check_role(&self.connector, &self.node).await?);
        let Some(survey) = survey else { return Ok(()) };
        for address in survey.candidates() {
            if address == self.address {
                return Ok(());
            }
            if connect_if_primary(&self.connector, &address).await.is_ok() {
                break;
            }
        }
        Err(StoreError::new("the sentinels report a new primary"))
    }

    pub(crate) fn replica_count(&self) -> Option<usize> {
        *self.replica_count.lock()
    }

    fn count_replicas(&self, survey: Option<&Survey>, acknowledging: usize) {
        match self.connector.settings.wait_replicas {
            WaitReplicas::All(_) => {
                let mut count = self.replica_count.lock();
                *count = replicas::count(*count, &self.address, survey, acknowledging);
            }
            WaitReplicas::Count(_) if self.has_warned.load(Relaxed) => {}
            WaitReplicas::Count(count) => {
                self.has_warned.store(replicas::warn_if_too_few(count, acknowledging), Relaxed)
            }
        }
    }
}

async fn connect_if_primary(connector: &Arc<Connector>, address: &Address) -> Result<(Arc<Node>, usize)> {
    let node = Node::new(connector.clone(), address.to_redis().into_connection_info()?);
    let acknowledging = check_role(connector, &node).await?;
    Ok((node, acknowledging))
}

/// Fails unless the node is a primary. Returns how many replicas acknowledge its writes.
async fn check_role(connector: &Connector, node: &Node) -> Result<usize> {
    let is_counting = matches!(connector.settings.wait_replicas, WaitReplicas::All(_));
    let mut command = redis::cmd("INFO");
    command.arg("replication");
    match node.query::<InfoDict>(command).await {
        Ok(info) if info.get::<String>("role").as_deref() == Some("master") => Ok(replicas::acknowledging(&info)),
        Ok(_) => Err(StoreError::new("the node is a replica")),
        // Where INFO is forbidden or renamed, the sentinels' word has to do. `all` cannot count without it.
        Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) && !is_counting => Ok(0),
        Err(error) => Err(error.into()),
    }
}
