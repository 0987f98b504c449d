//! One call of a write, with the questions on its way. Each of its requests goes to a random replica.

use std::io;

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::history::History;
use super::paths::{Path, Reaction};
use super::requests::Requests;
use super::wire::{Endpoint, Outcome, Reply};
use crate::support::*;

pub(super) struct Dialogue<'a> {
    pub endpoints: &'a [Endpoint],
    pub requests: &'a Requests,
    pub history: &'a Mutex<History>,
    pub key: usize,
    pub path: Path,
    pub react: fn(&mut Rng) -> Reaction,
}

impl Dialogue<'_> {
    /// Gives the last outcome, and adds the earlier ones to the history. Dropping the future hangs up.
    pub(super) async fn run(&self, random: &mut Rng) -> Outcome {
        if self.path.is_old_client {
            self.on_stream(random).await.unwrap_or_default()
        } else {
            self.in_rounds(random).await
        }
    }

    async fn in_rounds(&self, random: &mut Rng) -> Outcome {
        let Self { requests, key, path, .. } = *self;
        let mut round = vec![requests.write(key, path, "")];
        loop {
            let mut replies = join_all(round.iter().map(|request| self.any_replica(random).reply_to(request))).await;
            let last = replies.pop().unwrap();
            for reply in replies {
                self.history.lock().add_call(key, path, reply.into_outcome());
            }
            let asked = match last {
                Reply::Asks(asked) => asked,
                Reply::Ends(outcome) => return outcome,
            };
            round = match self.react_to(asked["inputRequests"].as_object().unwrap().values(), random) {
                Ok(Reaction::Answer) => vec![requests.next_round(key, path, &asked, true)],
                Ok(Reaction::AnswerTwice) => vec![requests.next_round(key, path, &asked, true); 2],
                Ok(Reaction::Repeat) if random.bool() => vec![requests.next_round(key, path, &asked, false)],
                Ok(Reaction::Repeat) => vec![requests.write(key, path, "")],
                Ok(Reaction::Leave) => return Outcome::Asked,
                Err(outcome) => return outcome,
            };
            self.history.lock().add_call(key, path, Outcome::Asked);
        }
    }

    async fn on_stream(&self, random: &mut Rng) -> io::Result<Outcome> {
        let Self { requests, key, path, .. } = *self;
        'call: loop {
            let mut response = self.any_replica(random).send(&requests.write(key, path, "")).await?;
            let mut reply = response.read().await?;
            loop {
                let question = match reply {
                    Reply::Asks(question) => question,
                    Reply::Ends(outcome) => return Ok(outcome),
                };
                let copies = match self.react_to([&question], random) {
                    Ok(Reaction::Answer) => 1,
                    Ok(Reaction::AnswerTwice) => 2,
                    Ok(Reaction::Repeat) => 0,
                    Ok(Reaction::Leave) => return Ok(Outcome::Asked),
                    Err(outcome) => return Ok(outcome),
                };
                self.history.lock().add_call(key, path, Outcome::Asked);
                if copies == 0 {
                    continue 'call;
                }
                let answer = requests.response(key, path, &question);
                let answering = async {
                    join_all((0..copies).map(|_| self.send_answer(&answer, random.fork()))).await;
                    std::future::pending().await
                };
                reply = tokio::select! {
                    reply = response.read() => reply?,
                    never = answering => never,
                };
            }
        }
    }

    /// Tries one replica after another, until one accepts the answer.
    async fn send_answer(&self, answer: &str, mut random: Rng) {
        while !self.any_replica(&mut random).accepts(answer).await {
            sleep(100).await;
        }
    }

    /// Fails unless the client is asked exactly the question of its own write.
    fn react_to<'a>(
        &self,
        questions: impl IntoIterator<Item = &'a Value>,
        random: &mut Rng,
    ) -> Result<Reaction, Outcome> {
        let messages = Vec::from_iter(questions.into_iter().map(|question| question["params"]["message"].as_str()));
        if !matches!(messages[..], [Some(message)] if message.ends_with(&format!("key {}", self.key))) {
            return Err(Outcome::Unexpected(format!("the questions {messages:?}")));
        }
        let reaction = (self.react)(random);
        self.history.lock().add_question(self.path, reaction);
        Ok(reaction)
    }

    fn any_replica(&self, random: &mut Rng) -> &Endpoint {
        &self.endpoints[random.usize(..self.endpoints.len())]
    }
}
