//! Sends each request to the Cluster node that holds its key.
//!
//! The `redis` crate's Cluster client holds back all requests while it reads the slots, and that waits for every node.
//! One node that hangs would stop the calls to all others. Here no request waits for the slots to be read.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{ConnectionInfo, ErrorKind, Pipeline, RedisResult, Value};

use super::address::Address;
use super::connector::Connector;
use super::node::{Lane, Node};
use crate::crypto::random;

/// How often a request is sent while it is redirected, its connection is closed, or its slot is being moved.
const MAX_ATTEMPTS: usize = 5;
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// How many nodes are asked for the slots at once. The first answer counts.
const NODES_TO_ASK: usize = 3;

/// Some slots, and the addresses of their nodes. The primary comes first.
type SlotRange = (RangeInclusive<u16>, Vec<Address>);

pub(crate) struct Cluster {
    connector: Arc<Connector>,
    /// The nodes that the config names.
    seeds: Vec<ConnectionInfo>,
    topology: Mutex<Topology>,
}

#[derive(Default)]
struct Topology {
    ranges: Vec<SlotRange>,
    primaries: HashMap<Slot, Arc<Node>>,
    nodes: HashMap<Address, Arc<Node>>,
}

impl Cluster {
    pub(crate) async fn connect(connector: Arc<Connector>, seeds: Vec<ConnectionInfo>) -> RedisResult<Self> {
        let cluster = Self { connector, seeds, topology: Mutex::default() };
        cluster.read_slots_from(cluster.seed_nodes()).await?;
        Ok(cluster)
    }

    pub(crate) async fn send(&self, key: &[u8], commands: &Pipeline, lane: Lane) -> RedisResult<Vec<Value>> {
        let primary = self.topology.lock().primaries.get(&Slot::for_key(key)).cloned();
        let mut node = primary.ok_or((ErrorKind::Client, "no node of the Cluster serves the key's slot"))?;
        let mut result = node.send(commands, lane).await;
        let mut is_asking = false;
        for _ in 1..MAX_ATTEMPTS {
            let Err(error) = &result else { break };
            if let Some((host, port)) = error.redirect_node().and_then(|(address, _)| split_address(address)) {
                is_asking = error.code() == Some("ASK");
                node = self.node(
                    &mut self.topology.lock(),
                    &node.target,
                    Address::named_by(node.target.addr(), host, port),
                );
            } else if error.is_connection_dropped() || is_passing(error.code()) {
                tokio::time::sleep(RETRY_DELAY).await;
            } else {
                break;
            }
            result = if is_asking { send_asking(&node, commands, lane).await } else { node.send(commands, lane).await };
        }
        result
    }

    pub(crate) fn primaries(&self) -> Vec<Arc<Node>> {
        let topology = self.topology.lock();
        let addresses: HashSet<_> = topology.ranges.iter().filter_map(|(_, nodes)| nodes.first()).collect();
        addresses.into_iter().filter_map(|address| topology.nodes.get(address).cloned()).collect()
    }

    /// Reads the slots again. It fails only if no node that it asks answers.
    pub(crate) async fn refresh(&self) -> RedisResult<()> {
        let mut nodes: Vec<_> = self.topology.lock().nodes.values().cloned().collect();
        nodes.sort_by_cached_key(|_| random::bytes::<4>());
        let others = nodes.split_off(NODES_TO_ASK.min(nodes.len()));
        match self.read_slots_from(nodes).await {
            Ok(()) => Ok(()),
            Err(_) => self.read_slots_from([others, self.seed_nodes()].concat()).await,
        }
    }

    fn seed_nodes(&self) -> Vec<Arc<Node>> {
        self.seeds.iter().map(|seed| Node::new(self.connector.clone(), seed.clone())).collect()
    }

    async fn read_slots_from(&self, nodes: Vec<Arc<Node>>) -> RedisResult<()> {
        if nodes.is_empty() {
            return Err((ErrorKind::Client, "no node of the Cluster is known").into());
        }
        let answers = nodes.iter().map(|node| Box::pin(async move { read_slots(node).await.map(|it| (node, it)) }));
        let ((source, ranges), _) = select_ok(answers).await?;
        let mut topology = self.topology.lock();
        if ranges != topology.ranges {
            topology.primaries.clear();
            for (slots, addresses) in &ranges {
                let nodes = addresses.iter().map(|address| self.node(&mut topology, &source.target, address.clone()));
                let Some(primary) = nodes.collect::<Vec<_>>().into_iter().next() else { continue };
                topology.primaries.extend(slots.clone().filter_map(Slot::new).map(|slot| (slot, primary.clone())));
            }
        }
        let in_use: HashSet<_> = ranges.iter().flat_map(|(_, addresses)| addresses).collect();
        topology.nodes.retain(|address, _| in_use.contains(address));
        topology.ranges = ranges;
        Ok(())
    }

    /// The node at `address`. A new one logs in as the node that named it does.
    fn node(&self, topology: &mut Topology, named_by: &ConnectionInfo, address: Address) -> Arc<Node> {
        let new_node = || Node::new(self.connector.clone(), named_by.clone().set_addr(address.to_redis()));
        topology.nodes.entry(address.clone()).or_insert_with(new_node).clone()
    }
}

async fn read_slots(node: &Node) -> RedisResult<Vec<SlotRange>> {
    let mut command = redis::cmd("CLUSTER");
    command.arg("SLOTS");
    // Each range is its first slot, its last slot, its primary and its replicas.
    let ranges: Vec<Vec<Value>> = node.query(command).await?;
    let address = |entry: &Value| {
        let [host, port, ..] = entry.as_sequence()? else { return None };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        Some(Address::named_by(node.target.addr(), &host.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?))
    };
    let range = |range: &Vec<Value>| {
        let [first, last, nodes @ ..] = &range[..] else { return None };
        let slots = redis::from_redis_value_ref(first).ok()?..=redis::from_redis_value_ref(last).ok()?;
        Some((slots, nodes.iter().map(address).collect::<Option<_>>()?))
    };
    let ranges: Vec<_> = ranges.iter().filter_map(range).collect();
    if ranges.is_empty() {
        return Err((ErrorKind::Client, "the Cluster has no slots assigned").into());
    }
    Ok(ranges)
}

/// Sends the commands to a node that is importing their slot.
async fn send_asking(node: &Node, commands: &Pipeline, lane: Lane) -> RedisResult<Vec<Value>> {
    let mut asking = redis::pipe();
    asking.cmd("ASKING");
    for command in commands.cmd_iter() {
        asking.add_command(command.clone());
    }
    Ok(node.send(&asking, lane).await?.into_iter().skip(1).collect())
}

/// Whether an error goes away by itself once a slot has moved or a failover has ended.
fn is_passing(code: Option<&str>) -> bool {
    matches!(code, Some("TRYAGAIN" | "CLUSTERDOWN" | "LOADING" | "READONLY" | "UNBLOCKED"))
}

fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}
