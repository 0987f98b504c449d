//! Shares the memory for large answers among callers, so that the answers take turns and none waits for ever.
//!
//! A message gets room in the pool while its owner then holds no more than stays free. So one caller gets at most half
//! of the pool, two get a third each, and some is always left for a newcomer.
//!
//! A message that finds no room waits, with what it has read so far, and its sender waits with it. Such messages could
//! all end up waiting for each other. So there are also a few overflow places, each for one whole message of any size.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::crypto::digest::Digest;

/// An owner gets at most one of them, so a client that reads slowly leaves the other to everyone else.
const OVERFLOW_PLACES: usize = 2;
/// How long a caller's message waits for room, unless its owner's other messages are being delivered meanwhile.
const ROOM_TIMEOUT: Duration = Duration::from_secs(10);
/// While they are, it waits up to this many times as long.
const MAX_WAITS: usize = 6;
/// How long a message on a stream that callers share waits for room. Others' messages may be waiting behind it.
const SHARED_STREAM_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct BufferPool {
    capacity: usize,
    state: Arc<Mutex<PoolState>>,
}

/// The memory of one message. It is released on drop.
pub(crate) struct Room {
    state: Arc<Mutex<PoolState>>,
    id: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct NoRoom;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Caller(Digest),
    /// A message whose caller is not known yet, such as one from a shared process. It is named by the id of its room.
    Stream(u64),
}

#[derive(Default)]
struct PoolState {
    free: usize,
    /// The owners that have an overflow place.
    in_overflow: Vec<Owner>,
    /// The bytes that each owner holds in the pool.
    held: HashMap<Owner, usize>,
    rooms: HashMap<u64, RoomState>,
    /// By the id of their room, so the oldest message comes first.
    waiting: BTreeMap<u64, Waiter>,
    /// The callers whose messages do not wait for room, and until when.
    in_a_hurry: HashMap<Digest, Instant>,
    last_id: u64,
}

#[derive(Clone, Copy)]
struct RoomState {
    owner: Owner,
    place: Place,
    /// The message has had to wait, and is not yet complete.
    is_held_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Pool { bytes: usize },
    Overflow,
}

struct Waiter {
    owner: Owner,
    bytes: usize,
    /// One of the owner's messages has been delivered since the waiter last looked.
    has_moved_up: bool,
    /// Dropped to end the wait.
    wake: Option<oneshot::Sender<()>>,
}

impl BufferPool {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, state: Arc::new(Mutex::new(PoolState { free: capacity, ..PoolState::default() })) }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// `caller` is the identity of the caller who gets the message, if that is known yet.
    pub(crate) fn empty_room(&self, caller: Option<Digest>) -> Room {
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        let owner = caller.map_or(Owner::Stream(id), Owner::Caller);
        state.rooms.insert(id, RoomState { owner, place: Place::Pool { bytes: 0 }, is_held_up: false });
        Room { state: self.state.clone(), id }
    }

    /// Whether a message that may be for this caller is late for lack of room.
    pub(crate) fn is_holding_up(&self, caller: &Digest) -> bool {
        self.state.lock().rooms.values().any(|room| room.is_held_up && room.owner.may_be(caller))
    }

    /// Those messages wait no longer, and nor do the caller's further ones for `duration`.
    pub(crate) fn stop_holding_up(&self, caller: &Digest, duration: Duration) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.in_a_hurry.retain(|_, until| *until > now);
        state.in_a_hurry.insert(*caller, now + duration);
        for waiter in state.waiting.values_mut().filter(|waiter| waiter.owner.may_be(caller)) {
            waiter.wake = None;
        }
    }
}

impl Owner {
    fn may_be(&self, caller: &Digest) -> bool {
        !matches!(self, Self::Caller(other) if other != caller)
    }
}

impl Room {
    /// Makes sure that there is room for `bytes` in all.
    pub(crate) async fn grow(&self, bytes: usize) -> Result<(), NoRoom> {
        let owner = self.owner();
        match owner {
            Owner::Caller(_) => self.wait_for_place(owner, bytes, ROOM_TIMEOUT, MAX_WAITS).await,
            Owner::Stream(_) => self.wait_for_place(owner, bytes, SHARED_STREAM_TIMEOUT, 1).await,
        }
    }

    /// Counts a complete message of `bytes` against the caller who gets it.
    pub(crate) async fn hand_over(&self, caller: Digest, bytes: usize, may_wait: bool) -> Result<(), NoRoom> {
        if self.owner() != Owner::Caller(caller) {
            self.wait_for_place(Owner::Caller(caller), bytes, SHARED_STREAM_TIMEOUT, usize::from(may_wait)).await?;
            self.complete(bytes);
        }
        Ok(())
    }

    /// The message is whole, and has `bytes`.
    pub(crate) fn complete(&self, bytes: usize) {
        let mut state = self.state.lock();
        let mut room = state.take_out(self.id);
        if let Place::Pool { bytes: reserved } = &mut room.place {
            *reserved = bytes.min(*reserved);
        }
        state.put_in(self.id, RoomState { is_held_up: false, ..room });
        state.serve_waiters();
    }

    /// The message is dropped as it arrives, and needs no more memory.
    pub(crate) fn vacate(&self) {
        let mut state = self.state.lock();
        let room = state.take_out(self.id);
        state.put_in(self.id, RoomState { place: Place::Pool { bytes: 0 }, ..room });
        state.serve_waiters();
    }

    fn owner(&self) -> Owner {
        self.state.lock().rooms[&self.id].owner
    }

    /// Waits for `timeout`, and up to `max_waits` times as long while the owner's other messages are being delivered.
    async fn wait_for_place(
        &self,
        owner: Owner,
        bytes: usize,
        timeout: Duration,
        max_waits: usize,
    ) -> Result<(), NoRoom> {
        let (wake, mut woken) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.try_place(self.id, owner, bytes) {
                // A message that has moved to an overflow place, or to another owner, leaves room behind.
                state.serve_waiters();
                return Ok(());
            }
            state.rooms.entry(self.id).and_modify(|room| room.is_held_up = true);
            if matches!(owner, Owner::Caller(caller) if state.in_a_hurry.get(&caller) > Some(&Instant::now())) {
                return Err(NoRoom);
            }
            state.waiting.insert(self.id, Waiter { owner, bytes, has_moved_up: false, wake: Some(wake) });
        }
        for _ in 0..max_waits {
            let has_timed_out = tokio::time::timeout(timeout, &mut woken).await.is_err();
            let mut state = self.state.lock();
            let has_moved_up = state.waiting.get_mut(&self.id).is_some_and(|it| std::mem::take(&mut it.has_moved_up));
            if !(has_timed_out && has_moved_up) {
                break;
            }
        }
        self.state.lock().waiting.remove(&self.id).map_or(Ok(()), |_| Err(NoRoom))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.waiting.remove(&self.id);
        let room = state.take_out(self.id);
        if room.place != (Place::Pool { bytes: 0 }) {
            for waiter in state.waiting.values_mut().filter(|waiter| waiter.owner == room.owner) {
                waiter.has_moved_up = true;
            }
        }
        state.serve_waiters();
    }
}

impl PoolState {
    /// Returns false, and changes nothing, if there is no place.
    fn try_place(&mut self, id: u64, owner: Owner, bytes: usize) -> bool {
        let room = self.rooms[&id];
        let (own_bytes, own_overflow) = match room.place {
            Place::Pool { bytes } => (bytes, 0),
            Place::Overflow => (0, 1),
        };
        let is_same_owner = room.owner == owner;
        if is_same_owner && room.place == Place::Overflow {
            return true;
        }
        let held_beside = self.held.get(&owner).unwrap_or(&0) - if is_same_owner { own_bytes } else { 0 };
        let left_free = (self.free + own_bytes).checked_sub(bytes);
        let place = if left_free.is_some_and(|left_free| held_beside + bytes <= left_free) {
            Place::Pool { bytes }
        } else if self.in_overflow.len() - own_overflow < OVERFLOW_PLACES && !self.in_overflow.contains(&owner) {
            Place::Overflow
        } else {
            return false;
        };
        self.take_out(id);
        self.put_in(id, RoomState { owner, place, ..room });
        true
    }

    /// One message's move can make room for an older one, so this goes on until nothing moves.
    fn serve_waiters(&mut self) {
        loop {
            let mut waiting = std::mem::take(&mut self.waiting);
            let count = waiting.len();
            waiting.retain(|id, waiter| !self.try_place(*id, waiter.owner, waiter.bytes));
            self.waiting = waiting;
            if self.waiting.len() == count {
                return;
            }
        }
    }

    fn take_out(&mut self, id: u64) -> RoomState {
        let room = self.rooms.remove(&id).expect("a room is known until it is dropped");
        match room.place {
            Place::Pool { bytes } => {
                self.free += bytes;
                let held = self.held.remove(&room.owner).unwrap_or(0) - bytes;
                self.held.extend((held > 0).then_some((room.owner, held)));
            }
            Place::Overflow => self.in_overflow.retain(|owner| *owner != room.owner),
        }
        room
    }

    fn put_in(&mut self, id: u64, room: RoomState) {
        match room.place {
            Place::Pool { bytes } => {
                self.free -= bytes;
                *self.held.entry(room.owner).or_default() += bytes;
            }
            Place::Overflow => self.in_overflow.push(room.owner),
        }
        self.rooms.insert(id, room);
    }
}
