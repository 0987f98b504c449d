//! Sorts out one stream that carries the answers to many calls.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::mcp::{Message, meta};
use crate::upstream::Failure;
use crate::upstream::protocol::encoding::next_id;
use crate::upstream::transport::inbound::Inbound;

/// Asides beyond this are dropped, so that there is always room for the response.
const QUEUE: usize = 2048;
/// A server may ask for roots before the client has opened a stream to be asked on.
const MAX_HELD: usize = 8;

pub(in crate::upstream) struct Demux {
    /// It serves several callers, so what names no call is nobody's.
    shared: bool,
    lines: Arc<Mutex<Lines>>,
}

#[derive(Default)]
struct Lines {
    /// By id, and so from oldest to newest. Each says whether a question could be about it.
    calls: BTreeMap<u64, (mpsc::Sender<Delivery>, bool)>,
    listeners: BTreeMap<u64, mpsc::Sender<Delivery>>,
    held: VecDeque<Inbound>,
    closed: Option<Failure>,
}

pub(in crate::upstream) enum Delivery {
    Aside(Inbound),
    Response(Inbound),
    Closed(Failure),
}

pub(in crate::upstream) struct Line {
    id: u64,
    deliveries: mpsc::Receiver<Delivery>,
    lines: Arc<Mutex<Lines>>,
}

impl Demux {
    pub(in crate::upstream) fn new(shared: bool) -> Self {
        Self { shared, lines: Arc::default() }
    }

    /// A line for the call with this id, or else one for what belongs to no call.
    pub(in crate::upstream) fn connect(&self, call: Option<u64>, takes_questions: bool) -> Result<Line, Failure> {
        let mut lines = self.lines.lock();
        lines.closed.clone().map_or(Ok(()), Err)?;
        let (sender, deliveries) = mpsc::channel(QUEUE);
        let id = call.unwrap_or_else(next_id);
        if call.is_some() {
            lines.calls.insert(id, (sender, takes_questions));
        } else {
            lines.held.drain(..).for_each(|question| aside(&sender, question));
            lines.listeners.insert(id, sender);
        }
        Ok(Line { id, deliveries, lines: self.lines.clone() })
    }

    /// Whether it was the response that a call waited for.
    pub(in crate::upstream) fn route(&self, inbound: Inbound) -> bool {
        let mut lines = self.lines.lock();
        let named_call = match &inbound.message {
            Message::Response { id, .. } => {
                let line = id.as_u64().and_then(|id| lines.calls.remove(&id));
                return line.is_some_and(|(line, _)| line.try_send(Delivery::Response(inbound)).is_ok());
            }
            Message::Notification { params, .. } => params
                .get(meta::PROGRESS_TOKEN)
                .or_else(|| params.get("_meta")?.get(meta::SUBSCRIPTION_ID))
                .map(Value::as_u64),
            Message::Request { .. } => None,
        };
        let newest = |asks| lines.calls.values().rfind(|call| call.1 == asks).map(|call| &call.0);
        let newest = newest(true).or(lines.listeners.values().next_back()).or(newest(false));
        match (&inbound.message, named_call) {
            (_, Some(id)) => {
                id.and_then(|id| lines.calls.get(&id)).into_iter().for_each(|(line, _)| aside(line, inbound.clone()))
            }
            (Message::Notification { method, .. }, _)
                if method.ends_with("/list_changed") || method.ends_with("/updated") =>
            {
                lines.listeners.values().for_each(|line| aside(line, inbound.clone()));
            }
            (Message::Notification { .. }, _) if self.shared => {}
            (Message::Request { method, .. }, _) if method == "roots/list" && !self.shared => {
                match lines.listeners.values().next_back().or(newest) {
                    Some(line) => aside(line, inbound),
                    None if lines.held.len() < MAX_HELD => lines.held.push_back(inbound),
                    None => {}
                }
            }
            // A shared process was offered no features, so whoever gets its question refuses it.
            _ => newest.into_iter().for_each(|line| aside(line, inbound.clone())),
        }
        false
    }

    pub(in crate::upstream) fn close(&self, failure: Failure) {
        let mut lines = self.lines.lock();
        *lines = Lines { closed: Some(lines.closed.take().unwrap_or(failure)), ..Lines::default() };
    }

    pub(in crate::upstream) fn is_closed(&self) -> bool {
        self.lines.lock().closed.is_some()
    }
}

fn aside(line: &mpsc::Sender<Delivery>, inbound: Inbound) {
    if line.capacity() > 1 {
        let _ = line.try_send(Delivery::Aside(inbound));
    }
}

impl Line {
    pub(in crate::upstream) async fn next(&mut self) -> Delivery {
        let delivery = self.deliveries.recv().await;
        delivery.unwrap_or_else(|| {
            Delivery::Closed(
                self.lines.lock().closed.clone().unwrap_or_else(|| Failure::unreachable("the stream ended")),
            )
        })
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut lines = self.lines.lock();
        lines.calls.remove(&self.id);
        lines.listeners.remove(&self.id);
    }
}
