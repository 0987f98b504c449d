//! The one place where a cleared request is handed to an upstream and its response is awaited.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::delivery::{Delivery, NotRun};
use super::events::pass_event_of_request;
use super::wait::{ClientLimits, Interruption, WaitLimits, await_response};
use crate::caller::Caller;
use crate::clearance::Cleared;
use crate::gateway::filter::Origin;
use crate::gateway::held::{Holder, HoldingClient};
use crate::gateway::refusal::{RequestError, messages};
use crate::gateway::request::{AuditRecord, Findings, RequestContext};
use crate::mcp::Reply;
use crate::upstream::{DroppedReply, Exchange, Failure, FailureKind, Peer, SendOutcome, ServerEvent, ServerReply};

/// How long past its deadline a request waits to learn what an answer says that found no room.
const OUTLINE_TIMEOUT: Duration = Duration::from_secs(5);
/// The same at a shutdown, where the outcome must still be recorded before the gateway exits.
const OUTLINE_TIMEOUT_AT_SHUTDOWN: Duration = Duration::from_secs(1);

pub(in crate::gateway) struct SendOptions<'a> {
    /// Progress restarts it.
    pub timeout: Duration,
    /// Nothing moves it, and nothing is sent after it.
    pub deadline: Instant,
    /// The request goes on after a timeout or a cancellation, because a retry will want its result.
    pub outlives_client: bool,
    /// The request has no effects, so it may be sent again after any 401.
    pub is_read: bool,
    /// The request carries answers to the server's questions, so the server may have acted in an earlier round.
    pub is_later_round: bool,
    /// Whether the decision to send still holds at the given time. It is asked until the request has left.
    pub still_holds: &'a (dyn Fn(Instant) -> bool + Sync),
    /// Says which filters apply to the notifications and questions of a call.
    pub origin: Option<Origin<'a>>,
    /// Holds a call open if its server asks a question that the client can answer only in another request.
    pub holder: Option<Holder<'a>>,
}

/// Sends a request that has no effects and takes one round. `None` means that the operation is outdated, and was not
/// sent.
pub(in crate::gateway) async fn forward_read(
    context: RequestContext<'_>,
    peer: &Peer,
    cleared: Cleared,
    record: &mut AuditRecord,
) -> Result<Option<Reply>, RequestError> {
    let settings = context.backend().settings();
    let options = SendOptions {
        timeout: settings.timeout(),
        deadline: Instant::now() + settings.max_duration(),
        outlives_client: false,
        is_read: true,
        is_later_round: false,
        still_holds: &|_| !context.is_outdated_for(peer.caller()),
        origin: None,
        holder: None,
    };
    match send(context, peer, cleared, options, record).await {
        Delivery::Answered(
            ServerReply::Complete(reply) | ServerReply::UrlElicitation(reply) | ServerReply::MissingCapability(reply),
        ) => Ok(Some(reply)),
        Delivery::Answered(ServerReply::InputRequired(_)) => {
            Err(Failure::unusable("it asks for input, which this request does not allow").into())
        }
        Delivery::NotRun(NotRun::Outdated) => Ok(None),
        Delivery::ReplyDropped { cause, .. } => Err(cause.into()),
        Delivery::NotRun(NotRun::Failed(failure)) | Delivery::Unknown(failure) => Err(failure.into()),
        Delivery::NotRun(NotRun::Cancelled) | Delivery::Abandoned => Err(RequestError::Cancelled),
    }
}

pub(in crate::gateway) async fn send(
    context: RequestContext<'_>,
    peer: &Peer,
    mut cleared: Cleared,
    options: SendOptions<'_>,
    record: &mut AuditRecord,
) -> Delivery {
    let span = record.span.as_ref().map(|span| {
        let (client_span, trace_context) = span.forward();
        cleared.add_trace_context(trace_context);
        client_span
    });
    let started = Instant::now();
    let delivery = match connect(context, peer, cleared, &options, started).await {
        Ok(mut exchange) => {
            if options.is_read {
                exchange.mark_as_read();
            }
            let of_events = Mutex::new(None);
            let holder = options.holder.filter(|_| exchange.is_in_hidden_session());
            let holding = holder.map(|holder| HoldingClient::new(context, holder, options.deadline, options.timeout));
            let client = holding.as_ref().map_or(context.client, |holding| holding);
            let running =
                run(RequestContext { client, ..context }, &exchange, peer.caller(), &options, record, &of_events);
            let mut delivery = tokio::select! {
                biased;
                Some(never) = OptionFuture::from(holding.as_ref().map(|it| it.attend_to_client(record))) => match never {},
                delivery = running => delivery,
            };
            if let Some(holding) = holding.as_ref().filter(|_| options.is_read) {
                delivery = holding.explain_failure(delivery);
            }
            if let Some(findings) = of_events.into_inner() {
                record.findings.add_filtered(&findings);
            }
            delivery
        }
        Err(not_run) => Delivery::NotRun(not_run),
    };
    if !matches!(delivery, Delivery::NotRun(NotRun::Failed(Failure { kind: FailureKind::CircuitOpen(_), .. }))) {
        *record.time_at_upstream.get_or_insert_default() += started.elapsed();
    }
    if let Some(span) = span {
        span.end(span_error(&delivery), record.findings.tool_exists);
    }
    delivery
}

/// Gets the circuit breaker's permit, the credentials, and a session or a process. Nothing of the request is sent.
async fn connect<'a>(
    context: RequestContext<'a>,
    peer: &'a Peer,
    cleared: Cleared,
    options: &SendOptions<'_>,
    now: Instant,
) -> Result<Exchange<'a>, NotRun> {
    let timeout = options.timeout.min(options.deadline - now);
    tokio::select! {
        biased;
        prepared = context.backend().upstream.prepare(peer, cleared, timeout) => prepared.map_err(NotRun::Failed),
        () = context.gateway.grace_expired.cancelled() => Err(NotRun::Failed(shutting_down())),
        () = context.client.cancellation().cancelled() => Err(NotRun::Cancelled),
    }
}

async fn run(
    context: RequestContext<'_>,
    exchange: &Exchange<'_>,
    caller: &Caller,
    options: &SendOptions<'_>,
    record: &AuditRecord,
    of_events: &Mutex<Option<Box<Findings>>>,
) -> Delivery {
    let client = context.client;
    let last_progress = Mutex::new(Instant::now());
    let was_asked = AtomicBool::new(false);
    let sink = |event: ServerEvent| {
        was_asked.fetch_or(matches!(event, ServerEvent::Question(_)), Relaxed);
        let is_progress =
            matches!(&event, ServerEvent::Notification { method, .. } if method == "notifications/progress");
        if is_progress && client.progress_token().is_some() {
            *last_progress.lock() = Instant::now();
        }
        // On a stream that several requests share, only progress says which of them it belongs to.
        let origin = options.origin.filter(|_| is_progress || exchange.has_own_stream());
        let findings = pass_event_of_request(context, caller, event, origin);
        of_events.lock().get_or_insert_default().add_filtered(&findings);
    };
    let last_activity = || {
        let progress = *last_progress.lock();
        client.last_owed_answer().map_or(progress, |owed| owed.max(progress))
    };

    // The request can leave only while it is polled, so a check before each poll comes before the send.
    let mut running = pin!(exchange.run(&sink));
    let mut response = pin!(poll_fn(|cx| {
        if !exchange.is_sent()
            && let Some(not_run) = reason_not_to_send(context, options)
        {
            return Poll::Ready(Delivery::NotRun(not_run));
        }
        running.as_mut().poll(cx).map(|outcome| match delivery_of(context, exchange, options, outcome) {
            // A write that has had an answer may have acted, so it must not start again.
            Delivery::Answered(ServerReply::UrlElicitation(error)) if !options.is_read && was_asked.load(Relaxed) => {
                Delivery::Answered(ServerReply::Complete(error))
            }
            delivery => delivery,
        })
    }));

    let mut limits = WaitLimits {
        deadline: options.deadline,
        shutdown: Some(&context.gateway.grace_expired),
        client: Some(ClientLimits {
            cancellation: client.cancellation(),
            idle_timeout: options.timeout,
            last_activity: &last_activity,
        }),
    };
    let mut may_extend_deadline = true;
    loop {
        let interruption = match await_response(response.as_mut(), limits).await {
            Ok(delivery) => return delivery,
            Err(interruption) => interruption,
        };
        // The time that an answer waits for room in the gateway is not held against the server.
        match interruption {
            Interruption::IdleTimeout if exchange.is_held_up() => {
                *last_progress.lock() = Instant::now();
                continue;
            }
            Interruption::Deadline | Interruption::Shutdown
                if exchange.is_held_up() && std::mem::take(&mut may_extend_deadline) =>
            {
                exchange.stop_holding_up(OUTLINE_TIMEOUT);
                if interruption == Interruption::Shutdown {
                    limits.shutdown = None;
                    limits.deadline = Instant::now() + OUTLINE_TIMEOUT_AT_SHUTDOWN;
                } else {
                    limits.deadline = Instant::now() + OUTLINE_TIMEOUT;
                }
                continue;
            }
            _ => {}
        }
        if matches!(interruption, Interruption::IdleTimeout | Interruption::Deadline) {
            exchange.record_timeout();
        }
        let goes_on = options.outlives_client && exchange.is_sent();
        match interruption {
            Interruption::Cancelled if goes_on => client.detach(RequestError::Cancelled, record),
            // A server need not say when a cancelled write has stopped, and the next call must not overlap it.
            Interruption::Cancelled if !options.is_read && exchange.has_turn() && exchange.is_sent() => {
                client.detach(RequestError::Cancelled, record);
                limits.deadline = limits.deadline.min(last_activity() + options.timeout);
            }
            Interruption::IdleTimeout if goes_on => client.detach(messages::still_running().into(), record),
            _ => return give_up(exchange, interruption),
        }
        limits.client = None;
    }
}

fn delivery_of(context: RequestContext, exchange: &Exchange, options: &SendOptions, outcome: SendOutcome) -> Delivery {
    match outcome {
        SendOutcome::Reply(reply) => match exchange.classify(reply, context.backend().settings().client_features()) {
            // Its room is not kept, since it may wait for a person.
            Ok(question @ ServerReply::InputRequired(_)) => Delivery::Answered(question),
            Ok(reply) => {
                if let Some(room) = exchange.take_reply_room() {
                    context.client.keep_until_sent(room);
                }
                Delivery::Answered(reply)
            }
            Err(failure) => Delivery::Unknown(failure),
        },
        SendOutcome::Dropped(DroppedReply::Complete { is_error }, cause) => Delivery::ReplyDropped { is_error, cause },
        // A server asks before it acts.
        SendOutcome::Dropped(DroppedReply::InputRequired, cause) if !options.is_later_round => {
            Delivery::NotRun(NotRun::Failed(cause))
        }
        SendOutcome::NotRun(failure) => Delivery::NotRun(NotRun::Failed(failure)),
        SendOutcome::Dropped(DroppedReply::InputRequired, failure) | SendOutcome::Unknown(failure) => {
            Delivery::Unknown(failure)
        }
    }
}

fn reason_not_to_send(context: RequestContext, options: &SendOptions) -> Option<NotRun> {
    let now = Instant::now();
    if context.client.cancellation().is_cancelled() {
        Some(NotRun::Cancelled)
    } else if now >= options.deadline {
        Some(NotRun::Failed(Failure::timeout()))
    } else {
        (!(options.still_holds)(now)).then_some(NotRun::Outdated)
    }
}

fn give_up(exchange: &Exchange, interruption: Interruption) -> Delivery {
    let failure = match interruption {
        Interruption::Cancelled => None,
        Interruption::IdleTimeout | Interruption::Deadline => Some(Failure::timeout()),
        Interruption::Shutdown => Some(shutting_down()),
    };
    if !exchange.is_sent() {
        return Delivery::NotRun(failure.map_or(NotRun::Cancelled, NotRun::Failed));
    }
    exchange.cancel();
    failure.map_or(Delivery::Abandoned, Delivery::Unknown)
}

/// The `error.type` of the client span.
fn span_error(delivery: &Delivery) -> Option<&'static str> {
    match delivery {
        Delivery::Answered(ServerReply::InputRequired(_)) => None,
        Delivery::Answered(
            ServerReply::Complete(reply) | ServerReply::UrlElicitation(reply) | ServerReply::MissingCapability(reply),
        ) => reply.is_error().then_some("tool_error"),
        Delivery::NotRun(NotRun::Failed(failure))
        | Delivery::Unknown(failure)
        | Delivery::ReplyDropped { cause: failure, .. } => {
            Some(messages::upstream_failure(failure.clone()).code.as_str())
        }
        Delivery::NotRun(NotRun::Cancelled | NotRun::Outdated) | Delivery::Abandoned => Some("cancelled"),
    }
}

fn shutting_down() -> Failure {
    Failure::unreachable("the gateway is stopping")
}
