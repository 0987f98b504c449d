//! The page that says why a request was refused.

use askama::Template;
use http::StatusCode;

use super::filters;
use super::frame::Frame;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    frame: Frame,
    message: &'a str,
}

pub(in crate::console) fn error_page(mut frame: Frame, error: &ConsoleError) -> Result<Response> {
    let title = match error.status {
        StatusCode::UNAUTHORIZED => "Sign in again",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::CONFLICT => "Nothing was changed",
        status if status.is_client_error() => "That did not work",
        _ => "Something is wrong",
    };
    frame.title = title.to_owned();
    html(&ErrorPage { frame, message: &error.message })
}
