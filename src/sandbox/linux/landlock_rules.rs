//! The Landlock ruleset: files, TCP ports, and on newer kernels signals and Unix sockets.
//!
//! Any ruleset also keeps the server from tracing a process outside it, and from reading its memory or its environment.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::FdFlags;

use super::kernel::Landlock;
use crate::config::sandbox::Network;
use crate::sandbox::plan::Plan;
use crate::sandbox::system;

pub(super) fn enforce(plan: &Plan, installation: &[PathBuf], landlock: Landlock) -> Result<(), String> {
    let all = AccessFs::from_all(if landlock.stops_truncation { ABI::V3 } else { ABI::V2 });
    let (read, write) = (AccessFs::from_read(ABI::V2), all & !(AccessFs::MakeChar | AccessFs::MakeBlock));
    let mut rules = Vec::new();
    for (paths, access) in [(system::READABLE, read), (system::WRITABLE, write)] {
        rules.extend(paths.iter().filter_map(|path| rule(Path::new(path), access).ok()));
    }
    for (paths, access) in [(installation, read), (&plan.read, read), (&plan.write, write)] {
        for path in paths {
            rules.push(rule(path, access).map_err(|error| format!("cannot grant {}: {error}", path.display()))?);
        }
    }
    restrict(all, rules, &plan.network, landlock).map_err(|error| format!("Landlock has refused the rules: {error}"))
}

fn rule(path: &Path, access: BitFlags<AccessFs>) -> std::io::Result<PathBeneath<OwnedFd>> {
    let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    if path.starts_with("/proc") {
        // A rule belongs to an inode, and the kernel replaces those of /proc unless they are open. So the server inherits
        // this descriptor, which lets it do nothing.
        let kept = rustix::io::dup(&file)?;
        rustix::io::fcntl_setfd(&kept, FdFlags::empty())?;
        std::mem::forget(kept);
    }
    let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) == FileType::Directory;
    Ok(PathBeneath::new(file, if is_folder { access } else { access & AccessFs::from_file(ABI::V3) }))
}

/// The crate would by default leave out what the kernel lacks. Here that is an error.
fn restrict(
    file_access: BitFlags<AccessFs>,
    rules: Vec<PathBeneath<OwnedFd>>,
    network: &Network,
    landlock: Landlock,
) -> Result<(), RulesetError> {
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(file_access)?;
    if landlock.stops_signals {
        ruleset = ruleset.scope(Scope::Signal)?;
    }
    if landlock.stops_unix_sockets {
        ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?.scope(Scope::AbstractUnixSocket)?;
    }
    let mut ports = Vec::new();
    if let Network::Ports(allowed) = network {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp | AccessNet::BindTcp)?;
        ports.extend(allowed.iter().map(|port| Ok::<_, RulesetError>(NetPort::new(port.get(), AccessNet::ConnectTcp))));
    }
    ruleset.create()?.add_rules(rules.into_iter().map(Ok::<_, RulesetError>))?.add_rules(ports)?.restrict_self()?;
    Ok(())
}
