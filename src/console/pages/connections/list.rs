//! Lists a person's connections, and disconnects one.

use askama::Template;
use schemars::JsonSchema;
use serde::Serialize;

use super::upstream::{recorded, to_change};
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::view::{Frame, Timestamp, filters};
use crate::names::UpstreamName;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::page("/connections", Role::Member, page),
        Route::form("/connections/{upstream}/disconnect", Role::Member, disconnect_in_page),
        Route::form("/connections/{upstream}/register", Role::Operator, register_again),
        Route::get(
            "/connections",
            Role::Member,
            "List the servers that have a login, with your connections to them",
            list,
        ),
        Route::post(
            "/connections/{upstream}/disconnect",
            Role::Member,
            "Disconnect an account, and revoke it",
            disconnect,
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct ConnectionList {
    connections: Vec<ConnectionRow>,
}

#[derive(Serialize, JsonSchema)]
struct ConnectionRow {
    upstream: String,
    /// The server's host.
    host: String,
    /// Whether all callers use one account, which an operator connects.
    shared: bool,
    state: ConnectionState,
    /// The page on which the account is connected.
    url: String,
    connected_at: Option<Timestamp>,
    /// The subject of the person who connected it.
    connected_by: Option<String>,
    scopes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ConnectionState {
    NotConnected,
    Connected,
    /// Some tool needs scopes that the login did not ask for.
    LacksScopes,
    /// The login has expired, or was revoked.
    Ended,
}

#[derive(Serialize, JsonSchema)]
struct Disconnected {
    /// Whether the provider has confirmed that the tokens are revoked. The gateway has forgotten them in any case.
    revoked: bool,
}

#[derive(Template)]
#[template(path = "connections.html")]
struct Page {
    frame: Frame,
    list: ConnectionList,
    is_operator: bool,
}

async fn page(request: ConsoleRequest, input: NoInput) -> Result<Response> {
    let frame = request.frame("Connections");
    let is_operator = request.person.role >= Role::Operator;
    html(&Page { frame, is_operator, list: list(request, input).await? })
}

async fn list(request: ConsoleRequest, _: NoInput) -> Result<ConnectionList> {
    let snapshot = &request.site.snapshot;
    let mut rows = Vec::new();
    for upstream in snapshot.config.upstreams.keys() {
        let Some(connections) = snapshot.backend(&UpstreamName::new(upstream)).and_then(|it| it.login.as_ref()) else {
            continue;
        };
        let connection = connections.connection(&request.person.caller).await?;
        rows.push(ConnectionRow {
            upstream: upstream.clone(),
            host: connections.server_host().to_owned(),
            shared: !connections.is_personal(),
            state: match &connection {
                None => ConnectionState::NotConnected,
                Some(connection) if connection.has_ended => ConnectionState::Ended,
                Some(connection) if connection.lacks_scopes => ConnectionState::LacksScopes,
                Some(_) => ConnectionState::Connected,
            },
            url: snapshot.connect_url(upstream),
            connected_at: connection.as_ref().map(|connection| Timestamp(connection.connected_at)),
            connected_by: connection.as_ref().map(|connection| connection.connected_by.clone()),
            scopes: connection.map(|connection| connection.scopes).unwrap_or_default(),
        });
    }
    Ok(ConnectionList { connections: rows })
}

async fn disconnect(request: ConsoleRequest, _: NoInput) -> Result<Disconnected> {
    remove_connection(&request).await
}

async fn disconnect_in_page(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    let notice = if remove_connection(&request).await?.revoked {
        "The account is disconnected, and its provider has revoked the gateway's access."
    } else {
        "The account is disconnected. Its provider did not confirm a revocation, so remove toolgate in its settings too."
    };
    request.redirect("/connections", notice)
}

async fn register_again(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    let connections = to_change(&request)?;
    recorded(&request, "console/register", async { Ok(connections.forget_registration().await?) }).await?;
    request.redirect("/connections", "The next login registers the gateway again, unless the config names its client.")
}

async fn remove_connection(request: &ConsoleRequest) -> Result<Disconnected> {
    let connections = to_change(request)?;
    let removing = async {
        let revoked = connections.disconnect(&request.person.caller, &request.site.snapshot.secrets).await?;
        Ok(Disconnected { revoked: revoked.ok_or_else(|| ConsoleError::conflict("No account is connected."))? })
    };
    recorded(request, "console/disconnect", removing).await
}

impl ConnectionState {
    /// The tone of its badge, and the state in words.
    fn summary(self) -> (&'static str, &'static str) {
        match self {
            Self::NotConnected => ("neutral", "Not connected"),
            Self::Connected => ("good", "Connected"),
            Self::LacksScopes => ("warning", "Needs more permissions"),
            Self::Ended => ("bad", "Expired or revoked"),
        }
    }
}
