//! Sends a request upstream and waits: for its ending, its timeout, or its client's cancellation.

use std::pin::pin;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::context::Context;
use super::continuation::{Round, State};
use super::explain;
use super::refusal::{Code, Outcome, Stop};
use super::relay::Relay;
use crate::json::{Lookup, Object, lookup};
use crate::limits::Spending;
use crate::mcp::headers::Headers;
use crate::mcp::{Method, Reply, RpcError, meta};
use crate::redact::Redactor;
use crate::upstream::{Exchange, Failure, FailureKind, SendOutcome};

/// A request for the upstream, while its parameters are still a tree.
pub(super) struct Outgoing<'a> {
    pub method: Method,
    pub params: Object,
    pub tool: Option<&'a str>,
    pub headers: Headers,
    pub redactor: Redactor,
}

impl Outgoing<'_> {
    pub(super) fn new(method: Method, params: Object) -> Self {
        Self { method, params, tool: None, headers: Headers::new(), redactor: Redactor::default() }
    }

    fn encode(mut self, trace_headers: Headers) -> crate::upstream::Outgoing {
        let meta = lookup::take(&mut self.params, "_meta").map(crate::json::into_object).unwrap_or_default();
        crate::upstream::Outgoing {
            method: self.method,
            params: self.params.into(),
            meta: meta.into(),
            tool: self.tool.map(Into::into),
            headers: trace_headers,
            param_headers: self.headers,
            redactor: self.redactor,
        }
    }
}

/// What becomes of a request that its client no longer waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interest {
    /// It is cancelled.
    Attached,
    /// It goes on until `max_duration`, because a retry will want its result.
    Detached,
}

impl Context<'_> {
    /// For a request that has no effects and takes one round.
    pub(super) async fn forward(&self, mut outgoing: Outgoing<'_>) -> Outcome {
        outgoing.params.retain(|key, _| key != "requestState" && key != "inputResponses");
        let reply = self.ask_upstream(outgoing).await?;
        self.hand_on(reply, &Round::default(), State::default).map_err(|failure| self.failed(&failure))
    }

    pub(super) async fn ask_upstream(&self, outgoing: Outgoing<'_>) -> Outcome {
        self.answer_to_read(self.send_attached(outgoing, self.endpoint.upstream.settings.timeout()).await?)
    }

    pub(super) async fn send_attached(&self, outgoing: Outgoing<'_>, patience: Duration) -> Result<SendOutcome, Stop> {
        let deadline = Instant::now() + self.endpoint.upstream.settings.max_duration();
        self.send(outgoing, patience, deadline, Interest::Attached).await
    }

    /// Progress restarts `patience`, and nothing moves `deadline`. Only an attached request is stopped.
    pub(super) async fn send(
        &self,
        mut outgoing: Outgoing<'_>,
        patience: Duration,
        deadline: Instant,
        interest: Interest,
    ) -> Result<SendOutcome, Stop> {
        strip(&mut outgoing.params);
        let relay = Relay::of_request(self, &outgoing.params);
        let mut trace_headers = Headers::new();
        let (span, trace_context) = self.span.get().map(|span| span.forward()).unzip();
        for (key, value) in trace_context.into_iter().flatten() {
            trace_headers.extend(value.parse().map(|value| (http::HeaderName::from_static(key), value)));
            meta::of(&mut outgoing.params).insert(key.to_owned(), value.into());
        }
        let outgoing = outgoing.encode(trace_headers);
        let started = Instant::now();
        let prepared = {
            let preparing =
                pin!(self.endpoint.upstream.prepare(&self.peer, outgoing, patience.min(deadline - started)));
            self.gateway.out_of_time.run_until_cancelled(preparing).await
        };
        let ending = match prepared.unwrap_or_else(|| Err(stopping())) {
            Err(failure) => Ok(SendOutcome::NotRun(failure)),
            Ok(_) if Instant::now() >= deadline => Ok(SendOutcome::NotRun(Failure::timeout())),
            Ok(exchange) => self.attend(&exchange, &relay, patience, deadline, interest).await,
        };
        if !matches!(ending, Ok(SendOutcome::NotRun(Failure { kind: FailureKind::CircuitOpen(_), .. }))) {
            self.trail.lock().at_upstream = Some(started.elapsed());
        }
        span.inspect(|span| {
            span.end(match &ending {
                Ok(SendOutcome::Reply(reply)) => reply.is_error().then_some("tool_error"),
                Ok(SendOutcome::NotRun(failure) | SendOutcome::Unknown(failure)) => {
                    Some(explain::failure(failure).code.as_str())
                }
                Err(stop) => Some(stop.label()),
            });
        });
        ending
    }

    async fn attend(
        &self,
        exchange: &Exchange<'_>,
        relay: &Relay<'_>,
        patience: Duration,
        deadline: Instant,
        interest: Interest,
    ) -> Result<SendOutcome, Stop> {
        let sink = |event| relay.pass(event);
        let mut running = pin!(exchange.run(&sink));
        let mut is_awaited = true;
        let given_up = loop {
            let due = if is_awaited { deadline.min(relay.quiet_since() + patience) } else { deadline };
            let stop = tokio::select! {
                biased;
                ending = &mut running => return Ok(ending),
                () = self.gateway.out_of_time.cancelled() => break stopping(),
                () = self.cancellation().cancelled(), if is_awaited => Stop::Cancelled,
                () = tokio::time::sleep_until(due) => {
                    if due < deadline && relay.quiet_since() + patience > Instant::now() {
                        continue;
                    }
                    exchange.record_timeout();
                    if due == deadline || interest == Interest::Attached {
                        break Failure::timeout();
                    }
                    let hint = "It may still be running. Send it again unchanged to get its result.".to_owned();
                    Code::UpstreamTimeout.because("The server has not answered yet.").hint(hint).into()
                }
            };
            if interest == Interest::Attached {
                exchange.cancel();
                return Err(stop);
            }
            is_awaited = false;
            self.conclude(Err(stop));
            relay.withdraw_questions();
        };
        exchange.cancel();
        Ok(SendOutcome::Unknown(given_up))
    }

    pub(super) async fn give_back_unless_run(&self, ending: &Result<SendOutcome, Stop>, spending: Spending) {
        if let Ok(SendOutcome::NotRun(_)) = ending {
            Box::pin(spending.give_back(&self.gateway.ledger)).await;
        }
    }

    /// A reply that cannot be handed on leaves open what the server did.
    pub(super) fn vet(&self, ending: SendOutcome, round: &Round, next: impl FnOnce() -> State) -> SendOutcome {
        match ending {
            SendOutcome::Reply(reply) => {
                self.hand_on(reply, round, next).map_or_else(SendOutcome::Unknown, SendOutcome::Reply)
            }
            ending => ending,
        }
    }

    pub(super) fn answer_to_read(&self, ending: SendOutcome) -> Outcome {
        match ending.into_reply().map_err(|failure| self.failed(&failure))? {
            Reply::Error(error) if self.revision.is_stateless() => match error.code {
                RpcError::MISSING_CAPABILITY => Err(Stop::Protocol(StatusCode::BAD_REQUEST, error.into())),
                RpcError::METHOD_NOT_FOUND if self.method != Method::CallTool => {
                    Err(Stop::Protocol(StatusCode::NOT_FOUND, error.into()))
                }
                _ => Ok(Reply::Error(error)),
            },
            reply => Ok(reply),
        }
    }

    /// Once a write was sent, the status is 200: some clients send it again after a 400 or a 404.
    pub(super) fn answer_to_write(&self, ending: SendOutcome, upstream_deduplicates: bool) -> Outcome {
        let tool = self.trail.lock().tool.clone();
        self.gateway.metrics.write_ended(&self.endpoint.name, tool, matches!(ending, SendOutcome::Unknown(_)));
        match ending {
            SendOutcome::Reply(reply) => Ok(reply),
            SendOutcome::NotRun(failure) => Err(self.failed(&failure)),
            SendOutcome::Unknown(failure) => {
                self.log(&failure);
                Err(Stop::Refused(match failure.kind {
                    FailureKind::Timeout if upstream_deduplicates => explain::failure(&failure),
                    _ if upstream_deduplicates => {
                        Code::UpstreamUnavailable.because("The server gave no usable answer.")
                    }
                    _ => explain::unknown("The call was sent but got no usable answer"),
                }))
            }
        }
    }
}

fn stopping() -> Failure {
    Failure::unreachable("the gateway is stopping")
}

/// Takes out what is meant for the gateway, and what asks for tasks, which are not carried.
fn strip(params: &mut Object) {
    lookup::take(params, "task");
    if let Some(own) = params.member_mut("_meta").and_then(|own| own.as_object_mut()) {
        own.retain(|key, _| !key.starts_with("toolgate/") && key != meta::RELATED_TASK);
    }
}
