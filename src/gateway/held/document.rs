//! A held call's document, through which a request at another replica resumes it. It is sealed, since it holds a person's
//! answers. It expires unless the replica that holds the call renews it, which is how the others learn that it is lost.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::call::HeldCall;
use super::view::{CallView, ClientInput, Ending};
use crate::clock::{millis, now_ms};
use crate::crypto::digest::{self, Digest};
use crate::gateway::state::Gateway;
use crate::store::{DocumentContent, DocumentId, LEASE, Result};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A larger reply reaches only a request at the same replica.
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct CallDocument<'a> {
    gateway: &'a Gateway,
    address: Digest,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Content {
    view: CallView,
    input: ClientInput,
    /// A request at another replica has come for the call. Until then, only the questions are stored.
    is_resumed: bool,
    renewed_at: u64,
}

impl<'a> CallDocument<'a> {
    /// `None` if the store serves a single gateway.
    pub(super) fn of(gateway: &'a Gateway, id: &str) -> Option<Self> {
        gateway.store.backend.is_shared().then(|| Self { gateway, address: digest::of_fields(["held call", id]) })
    }

    /// For the replica that holds the call: takes the client's input, and stores the call as it is then. Returns whether a
    /// request at another replica has come for it.
    pub(super) async fn sync(&self, call: &HeldCall) -> Result<bool> {
        self.update(|stored| {
            let mut next = stored.cloned().unwrap_or_default();
            call.take_input(&next.input);
            next.input.has_ending |= call.has_given_ending.load(SeqCst);
            next.view = storable(&call.view.borrow(), next.is_resumed);
            next.input.answers.retain(|key, _| next.view.questions.contains_key(key));
            if next.renewed_at + millis(RENEW_EVERY) <= now_ms() || stored != Some(&next) {
                next.renewed_at = now_ms();
            }
            let is_resumed = next.is_resumed;
            (Some(next), is_resumed)
        })
        .await
    }

    /// For a request at another replica: leaves `input`, and gives the call with all the input that it has yet to take.
    /// That input's `has_ending` is as it was before. `None` if the call is not held.
    pub(super) async fn exchange(&self, input: &ClientInput) -> Result<Option<(CallView, ClientInput)>> {
        self.update(|stored| {
            let Some(mut next) = stored.cloned() else { return (None, None) };
            next.is_resumed = true;
            next.input.has_hung_up |= input.has_hung_up;
            let is_awaited = |key: &String| next.view.admits(input) && next.view.questions.contains_key(key);
            for (key, answer) in input.answers.iter().filter(|(key, _)| is_awaited(key)) {
                next.input.answers.entry(key.clone()).or_insert_with(|| answer.clone());
            }
            let seen = (next.view.clone(), next.input.clone());
            next.input.has_ending |= next.view.ending.is_some();
            (Some(next), Some(seen))
        })
        .await
    }

    /// Like [`Self::exchange`], without changing anything.
    pub(super) async fn read(&self) -> Result<Option<(CallView, ClientInput)>> {
        self.update(|stored| (None, stored.map(|stored| (stored.view.clone(), stored.input.clone())))).await
    }

    pub(super) async fn remove(&self) -> Result<()> {
        let expired = |content: Option<&str>| (content.map(|_| DocumentContent::until(String::new(), 0)), ());
        self.gateway.store.update_document(&self.id(), expired).await
    }

    /// Writes the content that `change` gives, if that differs from the stored one.
    async fn update<T>(&self, change: impl Fn(Option<&Content>) -> (Option<Content>, T)) -> Result<T> {
        let seals = &self.gateway.seals;
        let update = |sealed: Option<&str>| {
            let stored: Option<Content> = sealed.and_then(|sealed| seals.open(&self.address, sealed));
            let (next, value) = change(stored.as_ref());
            let changed = next.filter(|next| stored.as_ref() != Some(next));
            (changed.map(|next| DocumentContent { text: seals.seal(&self.address, &next), keep: LEASE }), value)
        };
        self.gateway.store.update_document(&self.id(), update).await
    }

    fn id(&self) -> DocumentId {
        DocumentId::new("held-call", &self.address)
    }
}

fn storable(view: &CallView, is_resumed: bool) -> CallView {
    let mut view = view.clone();
    if !is_resumed {
        view.notifications.clear();
        view.ending = None;
    }
    if let Some(Ending::Answered { response, is_error, .. }) = &view.ending
        && response.len() > MAX_REPLY_BYTES
    {
        view.ending = Some(Ending::ReplyDropped { is_error: *is_error });
    }
    view
}
