use super::*;

const FIRST: Option<SessionTag> = Some([1; 32]);
const SECOND: Option<SessionTag> = Some([2; 32]);
const QUESTION: &str = r#"{"jsonrpc":"2.0","id":"q","method":"elicitation/create"}"#;
const LOG: &str = r#"{"jsonrpc":"2.0","method":"notifications/message"}"#;

fn route(demux: &Demux, message: &'static str) -> Routed {
    demux.route(Inbound::parse(message.into()).unwrap())
}

/// Opens a call for each of `calls` and a listener for each of `listeners`. Gives the indices, in that order, of those
/// that receive the message.
fn recipients(calls: &[Option<SessionTag>], listeners: &[Option<SessionTag>], message: &'static str) -> Vec<usize> {
    let demux = Demux::new(false);
    let calls = (0..).zip(calls).map(|(id, session)| demux.register_request(id, Method::CallTool, *session));
    let listeners = listeners.iter().map(|session| demux.register_listener(*session));
    let receivers = Vec::from_iter(calls.chain(listeners).map(Result::unwrap));
    let is_unclaimed = route(&demux, message) == Routed::UnclaimedQuestion;
    let found = Vec::from_iter((0..receivers.len()).filter(|index| !receivers[*index].queue.is_empty()));
    assert_eq!(is_unclaimed, message == QUESTION && found.is_empty());
    found
}

#[test]
fn a_question_goes_to_the_only_session_that_it_can_be_about() {
    assert_eq!(recipients(&[FIRST], &[FIRST, SECOND], QUESTION), [0]);
    assert_eq!(recipients(&[FIRST, FIRST], &[SECOND], QUESTION), [1]);
    assert_eq!(recipients(&[], &[FIRST], QUESTION), [0]);
    assert!(recipients(&[FIRST, SECOND], &[FIRST, SECOND], QUESTION).is_empty());
    assert!(recipients(&[], &[FIRST, SECOND], QUESTION).is_empty());
}

#[test]
fn a_log_message_goes_to_the_only_call_or_to_the_stream_of_the_only_session() {
    assert_eq!(recipients(&[None], &[], LOG), [0]);
    assert_eq!(recipients(&[FIRST, FIRST], &[FIRST, SECOND], LOG), [2]);
    assert!(recipients(&[None, None], &[], LOG).is_empty());
    assert!(recipients(&[FIRST, SECOND], &[FIRST, SECOND], LOG).is_empty());
}

#[test]
fn what_follows_one_sessions_call_is_not_given_to_anothers_stream() {
    let demux = Demux::new(false);
    let listener = demux.register_listener(SECOND).unwrap();
    drop(demux.register_request(1, Method::CallTool, FIRST));
    route(&demux, LOG);
    assert!(listener.queue.is_empty());
}

#[test]
fn a_server_may_be_busy_only_with_an_earlier_call_that_is_within_its_timeout() {
    let demux = Demux::new(false);
    let [_earlier, given_up, _later] = [1, 2, 3].map(|id| demux.register_request(id, Method::CallTool, None));
    drop(given_up);
    assert!(demux.may_be_busy());
    demux.note_overdue(1);
    assert!(!demux.may_be_busy());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_given_up_leaves_doubt_until_it_is_answered_or_a_minute_has_passed() {
    let demux = Demux::new(false);
    let _open = demux.register_request(1, Method::CallTool, SECOND);
    drop(demux.register_request(2, Method::CallTool, FIRST));
    assert_eq!(route(&demux, QUESTION), Routed::UnclaimedQuestion);
    route(&demux, r#"{"jsonrpc":"2.0","id":2,"result":{}}"#);
    assert_eq!(route(&demux, QUESTION), Routed::Unsolicited);

    drop(demux.register_request(3, Method::CallTool, FIRST));
    tokio::time::advance(ABANDONED_CALL_LIFETIME).await;
    drop(demux.register_request(4, Method::CallTool, SECOND));
    assert_eq!(route(&demux, QUESTION), Routed::Unsolicited);
}
