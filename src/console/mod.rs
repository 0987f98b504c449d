//! The web console at `/console`, and its JSON API at `/api`.
//!
//! `service` takes every request through the same steps: it refuses one from another site, finds out who sent it, checks
//! their role, reads a bounded body, and calls the handler that `routes` lists. `identity` knows who people are, `pages`
//! has the handlers, and `view` has what their templates share.

mod error;
mod http;
mod identity;
mod openapi;
mod pages;
mod request;
mod route;
mod routes;
mod service;
mod sign_in;
mod site;
mod view;

pub(crate) use self::routes::openapi_document;
pub(crate) use self::service::Console;
