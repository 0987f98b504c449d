//! The front for MCP 2026-07-28, in which every request stands alone and the client carries all state.

mod advice;
mod client;
mod listen;
mod request_state;
mod requests;

pub(super) use self::advice::correct_advice;
pub(super) use self::listen::listen;
pub(super) use self::requests::serve;
