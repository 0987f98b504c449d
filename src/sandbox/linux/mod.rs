//! Confines this process. Landlock does all that the kernel's version of it can, and seccomp does the rest.

mod kernel;
mod landlock_rules;
mod system_calls;

use std::path::PathBuf;

use rustix::fs::Mode;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use self::kernel::Landlock;
use super::plan::Plan;

const FIRST_DESCRIPTOR_AFTER_STDERR: i32 = 3;

/// It must run on the thread that then starts the server. `installation` is readable besides the plan's paths.
///
/// Returns what the server cannot do here, although it could on a newer kernel.
pub(super) fn confine(plan: &Plan, installation: &[PathBuf]) -> Result<Vec<&'static str>, String> {
    let landlock = Landlock::detect(plan)?;
    // In a session of its own, the server has no terminal, and cannot join the gateway's process group.
    rustix::process::setsid().map_err(|error| format!("cannot start a session: {error}"))?;
    // The server cannot change a file's mode, so a private file that it replaces must come out private.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    // Landlock checks a file only when it is opened, and the gateway may have inherited open ones from its own parent.
    close_fds::set_fds_cloexec(FIRST_DESCRIPTOR_AFTER_STDERR, &[]);
    landlock_rules::enforce(plan, installation, landlock)?;
    // Under a gateway that runs as root, capabilities would get round the rest.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .map_err(|error| format!("cannot drop capabilities: {error}"))?;
    system_calls::enforce(&plan.network, landlock).map_err(|error| format!("cannot set a seccomp filter: {error}"))?;
    Ok(landlock.extra_refusals())
}
