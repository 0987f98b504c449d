//! What the running kernel's Landlock can enforce.

use landlock::{ABI, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};

use crate::config::sandbox::Network;
use crate::sandbox::plan::Plan;

#[derive(Clone, Copy)]
pub(super) struct Landlock {
    /// Since Linux 6.2.
    pub stops_truncation: bool,
    /// Since Linux 6.12.
    pub stops_signals: bool,
    /// Both those with a path and abstract ones, since version 9 of Landlock.
    pub stops_unix_sockets: bool,
}

impl Landlock {
    /// Fails, and says what is missing, unless the kernel can enforce the plan.
    pub(super) fn detect(plan: &Plan) -> Result<Self, String> {
        let required = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let may_use = |version: ABI| plan.landlock_limit.is_none_or(|limit| version as u8 <= limit);
        let handles = |version, access: AccessFs| may_use(version) && required().handle_access(access).is_ok();
        if !handles(ABI::V2, AccessFs::Refer) {
            return Err(
                "it needs Landlock as of Linux 5.19. This kernel is older, lacks `landlock` in its `lsm` setting, \
                        or a container or a service manager refuses Landlock's system calls"
                    .to_owned(),
            );
        }
        let filters_ports = may_use(ABI::V4) && required().handle_access(AccessNet::ConnectTcp).is_ok();
        if matches!(plan.network, Network::Ports(_)) && !filters_ports {
            return Err(
                "a list of ports needs Landlock as of Linux 6.7; on this kernel, `network` can be only true or false"
                    .to_owned(),
            );
        }
        Ok(Self {
            stops_truncation: handles(ABI::V3, AccessFs::Truncate),
            stops_signals: may_use(ABI::V6) && required().scope(Scope::Signal).is_ok(),
            stops_unix_sockets: handles(ABI::V9, AccessFs::ResolveUnix),
        })
    }

    /// What seccomp must refuse altogether, because this Landlock cannot confine it.
    pub(super) fn extra_refusals(self) -> Vec<&'static str> {
        let confined = [
            (self.stops_truncation, "truncate a file by its path"),
            (self.stops_signals, "signal its children"),
            (self.stops_unix_sockets, "make Unix sockets, which a browser needs"),
        ];
        confined.into_iter().filter(|(is_confined, _)| !is_confined).map(|(_, action)| action).collect()
    }
}
