//! The official clients, through each translation, with questions in the middle of a call.

use crate::real_clients::{RealClient, clients, play, setup_of};
use crate::support::conformance::OneGenerationServer;
use crate::support::*;

fn translating(upstream: Value) -> Setup {
    setup_of(upstream).upstream(json!({ "translate": true, "client_features": ["elicitation", "sampling"] }))
}

/// The newer clients could have fallen back to the server's own generation.
fn assert_all_calls_were_translated(gateway: &Gateway) {
    let calls = Vec::from_iter(gateway.audit().into_iter().filter(|line| line["method"] == "tools/call"));
    assert!(!calls.is_empty() && calls.iter().all(|line| line["translated"] == true), "{calls:?}");
}

async fn answer_questions_and_write_once(clients: &[RealClient], revision: &'static str) {
    let server = OneGenerationServer::start(revision).await;
    let write = "test_input_required_result_multi_round";
    let setup = translating(json!({ "url": server.url })).tool(&format!("{write}: {{ effect: write }}"));
    let gateway = setup.start().await;
    let calls = json!([
        [write, { "idempotencyKey": "k" }, "done"],
        [write, { "idempotencyKey": "k" }, "was not run again"],
        ["test_sampling", {}, "sampled"],
        ["prompt", "test_input_required_result_prompt", "accept"],
    ]);
    for client in clients {
        let seen = play(client, &gateway, calls.clone()).await;
        assert_eq!(seen["questions"].as_array().unwrap().len(), 3, "the write asks twice and the prompt once");
    }
    assert_all_calls_were_translated(&gateway);
    server.assert_served_only_its_generation().await;
}

#[tokio::test]
async fn the_older_clients_answer_a_stateless_server() {
    answer_questions_and_write_once(&clients()[..2], STATELESS).await;
}

#[tokio::test]
async fn the_newer_clients_answer_a_handshake_server() {
    answer_questions_and_write_once(&clients()[2..], HANDSHAKE).await;
}

#[tokio::test]
async fn the_newer_clients_answer_server_everything() {
    let (server, port) = (node("mcp-server-everything"), free_port());
    let _server = serve(&server, port, &["streamableHttp"]).await;
    let calls = json!([
        ["trigger-elicitation-request", {}, "Ada"],
        ["trigger-sampling-request", { "prompt": "hi" }, "sampled"],
    ]);
    for upstream in [json!({ "command": server }), json!({ "url": format!("http://127.0.0.1:{port}/mcp") })] {
        let gateway = translating(upstream).start().await;
        for client in &clients()[2..] {
            play(client, &gateway, calls.clone()).await;
        }
        assert_all_calls_were_translated(&gateway);
    }
}
