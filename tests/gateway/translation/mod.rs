//! Clients and servers of different generations.

mod held_calls;
mod new_client;
mod old_client;
mod real_clients;

use crate::support::*;

const ELICIT: &str = "elicitation/create";
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";

async fn server_of(revision: &'static str) -> Mock {
    let mock = Mock::start().await;
    mock.speaks_only(revision);
    mock
}
