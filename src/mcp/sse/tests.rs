use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn decode<'a>(
    limit: usize,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<Event>, Result<Option<Bytes>, TooLarge>) {
    let mut decoder = Decoder::new(limit);
    let mut events = Vec::new();
    for chunk in chunks {
        decoder.push(chunk);
        loop {
            match decoder.next_event() {
                Ok(Some(event)) => events.push(event),
                Ok(None) => break,
                Err(error) => return (events, Err(error)),
            }
        }
    }
    (events, Ok(decoder.last_id))
}

fn event(kind: &'static str, data: &'static str) -> Event {
    Event { kind: kind.into(), data: data.into() }
}

#[test]
fn every_line_ending_and_field_form_is_read() {
    let stream = "\u{feff}id: 1\r\ndata:\r\n\r\n: comment\nevent: endpoint\ndata:a\rdata\rdata:  b\r\rid: 2\ndata: cut";
    let (events, last_id) = decode(100, [stream.as_bytes()]);
    assert_eq!(events, [event("endpoint", "a\n\n b")]);
    assert_eq!(last_id, Ok(Some("1".into())), "an event that never ended is no place to resume from");
}

#[test]
fn neither_a_line_nor_a_run_of_comments_is_endless() {
    assert_eq!(decode(10, [&b"data: 123456"[..]]).1, Err(TooLarge));
    assert_eq!(decode(10, [&b":\n\n".repeat(9)[..]]).1, Err(TooLarge));
    assert_eq!(decode(10, [&b"data: 1\n\n".repeat(9)[..]]).0.len(), 9);
}

#[test]
fn pretty_json_stays_one_event() {
    assert_eq!(decode(100, [&encode(b"{\r\n\n\"a\": 1\n}")[..]]).0, [event("message", "{\"a\": 1}")]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn events_do_not_depend_on_where_the_bytes_are_cut(
        stream in "(data|event|id|retry|:| |\r|\n|\n\n|\r\n|\u{feff}|é|x|7|\0|data: x\n){0,60}",
        size in 1..9usize,
        limit in 5..200usize,
    ) {
        prop_assert_eq!(decode(limit, stream.as_bytes().chunks(size)), decode(limit, [stream.as_bytes()]));
    }
}
