//! Asks all sentinels at once what they know of the primary and its replicas.

use std::cmp::Reverse;
use std::collections::HashMap;

use futures_util::future::join_all;
use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo, RedisResult, Value};
use tokio::time::timeout;

use super::address::Address;
use super::connector::{CONNECT_TIMEOUT, Connector};
use crate::config::store::Sentinel;
use crate::store::{Result, StoreError};

type Fields = HashMap<String, String>;

/// The reports of the sentinels that answered.
pub(crate) struct Survey {
    /// How many sentinels the config names.
    pub asked: usize,
    pub reports: Vec<Report>,
}

pub(crate) struct Report {
    pub primary: Address,
    /// `None` if the sentinel's ACL allows only the question for the primary's address.
    pub details: Option<Details>,
}

pub(crate) struct Details {
    /// Rises with each failover.
    pub epoch: u64,
    /// Only the sentinel that leads a failover knows of it.
    pub is_failing_over: bool,
    /// The primary and its replicas, and whether each is down.
    pub nodes: HashMap<Address, bool>,
}

impl Survey {
    /// Fails if no sentinel names a primary.
    pub(crate) async fn take(connector: &Connector, sentinel: &Sentinel) -> Result<Self> {
        let questions = sentinel.urls.iter().map(|url| timeout(CONNECT_TIMEOUT, ask(connector, sentinel, url)));
        let (mut reports, mut cause) = (Vec::new(), String::new());
        for answer in join_all(questions).await {
            match answer {
                Ok(Ok(report)) => reports.push(report),
                Ok(Err(error)) => cause = error.cause,
                Err(elapsed) => cause = elapsed.to_string(),
            }
        }
        if reports.is_empty() {
            return Err(StoreError::new(format!("no sentinel reported the address of the Redis primary: {cause}")));
        }
        Ok(Self { asked: sentinel.urls.len(), reports })
    }

    /// The nodes that may be the primary. The one that most sentinels name comes first, and of those the newest.
    /// A node from before that one's failover is left out: it can still call itself a primary, but it has been replaced.
    pub(crate) fn candidates(&self) -> Vec<Address> {
        let votes = |report: &Report| self.reports.iter().filter(|other| other.primary == report.primary).count();
        let mut reports: Vec<_> = self.reports.iter().collect();
        reports.sort_by_key(|report| Reverse((votes(report), report.epoch())));
        let mut candidates = Vec::new();
        for report in &reports {
            if report.epoch() >= reports[0].epoch() && !candidates.contains(&report.primary) {
                candidates.push(report.primary.clone());
            }
        }
        candidates
    }
}

impl Report {
    pub(crate) fn epoch(&self) -> u64 {
        self.details.as_ref().map_or(0, |details| details.epoch)
    }
}

async fn ask(connector: &Connector, sentinel: &Sentinel, url: &str) -> Result<Report> {
    let target: ConnectionInfo = url.into_connection_info()?;
    let mut questions = redis::pipe();
    for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS"] {
        questions.cmd("SENTINEL").arg(question).arg(&sentinel.master);
    }
    let mut connection = connector.connect_as(&target, &sentinel.username, &sentinel.password).await?;
    let mut replies = connection.send_packed_commands(&questions, 0, questions.len()).await?.into_iter();
    let address: Option<(String, u16)> = parse(replies.next())?;
    let (host, port) = address.ok_or_else(|| {
        StoreError::new(format!("the sentinel does not monitor a primary named `{}`", sentinel.master))
    })?;
    let fields = parse(replies.next()).ok().zip(parse(replies.next()).ok());
    let details = fields.and_then(|(primary, replicas)| read_details(target.addr(), primary, replicas));
    Ok(Report { primary: Address::named_by(target.addr(), &host, port), details })
}

fn parse<T: FromRedisValue>(reply: Option<Value>) -> RedisResult<T> {
    Ok(redis::from_redis_value(reply.unwrap_or(Value::Nil).extract_error()?)?)
}

fn read_details(sentinel: &ConnectionAddr, primary: Fields, replicas: Vec<Fields>) -> Option<Details> {
    let has_flag = |node: &Fields, flag: &str| Some(node.get("flags")?.split(',').any(|it| it == flag));
    let read_node = |node: &Fields| {
        Some((Address::named_by(sentinel, node.get("ip")?, node.get("port")?.parse().ok()?), has_flag(node, "s_down")?))
    };
    Some(Details {
        epoch: primary.get("config-epoch")?.parse().ok()?,
        is_failing_over: has_flag(&primary, "failover_in_progress")?,
        nodes: replicas.iter().chain([&primary]).map(read_node).collect::<Option<_>>()?,
    })
}
