//! Confines a stdio server, without root and without a container.
//!
//! The gateway starts this program again as a helper. The helper confines itself, and then replaces itself with the
//! server. The kernel passes the confinement on to every child, and nothing can lift it.

mod exposure;
pub(crate) mod helper;
mod installation;
mod launcher;
#[cfg(target_os = "linux")]
mod linux;
mod plan;
mod system;

pub(crate) use self::exposure::find_exposures;
pub(crate) use self::launcher::{PrivateFolders, Sandbox};
