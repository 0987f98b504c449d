//! Streamable HTTP, the transport on which clients of both generations arrive.

mod admission;
mod answer;
mod body;
mod credential;
mod oauth;
mod read_body;
mod request;
mod responder;
mod status;

pub(super) use self::admission::{admit, authenticate};
pub(super) use self::answer::Answer;
pub(crate) use self::body::Body;
pub(crate) use self::credential::Certificate;
pub(super) use self::credential::{Credential, PortableCredential};
pub(crate) use self::oauth::{METADATA_PATH, resource_metadata};
pub(super) use self::read_body::{RefusedBodies, read_message};
pub(super) use self::request::HttpRequest;
pub(super) use self::status::HttpError;
