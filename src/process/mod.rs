//! Two small processes beside the gateway, which see to it that none of its descendants is left behind.

pub(crate) mod init;
mod runtime;
pub(crate) mod this_program;
pub(crate) mod watchdog;

pub(crate) use self::runtime::single_threaded_runtime;
