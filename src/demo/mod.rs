//! `toolgate demo`: a sample orders server with the real gateway in front of it, and a tour of calls.

mod client;
mod deployment;
mod orders;
mod tour;

pub(crate) use self::deployment::DemoDeployment;
pub(crate) use self::tour::TOUR;
