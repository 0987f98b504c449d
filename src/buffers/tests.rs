use std::cell::Cell;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::*;

const ALICE: Digest = [1; 32];
const BOB: Digest = [2; 32];
const CAROL: Digest = [3; 32];

/// As many rooms of 10 bytes as the caller gets without waiting.
fn take_all(pool: &BufferPool, caller: Digest) -> Vec<Room> {
    let rooms = std::iter::repeat_with(|| pool.empty_room(Some(caller)));
    rooms.take_while(|room| room.grow(10).now_or_never().is_some()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_caller_leaves_as_much_as_it_takes_and_gets_one_overflow_place() {
    let pool = BufferPool::new(800);
    let taken = [ALICE, BOB, CAROL].map(|caller| take_all(&pool, caller));
    assert_eq!(taken.each_ref().map(Vec::len), [40 + 1, 20 + 1, 10]);
    drop(taken);
    let state = pool.state.lock();
    assert!(state.free == 800 && state.held.is_empty() && state.in_overflow.is_empty() && state.waiting.is_empty());
}

#[tokio::test(start_paused = true)]
async fn messages_that_grow_side_by_side_all_finish_within_the_bound() {
    let pool = BufferPool::new(100);
    let (in_memory, peak) = (Cell::new(0), Cell::new(0));
    let read = async |number: usize| {
        let room = pool.empty_room(Some([ALICE, BOB, CAROL][number % 3]));
        for bytes in 1..=80 {
            room.grow(bytes).await.unwrap();
            in_memory.update(|bytes| bytes + 1);
            peak.update(|peak| peak.max(in_memory.get()));
            sleep(Duration::from_millis(1)).await;
        }
        in_memory.update(|bytes| bytes - 80);
    };
    join_all((0..40).map(read)).await;
    assert!(peak.get() <= 100 + OVERFLOW_PLACES * 80);
}

#[tokio::test(start_paused = true)]
async fn a_message_holds_up_only_its_own_caller_and_only_for_a_while() {
    let pool = BufferPool::new(100);
    let _unread = take_all(&pool, ALICE);
    let (room, started) = (pool.empty_room(Some(ALICE)), Instant::now());
    assert_eq!(room.grow(10).await, Err(NoRoom));
    assert_eq!(started.elapsed(), ROOM_TIMEOUT);
    room.vacate();
    assert!(pool.is_holding_up(&ALICE) && !pool.is_holding_up(&BOB));
    room.complete(0);
    assert!(!pool.is_holding_up(&ALICE));
}

#[tokio::test(start_paused = true)]
async fn a_streams_message_is_handed_only_to_a_caller_who_has_room() {
    let pool = BufferPool::new(100);
    let _unread = take_all(&pool, ALICE);
    let room = pool.empty_room(None);
    room.grow(70).await.unwrap();
    assert_eq!(room.hand_over(ALICE, 70, false).await, Err(NoRoom));
    assert_eq!(room.hand_over(BOB, 70, false).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_message_waits_on_while_its_caller_keeps_reading() {
    let pool = BufferPool::new(0);
    let deliver = async |_| {
        let room = pool.empty_room(Some(ALICE));
        room.grow(10).await?;
        sleep(ROOM_TIMEOUT * 9 / 10).await;
        Ok::<_, NoRoom>(())
    };
    assert_eq!(join_all((0..9).map(deliver)).await.iter().flatten().count(), 7);
}
