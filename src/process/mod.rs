//! Two small processes beside the gateway, which see to it that none of its descendants is left behind.

pub(crate) mod init;
pub(crate) mod this_program;
pub(crate) mod watchdog;
