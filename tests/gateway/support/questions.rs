//! Both sides of a request that asks a question, in either generation.

use std::sync::Arc;

use parking_lot::Mutex;

use super::mock::{event, status, stream};
use super::{Answer, Client, Mock, STATELESS, Value, json};

const ELICIT: &str = "elicitation/create";

/// Has the mock ask one question for each request with this method, and then give `result`.
pub(crate) fn ask_once(mock: &Mock, method: &str, result: Value) {
    let waiting = Arc::new(Mutex::new(None));
    let asking = waiting.clone();
    mock.on(method, move |seen| {
        if seen.header("mcp-protocol-version") != Some(STATELESS) {
            let (events, response) = stream("text/event-stream");
            events.send(event(json!({ "jsonrpc": "2.0", "id": "q", "method": ELICIT, "params": {} }))).unwrap();
            *asking.lock() = Some((events, seen.reply(result.clone())));
            response
        } else if seen.params().get("inputResponses").is_some() {
            seen.result(result.clone())
        } else {
            let questions = json!({ "q": { "method": ELICIT, "params": {} } });
            seen.result(json!({ "resultType": "input_required", "inputRequests": questions, "requestState": "theirs" }))
        }
    });
    mock.on("POST", move |_| {
        let (events, reply) = waiting.lock().take().expect("an open question");
        events.send(event(reply)).unwrap();
        status(202)
    });
}

/// The parameters of the stateless round that answers each question of `asked` with `action`.
pub(crate) fn next_round(params: &Value, asked: &Answer, action: &str) -> Value {
    let result = asked.is("input_required").result();
    let mut params = params.clone();
    params["requestState"] = result["requestState"].clone();
    params["inputResponses"] = json!({});
    for key in result["inputRequests"].as_object().unwrap().keys() {
        params["inputResponses"][key] = json!({ "action": action });
    }
    params
}

/// The message with which a handshake client answers `question`.
pub(crate) fn response_to(question: &Value, action: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": action } })
}

/// How a request ended, and the questions that were asked on the way.
pub(crate) struct Dialogue {
    pub answer: Answer,
    pub questions: Vec<Value>,
}

impl Client {
    /// The same client, able to show questions to its user.
    pub(crate) fn interactive(&self) -> Self {
        self.capable(json!({ "elicitation": {} }))
    }

    /// Takes a request to its end, and answers each question with `action`.
    pub(crate) async fn answering(&self, action: &str, method: &str, params: Value) -> Dialogue {
        if self.revision == STATELESS {
            self.answer_in_rounds(action, method, params).await
        } else {
            self.answer_on_stream(action, method, params).await
        }
    }

    async fn answer_in_rounds(&self, action: &str, method: &str, params: Value) -> Dialogue {
        let mut questions = Vec::new();
        let mut answer = self.request(method, params.clone()).await;
        while answer.outcome() == "input_required" {
            questions.extend(answer.result()["inputRequests"].as_object().unwrap().values().cloned());
            assert!(questions.len() < 10, "the questions do not end: {questions:?}");
            answer = self.request(method, next_round(&params, &answer, action)).await;
        }
        Dialogue { answer, questions }
    }

    async fn answer_on_stream(&self, action: &str, method: &str, params: Value) -> Dialogue {
        let mut questions = Vec::new();
        let mut streamed_response = None;
        let mut events = self.open(&self.message(method, params)).await;
        while let Some(message) = events.next().await {
            if message["method"] == ELICIT {
                self.post(&response_to(&message, action)).await.with_status(202);
                questions.push(message);
                assert!(questions.len() < 10, "the questions do not end: {questions:?}");
            } else if message.get("method").is_none() {
                streamed_response = Some(message);
            }
        }
        let mut answer = events.end().await;
        if let Some(response) = streamed_response {
            answer.body = response;
        }
        Dialogue { answer, questions }
    }
}
