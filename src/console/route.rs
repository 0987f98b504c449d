//! One route of the console: its path, who may use it, and its handler.
//!
//! A handler is an `async fn(ConsoleRequest, Input)`. The input is parsed from the query of a GET, and from the form or
//! the JSON body of a POST. The types of an API handler also become its entry in the OpenAPI document, and
//! the API refuses a name that is not in that entry. A page ignores one, since mail and chat programs add some to links.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Method;
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::http::{KnownNames, Response, json, parse_fields, parse_json};
use super::identity::Role;
use super::request::ConsoleRequest;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Area {
    /// Under `/console`.
    Pages,
    /// Under `/api`.
    Api,
}

pub(super) struct Route {
    pub area: Area,
    pub method: Method,
    /// What follows `/console` or `/api`. A segment such as `{id}` matches any one segment.
    pub path: &'static str,
    pub role: Role,
    /// `None` for a page or a form.
    pub description: Option<Description>,
    pub handler: Box<dyn Fn(ConsoleRequest) -> BoxFuture<'static, Result<Response>> + Send + Sync>,
}

/// What the OpenAPI document says of a route.
pub(super) struct Description {
    pub summary: &'static str,
    pub input: fn(&mut SchemaGenerator) -> Schema,
    pub output: fn(&mut SchemaGenerator) -> Schema,
}

/// The input of a handler that takes none.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NoInput {}

impl Route {
    /// `GET /console/PATH`.
    pub(super) fn page<I, F>(path: &'static str, role: Role, handler: fn(ConsoleRequest, I) -> F) -> Self
    where
        I: DeserializeOwned + Send + 'static,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        Self::new(Method::GET, path, role, from_query, handler, Ok)
    }

    /// `POST /console/PATH`. The form must hold `{{ frame.form_token()|safe }}`.
    pub(super) fn form<I, F>(path: &'static str, role: Role, handler: fn(ConsoleRequest, I) -> F) -> Self
    where
        I: DeserializeOwned + Send + 'static,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        Self::new(Method::POST, path, role, |request| parse_fields(&request.body), handler, Ok)
    }

    /// `GET /api/PATH`.
    pub(super) fn get<I, O, F>(
        path: &'static str,
        role: Role,
        summary: &'static str,
        handler: fn(ConsoleRequest, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        O: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let names = KnownNames::of::<I>();
        let parse = move |request: &ConsoleRequest| {
            names.check_query(&request.query)?;
            from_query(request)
        };
        Self::new(Method::GET, path, role, parse, handler, |output| json(&output)).in_api::<I, O>(summary)
    }

    /// `POST /api/PATH`.
    pub(super) fn post<I, O, F>(
        path: &'static str,
        role: Role,
        summary: &'static str,
        handler: fn(ConsoleRequest, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        O: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let names = KnownNames::of::<I>();
        let from_body = move |request: &ConsoleRequest| {
            KnownNames::default().check_query(&request.query)?;
            parse_json(&request.body, &names)
        };
        Self::new(Method::POST, path, role, from_body, handler, |output| json(&output)).in_api::<I, O>(summary)
    }

    /// The decoded values of the `{name}` segments, if `path` is this route's.
    pub(super) fn parameters_in(&self, path: &str) -> Option<Vec<(&'static str, String)>> {
        let mut given = path.split('/');
        let mut parameters = Vec::new();
        for segment in self.path.split('/') {
            let value = given.next()?;
            match parameter_name(segment) {
                Some(name) if !value.is_empty() => {
                    parameters.push((name, percent_decode_str(value).decode_utf8().ok()?.into_owned()));
                }
                None if segment == value => {}
                _ => return None,
            }
        }
        given.next().is_none().then_some(parameters)
    }

    pub(super) fn full_path(&self) -> String {
        format!("{}{}", if self.area == Area::Api { "/api" } else { "/console" }, self.path)
    }

    fn new<I, O, F>(
        method: Method,
        path: &'static str,
        role: Role,
        parse: impl Fn(&ConsoleRequest) -> Result<I> + Send + Sync + 'static,
        handler: fn(ConsoleRequest, I) -> F,
        respond: fn(O) -> Result<Response>,
    ) -> Self
    where
        I: Send + 'static,
        O: 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let handler = move |request: ConsoleRequest| {
            let input = parse(&request);
            async move { respond(handler(request, input?).await?) }.boxed()
        };
        Self { area: Area::Pages, method, path, role, description: None, handler: Box::new(handler) }
    }

    fn in_api<I: JsonSchema, O: JsonSchema>(self, summary: &'static str) -> Self {
        let description = Description { summary, input: I::json_schema, output: SchemaGenerator::subschema_for::<O> };
        Self { area: Area::Api, description: Some(description), ..self }
    }
}

/// The name in a segment such as `{id}`.
pub(super) fn parameter_name(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn from_query<I: DeserializeOwned>(request: &ConsoleRequest) -> Result<I> {
    parse_fields(request.query.as_bytes())
}
