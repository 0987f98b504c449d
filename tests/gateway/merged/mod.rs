//! Several upstreams on one endpoint.

mod calls;
mod members;
mod real_clients;
mod sessions;

use crate::support::*;

/// The upstreams `up` and `other`, merged at `/mcp/all`.
fn two_members(up: &Mock, other: &Mock) -> Setup {
    with_other(Setup::new(up), other)
}

fn with_other(setup: Setup, other: &Mock) -> Setup {
    setup.config(json!({ "upstreams": { "other": { "url": other.url } }, "endpoints": { "all": { "upstreams": ["up", "other"] } } }))
}

/// Gives each member a policy of its own: anyone may use the tools and prompts, and the resources under its name.
fn with_own_resources(setup: Setup) -> Setup {
    for name in ["up", "other"] {
        let rule = format!(
            "{{ id: all, allow: {{ tools: ['*'], prompts: ['*'], resources: ['{name}://*', 'both://*'] }}, to: anyone }}"
        );
        setup.write(&format!("policies/{name}.yaml"), &format!("version: 1\nupstream: {name}\nrules: [{rule}]"));
    }
    setup
}

fn client_of_all(gateway: &Gateway, token: &str) -> Client {
    Client::new(&format!("{}/mcp/all", gateway.base), token)
}

/// Alice at `/mcp/all`, once in each protocol generation.
async fn both_at_all(gateway: &Gateway) -> [Client; 2] {
    let client = client_of_all(gateway, "alice").interactive();
    [client.clone(), client.initialize().await]
}

async fn tool_names(client: &Client) -> Vec<String> {
    each(&client.tools().await, "name")
}
