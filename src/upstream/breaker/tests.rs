use tokio::time::advance;

use super::*;
use crate::yaml::HumanDuration;

const ALICE: Digest = [1; 32];
const BOB: Digest = [2; 32];
const CAROL: Digest = [3; 32];

fn breakers() -> Breakers {
    Breakers::new(BreakerSettings::default(), true)
}

fn admit<'a>(breakers: &'a Breakers, tool: &str, caller: Digest) -> BreakerPermit<'a> {
    breakers.admit(Some(tool.into()), caller).unwrap()
}

fn fail(breakers: &Breakers, tool: &str, caller: Digest, kind: FailureKind, times: usize) {
    for _ in 0..times {
        admit(breakers, tool, caller).record(Some(kind));
    }
}

/// How long the caller is told to wait. `None` if the call is let through.
fn wait(breakers: &Breakers, tool: &str, caller: Digest) -> Option<Duration> {
    match breakers.admit(Some(tool.into()), caller).err()?.kind {
        FailureKind::CircuitOpen(wait) => Some(wait),
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn one_callers_failures_stop_that_caller_at_that_tool() {
    for kind in [FailureKind::Timeout, FailureKind::ServerError, FailureKind::Unreachable] {
        let breakers = breakers();
        fail(&breakers, "a", ALICE, kind, 5);
        assert_eq!(wait(&breakers, "a", ALICE), Some(OUTAGE_DELAY));
        assert_eq!((wait(&breakers, "b", ALICE), wait(&breakers, "a", BOB)), (None, None));
        assert_eq!(Vec::from_iter(breakers.states()), [(String::new(), false), ("a".to_owned(), true)]);

        admit(&breakers, "a", BOB).record(None);
        assert!(wait(&breakers, "a", ALICE).is_some());
        advance(OUTAGE_DELAY + CALLER_GONE_AFTER).await;
        assert!(!breakers.states()["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_failures_of_several_callers_stop_the_tool_and_no_other() {
    let breakers = breakers();
    fail(&breakers, "a", ALICE, FailureKind::Unreachable, 3);
    fail(&breakers, "a", BOB, FailureKind::Unreachable, 1);
    fail(&breakers, "a", ALICE, FailureKind::Unreachable, 1);
    assert_eq!(wait(&breakers, "a", CAROL), None);
    fail(&breakers, "a", BOB, FailureKind::Unreachable, 1);
    assert_eq!((wait(&breakers, "a", CAROL), wait(&breakers, "b", CAROL)), (Some(OUTAGE_DELAY), None));
}

#[tokio::test(start_paused = true)]
async fn a_stopped_callers_probes_do_not_count_against_the_tool() {
    let breakers = breakers();
    fail(&breakers, "a", ALICE, FailureKind::Unreachable, 5);
    admit(&breakers, "a", BOB).record(None);
    for _ in 0..10 {
        advance(OUTAGE_DELAY).await;
        fail(&breakers, "a", ALICE, FailureKind::Unreachable, 1);
    }
    fail(&breakers, "a", BOB, FailureKind::Unreachable, 1);
    assert_eq!(wait(&breakers, "a", CAROL), None);
}

#[tokio::test(start_paused = true)]
async fn failed_connections_stop_everything_until_a_probe_has_been_sent() {
    let breakers = Breakers::new(BreakerSettings { failures: 5, open_for: Some(HumanDuration::secs(3600)) }, true);
    fail(&breakers, "a", ALICE, FailureKind::NoConnection, 5);
    assert_eq!(wait(&breakers, "b", BOB), Some(OUTAGE_DELAY));
    assert!(breakers.admit(None, BOB).is_err());

    advance(OUTAGE_DELAY).await;
    let mut probe = admit(&breakers, "a", ALICE);
    assert!(wait(&breakers, "b", BOB).is_some());
    probe.note_sent();
    assert_eq!((wait(&breakers, "a", ALICE), wait(&breakers, "b", BOB)), (None, None));
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_fails_while_others_answer_is_stopped_for_longer() {
    let breakers = breakers();
    fail(&breakers, "a", ALICE, FailureKind::Timeout, 5);
    advance(OUTAGE_DELAY).await;
    admit(&breakers, "b", BOB).record(None);
    fail(&breakers, "a", ALICE, FailureKind::Timeout, 1);
    assert_eq!(wait(&breakers, "a", ALICE), Some(TOOL_DELAY));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_being_answered_lets_others_through_until_the_next_failure() {
    let breakers = breakers();
    fail(&breakers, "a", ALICE, FailureKind::Timeout, 5);
    advance(OUTAGE_DELAY).await;
    let mut probe = admit(&breakers, "a", ALICE);
    assert!(wait(&breakers, "a", ALICE).is_some());
    probe.note_answering();
    assert_eq!(wait(&breakers, "a", ALICE), None);
    probe.record(Some(FailureKind::Timeout));
    assert!(wait(&breakers, "a", ALICE).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_silent_probe_holds_others_back_for_one_delay_and_an_abandoned_one_not_at_all() {
    let breakers = breakers();
    fail(&breakers, "a", ALICE, FailureKind::Unreachable, 5);
    advance(OUTAGE_DELAY).await;
    drop(admit(&breakers, "a", ALICE));
    let _silent = admit(&breakers, "a", ALICE);
    advance(OUTAGE_DELAY).await;
    admit(&breakers, "a", ALICE).record(None);
    assert!(!admit(&breakers, "a", ALICE).is_probe());
}

#[tokio::test(start_paused = true)]
async fn a_reply_resets_the_count_and_the_gateways_own_failures_leave_it() {
    let breakers = breakers();
    fail(&breakers, "a", ALICE, FailureKind::Timeout, 4);
    admit(&breakers, "a", ALICE).record(None);
    fail(&breakers, "a", ALICE, FailureKind::Timeout, 4);
    for kind in [FailureKind::Overloaded, FailureKind::OutOfResources, FailureKind::CredentialUnavailable] {
        fail(&breakers, "a", ALICE, kind, 5);
    }
    fail(&breakers, "a", ALICE, FailureKind::Timeout, 1);
    assert!(wait(&breakers, "a", ALICE).is_some());
}

#[tokio::test(start_paused = true)]
async fn separate_processes_have_no_common_breaker() {
    let breakers = Breakers::new(BreakerSettings::default(), false);
    for caller in [ALICE, BOB] {
        fail(&breakers, "a", caller, FailureKind::NoConnection, 10);
        fail(&breakers, "a", caller, FailureKind::Timeout, 5);
    }
    assert_eq!(wait(&breakers, "a", CAROL), None);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_fails_at_many_tools_pushes_out_only_their_own_circuits() {
    let breakers = breakers();
    fail(&breakers, "bobs", BOB, FailureKind::Timeout, 5);
    fail(&breakers, "alices", ALICE, FailureKind::Timeout, 5);
    fail(&breakers, "everyones", ALICE, FailureKind::Timeout, 3);
    fail(&breakers, "everyones", BOB, FailureKind::Timeout, 2);
    for tool in 0..table::MAX_CIRCUITS {
        fail(&breakers, &tool.to_string(), ALICE, FailureKind::Timeout, 1);
    }
    assert_eq!(breakers.circuits.lock().by_scope.iter().count(), table::MAX_CIRCUITS);
    assert_eq!(wait(&breakers, "alices", ALICE), None);
    assert!(wait(&breakers, "bobs", BOB).is_some() && wait(&breakers, "everyones", CAROL).is_some());

    fail(&breakers, "carols", CAROL, FailureKind::Timeout, 5);
    assert!(wait(&breakers, "carols", CAROL).is_some() && wait(&breakers, "bobs", BOB).is_some());
}
