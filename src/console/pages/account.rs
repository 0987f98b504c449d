//! The first page, signing out, and who the API takes a credential's holder to be.

use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;

use crate::console::error::Result;
use crate::console::http::{Response, redirect};
use crate::console::identity::{self, Event, Role};
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::view::first_page;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("", Role::Member, home),
        Route::form("/logout", Role::Member, sign_out),
        Route::get("/me", Role::Member, "Show whose credential this is", me),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Me {
    /// The issuer as policies name it.
    issuer: String,
    subject: String,
    roles: Vec<String>,
    operator: bool,
    /// Operators are auditors too.
    auditor: bool,
}

async fn home(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    redirect(&request.site.link(first_page(request.person.role)))
}

async fn sign_out(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    let started = Instant::now();
    let mut response = request.redirect("/login", "You have signed out.")?;
    if let Some(session) = &request.session {
        session.end(&request.site, &mut response).await?;
    }
    let caller = Some(&request.person.caller);
    identity::record(&request.site, Event { started, method: "console/sign-out", name: None, caller, outcome: "ok" });
    Ok(response)
}

async fn me(request: ConsoleRequest, _: NoInput) -> Result<Me> {
    let (caller, role) = (&request.person.caller, request.person.role);
    Ok(Me {
        issuer: caller.issuer.clone(),
        subject: caller.subject.clone(),
        roles: caller.roles.clone(),
        operator: role >= Role::Operator,
        auditor: role >= Role::Auditor,
    })
}
