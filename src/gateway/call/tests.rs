//! The stages of a call, without a socket.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::confirm::{ConfirmResult, confirm};
use super::decide::{Decision, Environment, decide};
use super::holds::Holds;
use super::rounds::{self, Progress, payment_at};
use crate::buffers::BufferPool;
use crate::caller::Caller;
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::clock::{millis, now_ms};
use crate::config::Template;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{Consent, Continuation, Findings, Operation, Payment, Resumption};
use crate::gateway::send::{Delivery, NotRun};
use crate::idempotency::{Claim, ClaimResult, Claimant, Takeover};
use crate::json::{self, RawObject};
use crate::limits::{Cause, CountRate, Reservations};
use crate::mcp::{Method, Params, Reply};
use crate::names::UpstreamName;
use crate::policy::{Authorized, Holder, Policy, RateLimit, TargetKind, TargetPolicy};
use crate::redact::Redactor;
use crate::store::{AttemptToken, RecordState, Store, StoreClient};
use crate::testing::{Command, Fault, MemoryStore, compile_policy};
use crate::upstream::{Failure, ServerReply};

const MINUTE: Duration = Duration::from_secs(60);

const POLICY: &str = r#"
rules:
  - { id: everyone, allow: { tools: ["*"] }, to: anyone }
  - { id: not-mallory, deny: { tools: ["*"] }, to: { subjects: [mallory] } }
  - { id: at-most-100, require: { tools: ["*"] }, when: args.amount <= 100 }
  - { id: ask-above-50, confirm: { tools: ["*"], with: user }, when: args.amount > 50 }
tools:
  "*": { inject: { user: "${caller.subject}" } }
  refund: { effect: write }
  transfer: { effect: write, idempotency: { on_tool_error: release } }
rate_limits:
  - { id: per-caller, tools: ["*"], calls: 10, per: 1m }
  - { id: per-amount, tools: ["*"], calls: 10, per: 1m, by: args.amount }
budgets:
  - { id: daily, tools: ["*"], sum: args.amount, max: 1000, per: 24h }
"#;

/// Records what a decision asks of it. Its server has every tool except `missing`.
struct FakeEnvironment {
    upstream: UpstreamName,
    policy: Arc<Policy>,
    /// The id of a rate limit that has no calls left.
    exhausted_rate: Option<&'static str>,
    steps: Mutex<Vec<String>>,
    memory: Arc<MemoryStore>,
    store: StoreClient,
}

impl CountRate for FakeEnvironment {
    async fn count(&self, rate: &RateLimit, _: Holder<'_>) -> Result<(), Cause> {
        self.steps.lock().push(format!("count {}", rate.limit.id));
        if self.exhausted_rate == Some(rate.limit.id.as_str()) {
            return Err(Cause::Rate { retry_after: MINUTE });
        }
        Ok(())
    }
}

impl Environment for FakeEnvironment {
    fn upstream(&self) -> &UpstreamName {
        &self.upstream
    }

    fn policy_for(&self, kind: TargetKind, name: &str) -> Arc<TargetPolicy> {
        self.policy.for_target(kind, name)
    }

    fn policy_for_operation(&self, tool: &TargetPolicy, operation: &str) -> Arc<TargetPolicy> {
        self.policy.operation(tool, operation)
    }

    fn lock_file(&self) -> Option<&LockFile> {
        None
    }

    async fn find_definition(&self, target: &Authorized) -> Result<Option<Arc<Tool>>, RequestError> {
        self.steps.lock().push("find tool".to_owned());
        let name = &*target.target().name;
        if name == "missing" {
            return Err(RequestError::invalid_params("Unknown tool"));
        }
        let properties = json!({ "amount": { "type": "integer" }, "user": { "type": "string" } });
        let definition = json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } });
        Ok(Tool::new(json::into_object(definition)).map(Arc::new))
    }

    async fn render(&self, _: &Template, _: &mut Redactor) -> Result<String, RequestError> {
        self.steps.lock().push("inject".to_owned());
        Ok("injected".to_owned())
    }
}

impl FakeEnvironment {
    fn new() -> Self {
        let memory = MemoryStore::new();
        Self {
            upstream: UpstreamName::new("orders"),
            policy: compile_policy(POLICY),
            exhausted_rate: None,
            steps: Mutex::default(),
            store: memory.client(),
            memory,
        }
    }

    async fn decide(&self, operation: &mut Operation) -> Result<Decision, RequestError> {
        decide(self, operation, chrono::Utc::now().fixed_offset(), &mut Findings::default()).await
    }

    /// Carries over what the previous round allows, decides, and gives the number of rate limits that counted.
    async fn rates_counted(&self, operation: &mut Operation) -> usize {
        self.steps.lock().clear();
        rounds::carry_over_rate_counts(&self.store, operation).await;
        self.decide(operation).await.unwrap();
        self.steps.lock().iter().filter(|step| step.starts_with("count")).count()
    }

    async fn confirm(
        &self,
        operation: &mut Operation,
        continues_write: bool,
        used: &mut Reservations,
    ) -> Result<ConfirmResult, RequestError> {
        let decision = self.decide(operation).await?;
        let takeover = continues_write.then(|| Takeover::of_next_round(AttemptToken::fresh(), 0));
        confirm(&self.store, &self.upstream, operation, &decision, takeover.as_ref(), used).await
    }

    async fn confirmation_outcome(&self, mut operation: Operation, continues_write: bool) -> &'static str {
        match self.confirm(&mut operation, continues_write, &mut Reservations::default()).await {
            Ok(ConfirmResult::Confirmed(confirmed)) if confirmed.by_person() => "confirmed",
            Ok(ConfirmResult::Confirmed(_)) => "not needed",
            Ok(ConfirmResult::Ask(_)) => "asks",
            Err(error) => error.outcome(),
        }
    }

    /// The continuation of the question that the gateway asks about [`large_call`].
    async fn ask(&self) -> Continuation {
        match self.confirm(&mut large_call(), false, &mut Reservations::default()).await.unwrap() {
            ConfirmResult::Ask(question) => question.continuation,
            ConfirmResult::Confirmed(_) => panic!("no question was asked"),
        }
    }

    async fn claim(&self, decision: &Decision, answering: Option<&AttemptToken>) -> Claim {
        let never = CancellationToken::new();
        let claimant = Claimant {
            store: &self.store,
            buffers: &BufferPool::new(1 << 20),
            upstream: &self.upstream,
            tool: &decision.authorized.target().name,
            caller: &Caller::new("idp", "alice"),
            answering,
            timeout: MINUTE,
            max_duration: MINUTE,
            interruptions: [&never, &never],
            held_attempts: None,
            verifier: None,
        };
        match decision.idempotency.claim(&claimant, "request", None).await.unwrap() {
            ClaimResult::Proceed(claim) => claim,
            ClaimResult::Answered(_) => panic!("the record has an answer"),
        }
    }

    /// Takes a confirmation, the claim and the budget, as a call does before it is sent.
    async fn hold(&self, decision: &Decision) -> Holds {
        let mut holds = Holds { claim: Some(self.claim(decision, None).await), ..Holds::default() };
        assert!(holds.consent.use_once(&self.store, "consent", "yes", MINUTE).await.unwrap());
        assert!(decision.charges.reserve(&self.store, |_| false, &mut holds.spending, &mut Vec::new()).await.is_ok());
        holds
    }

    async fn is_prepaid(&self, previous: &Continuation, claim: &Claim, spending: &mut Reservations) -> bool {
        let resumption = Resumption::carried_by_client(previous.clone(), RawObject::default());
        let payment = rounds::use_previous_payment(&self.store, Some(&resumption), claim, spending).await;
        payment.is_some_and(|payment| payment.includes("daily") && !payment.includes("other"))
    }

    async fn spent(&self, id: &str) -> f64 {
        let usage: Vec<_> = futures_util::TryStreamExt::try_collect(self.memory.budgets()).await.unwrap();
        usage.iter().filter(|usage| usage.counter.id == id).map(|usage| usage.spent).sum()
    }
}

fn raw(object: Value) -> RawObject {
    json::into_object(object).into()
}

fn call_by(subject: &str, tool: &str, arguments: Value) -> Operation {
    let arguments = json::into_object(arguments).into();
    let params = Params { arguments, meta: RawObject::default(), others: raw(json!({ "name": tool })) };
    let mut operation = Operation::new(Arc::new(Caller::new("idp", subject)), Method::CallTool, params);
    operation.can_ask_person = true;
    operation
}

fn no_progress() -> Progress {
    Progress { payment: Payment::default(), was_confirmed: false, approval_use: None, is_later_round: false }
}

fn small_call() -> Operation {
    call_by("alice", "quote", json!({ "amount": 5 }))
}

/// It needs a person's confirmation.
fn large_call() -> Operation {
    call_by("alice", "quote", json!({ "amount": 60 }))
}

fn keyed_call(tool: &str) -> Operation {
    call_by("alice", tool, json!({ "amount": 5, "idempotencyKey": "k" }))
}

fn resumed(mut operation: Operation, previous: &Continuation, answers: Value) -> Operation {
    operation.resumption = Some(Resumption::carried_by_client(previous.clone(), raw(answers)));
    operation
}

fn answered(asked: &Continuation, action: &str) -> Operation {
    resumed(large_call(), asked, json!({ "toolgate/confirm": { "action": action } }))
}

#[tokio::test]
async fn a_refusal_stops_the_decision_before_any_later_stage() {
    let all_steps = ["count per-caller", "find tool", "inject", "count per-amount"];
    for (subject, tool, amount, exhausted_rate, outcome, steps) in [
        ("mallory", "quote", json!(100), None, "FORBIDDEN", 0),
        ("mallory", "missing", json!("many"), Some("per-caller"), "FORBIDDEN", 0),
        ("alice", "missing", json!("many"), Some("per-caller"), "RATE_LIMITED", 1),
        ("alice", "missing", json!("many"), None, "INVALID_PARAMS", 2),
        ("alice", "quote", json!("many"), Some("per-amount"), "VALIDATION_ERROR", 3),
        // This write lacks its key.
        ("alice", "refund", json!(100), None, "VALIDATION_ERROR", 3),
        ("alice", "quote", json!(101), Some("per-amount"), "RATE_LIMITED", 4),
        ("alice", "quote", json!(101), None, "FORBIDDEN", 4),
        ("alice", "quote", json!(100), None, "allowed", 4),
    ] {
        let environment = FakeEnvironment { exhausted_rate, ..FakeEnvironment::new() };
        let decided = environment.decide(&mut call_by(subject, tool, json!({ "amount": amount }))).await;
        let case = format!("{subject} calls {tool} with {amount}");
        assert_eq!(decided.map_or_else(|error| error.outcome(), |_| "allowed"), outcome, "{case}");
        assert_eq!(*environment.steps.lock(), all_steps[..steps], "{case}");
    }
}

#[tokio::test]
async fn a_call_that_is_decided_again_is_not_counted_again() {
    let environment = FakeEnvironment::new();
    let mut operation = small_call();
    assert_eq!(environment.rates_counted(&mut operation).await, 2);
    assert_eq!(environment.rates_counted(&mut operation).await, 0);
}

#[tokio::test]
async fn only_a_yes_to_the_gateways_own_question_confirms_a_call() {
    let environment = FakeEnvironment::new();
    let asked = environment.ask().await;
    let asked_by_server = Continuation { consent: None, ..asked.clone() };
    for (operation, expected) in [
        (small_call(), "not needed"),
        (large_call(), "asks"),
        (Operation { can_ask_person: false, ..large_call() }, "CONFIRMATION_REQUIRED"),
        (resumed(large_call(), &asked, json!({})), "asks"),
        (answered(&asked_by_server, "accept"), "asks"),
        (answered(&environment.ask().await, "cancel"), "CONFIRMATION_DECLINED"),
        (answered(&environment.ask().await, "accept"), "confirmed"),
        (answered(&asked, "decline"), "CONFIRMATION_DECLINED"),
        (answered(&asked, "accept"), "asks"),
    ] {
        assert_eq!(environment.confirmation_outcome(operation, false).await, expected);
    }
}

#[tokio::test]
async fn a_yes_is_used_once_unless_it_is_given_back() {
    let environment = FakeEnvironment::new();
    let asked = environment.ask().await;
    let send_yes = async || environment.confirmation_outcome(answered(&asked, "accept"), false).await;
    environment.memory.fail_next(Command::Reserve, Fault::NotSent);
    assert_eq!(send_yes().await, "STORE_UNAVAILABLE");

    let mut used = Reservations::default();
    let first = environment.confirm(&mut answered(&asked, "accept"), false, &mut used).await;
    assert!(matches!(first, Ok(ConfirmResult::Confirmed(_))));
    assert_eq!(send_yes().await, "asks");

    used.give_back(&environment.store).await;
    assert_eq!(send_yes().await, "confirmed");
    assert_eq!(send_yes().await, "asks");
}

#[tokio::test]
async fn an_earlier_yes_to_a_keyed_write_covers_only_the_round_that_continues_it() {
    let environment = FakeEnvironment::new();
    let previous = Continuation {
        consent: Some(Consent::Given("yes".to_owned())),
        record_owner: Some(AttemptToken::fresh()),
        ..Continuation::default()
    };
    for (continues_write, expected) in [(true, "confirmed"), (false, "asks")] {
        let operation = resumed(large_call(), &previous, json!({}));
        assert_eq!(environment.confirmation_outcome(operation, continues_write).await, expected);
    }
}

#[tokio::test]
async fn a_rounds_rate_count_goes_to_the_first_request_that_answers() {
    let environment = FakeEnvironment::new();
    let asked = environment.ask().await;
    assert_eq!(environment.rates_counted(&mut resumed(large_call(), &asked, json!({}))).await, 2);
    environment.memory.fail_next(Command::Reserve, Fault::NotSent);
    assert_eq!(environment.rates_counted(&mut answered(&asked, "accept")).await, 2);
    assert_eq!(environment.rates_counted(&mut answered(&asked, "accept")).await, 0);
    assert_eq!(environment.rates_counted(&mut answered(&asked, "accept")).await, 2);
}

#[tokio::test]
async fn a_call_is_counted_again_after_ten_free_rounds() {
    let environment = FakeEnvironment::new();
    let mut operation = small_call();
    let mut counted_rounds = Vec::new();
    for round in 0..25 {
        if environment.rates_counted(&mut operation).await > 0 {
            counted_rounds.push(round);
        }
        operation = resumed(small_call(), &rounds::next_round(&operation, Payment::default()), json!({}));
    }
    assert_eq!(counted_rounds, [0, 11, 22]);
}

#[tokio::test]
async fn a_payment_covers_one_copy_of_the_next_round() {
    let environment = FakeEnvironment::new();
    let mut operation = small_call();
    let decision = environment.decide(&mut operation).await.unwrap();
    let claim = environment.claim(&decision, None).await;
    let previous = rounds::next_round(&operation, payment_at(now_ms, &decision.charges, 10 * MINUTE));

    let mut spending = Reservations::default();
    assert!(environment.is_prepaid(&previous, &claim, &mut spending).await);
    assert!(!environment.is_prepaid(&previous, &claim, &mut Reservations::default()).await);
    spending.give_back(&environment.store).await;
    assert!(environment.is_prepaid(&previous, &claim, &mut Reservations::default()).await);
}

#[tokio::test]
async fn a_payment_lasts_for_max_duration_or_a_hundredth_of_the_budgets_period() {
    let environment = FakeEnvironment::new();
    let mut operation = small_call();
    let decision = environment.decide(&mut operation).await.unwrap();
    let claim = environment.claim(&decision, None).await;
    // A hundredth of the period is 14.4 minutes.
    for (max_minutes, minutes_ago, expected) in [(5, 4, true), (5, 6, false), (60, 13, true), (60, 15, false)] {
        let paid_at = || now_ms() - millis(minutes_ago * MINUTE);
        let previous = rounds::next_round(&operation, payment_at(paid_at, &decision.charges, max_minutes * MINUTE));
        assert_eq!(environment.is_prepaid(&previous, &claim, &mut Reservations::default()).await, expected);
    }
}

#[tokio::test]
async fn a_keyed_writes_payment_covers_only_the_round_that_continues_it() {
    let environment = FakeEnvironment::new();
    let mut operation = keyed_call("refund");
    let decision = environment.decide(&mut operation).await.unwrap();
    let mut previous = rounds::next_round(&operation, payment_at(now_ms, &decision.charges, 10 * MINUTE));
    let question = Delivery::Answered(ServerReply::InputRequired(RawObject::default()));
    let mut holds = environment.hold(&decision).await;
    previous.record_owner = holds.settle(&environment.store, question, None, &no_progress(), 0).await.record_owner();

    let continuing = environment.claim(&decision, previous.record_owner.as_ref()).await;
    assert!(environment.is_prepaid(&previous, &continuing, &mut Reservations::default()).await);

    // The binding of a round does not cover a key in `_meta`, so the round can come with another key or with none.
    let other_key = call_by("alice", "refund", json!({ "amount": 5, "idempotencyKey": "other" }));
    for mut other in [other_key, small_call()] {
        let decision = environment.decide(&mut other).await.unwrap();
        let claim = environment.claim(&decision, previous.record_owner.as_ref()).await;
        assert!(!environment.is_prepaid(&previous, &claim, &mut Reservations::default()).await);
    }
}

#[test]
fn a_seal_of_an_earlier_version_has_paid_every_budget() {
    let sealed = json!({ "theirs": "s", "open": ["q"], "round": null, "paid_until": 5, "consent": null });
    let payment = serde_json::from_value::<Continuation>(sealed).unwrap().payment;
    assert!(payment.includes("daily") && payment.covers_until == 5);
}

#[tokio::test]
async fn a_call_keeps_what_it_holds_only_if_it_may_have_run() {
    use RecordState::{Done, Unknown, Waiting};
    let reply = |is_error| Reply::Result(raw(json!({ "content": [], "isError": is_error })));
    let complete = |is_error| Delivery::Answered(ServerReply::Complete(reply(is_error)));
    // The record, the amount that stays spent, and the uses of the confirmation. `transfer` releases after an error.
    for (tool, delivery, expected) in [
        ("refund", complete(false), (Some(Done), 5.0, 1.0)),
        ("refund", complete(true), (Some(Done), 5.0, 1.0)),
        ("transfer", complete(false), (Some(Done), 5.0, 1.0)),
        ("transfer", complete(true), (None, 0.0, 1.0)),
        ("refund", Delivery::Answered(ServerReply::InputRequired(RawObject::default())), (Some(Waiting), 5.0, 1.0)),
        ("transfer", Delivery::Answered(ServerReply::UrlElicitation(reply(true))), (Some(Waiting), 5.0, 1.0)),
        ("transfer", Delivery::Unknown(Failure::timeout()), (Some(Unknown), 5.0, 1.0)),
        ("refund", Delivery::Abandoned, (Some(Unknown), 5.0, 1.0)),
        ("refund", Delivery::NotRun(NotRun::Failed(Failure::timeout())), (None, 0.0, 0.0)),
        ("refund", Delivery::NotRun(NotRun::Cancelled), (None, 0.0, 0.0)),
        ("refund", Delivery::NotRun(NotRun::Outdated), (None, 0.0, 0.0)),
    ] {
        let environment = FakeEnvironment::new();
        let decision = environment.decide(&mut keyed_call(tool)).await.unwrap();
        let mut holds = environment.hold(&decision).await;
        let settings = decision.idempotency.settings();
        let owner = holds.settle(&environment.store, delivery, settings, &no_progress(), 0).await.record_owner();
        holds.give_back(&environment.store).await;

        let record = environment.memory.lookup(decision.idempotency.record_id().unwrap()).await.unwrap();
        let state = record.as_ref().map(|record| record.state);
        assert_eq!((state, environment.spent("daily").await, environment.spent("consent").await), expected);
        assert_eq!(owner, record.map(|record| record.owner));
    }
}

#[tokio::test]
async fn a_charge_whose_response_was_lost_is_given_back() {
    let environment = FakeEnvironment::new();
    let decision = environment.decide(&mut small_call()).await.unwrap();
    let mut holds = Holds::default();
    environment.memory.fail_next(Command::Reserve, Fault::ResponseLost);
    assert!(
        decision.charges.reserve(&environment.store, |_| false, &mut holds.spending, &mut Vec::new()).await.is_err()
    );
    assert_eq!(environment.spent("daily").await, 5.0);
    holds.give_back(&environment.store).await;
    assert_eq!(environment.spent("daily").await, 0.0);
}
