//! `toolgate demo`: a sample orders server with the real gateway in front of it, and a tour of calls.

mod client;
mod deployment;
mod keys;
mod orders;
mod sample;
mod step;
mod tour;

pub(crate) use self::deployment::DemoDeployment;
pub(crate) use self::sample::{SAMPLE_ACTIVITY, WAITING_REFUND};
pub(crate) use self::step::Sender;
pub(crate) use self::tour::TOUR;
