//! The seccomp filters, which stop what Landlock does not cover, or does not cover on this kernel.
//!
//! A filter sees only a call's number and its integer arguments. It cannot tell one path, or one child, from another.

use std::collections::BTreeMap;

// The tables below are mostly the C names of calls and flags.
use libc::*;
use seccompiler::{
    BpfProgram, Error, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    apply_filter, sock_filter,
};

use super::kernel::Landlock;
use crate::config::sandbox::Network;

/// Calls that `libc` does not name on every architecture. New calls have the same number on all of them.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
/// The newest call that these filters were written for. The next one, `file_setattr`, changes a file's flags.
const LAST_KNOWN_CALL: u32 = 468;

const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const FS_IOC_SETFLAGS: c_int = 0x4008_6602;
const FS_IOC_FSSETXATTR: c_int = 0x401c_5820;
/// The bits of a socket's type that are not flags.
const SOCKET_TYPE_BITS: c_int = 0xf;
/// In place of an error number: the call does nothing, and reports success.
const IGNORED: c_int = 0;

/// A test of the argument with this index.
#[derive(Clone, Copy)]
enum Argument {
    Is(u8, c_int),
    IsNot(u8, c_int),
    HasBits { index: u8, mask: c_int, value: c_int },
}
use Argument::{HasBits, Is, IsNot};

/// By error number and then by call, the cases in which the call fails. All tests of a case must hold.
#[derive(Default)]
struct Refusals(BTreeMap<c_int, BTreeMap<c_long, Vec<Vec<Argument>>>>);

pub(super) fn enforce(network: &Network, landlock: Landlock) -> Result<(), Error> {
    let mut refusals = Refusals::default();
    refuse_shared_kernel_objects(&mut refusals);
    refuse_changes_of_metadata(&mut refusals);
    refuse_sockets(&mut refusals, network, landlock);
    if !landlock.stops_truncation {
        refuse_truncation(&mut refusals);
    }
    if !landlock.stops_signals {
        refuse_signals(&mut refusals);
    }
    refusals.apply()?;
    apply_filter(&unknown_calls_filter())
}

/// These reach other programs of the same user without a file or a socket, or do work that no filter sees.
fn refuse_shared_kernel_objects(refusals: &mut Refusals) {
    refusals.always(ENOSYS, &[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register]);
    refusals.always(EPERM, &[SYS_add_key, SYS_request_key, SYS_keyctl, SYS_bpf, SYS_perf_event_open]);
    refusals.always(EPERM, &[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl]);
    refusals.always(EPERM, &[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink]);
    // Lowering another process's limits would kill it.
    refusals.when(EPERM, SYS_prlimit64, &[IsNot(0, 0)]);
}

/// Landlock lets a file's owner change these on any path. Git and many other programs stop if `chmod` fails, so it is
/// ignored instead.
fn refuse_changes_of_metadata(refusals: &mut Refusals) {
    refusals.always(IGNORED, &[SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2]);
    refusals.always(EPERM, &[SYS_fchown, SYS_fchownat]);
    #[cfg(target_arch = "x86_64")]
    {
        refusals.always(IGNORED, &[SYS_chmod]);
        refusals.always(EPERM, &[SYS_chown, SYS_lchown]);
    }
    refusals.always(EOPNOTSUPP, &[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_SETXATTRAT]);
    refusals.always(EOPNOTSUPP, &[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_REMOVEXATTRAT]);
    for request in [FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR] {
        refusals.when(EPERM, SYS_ioctl, &[Is(1, request)]);
    }
}

fn refuse_sockets(refusals: &mut Refusals, network: &Network, landlock: Landlock) {
    let has_type = |value| HasBits { index: 1, mask: SOCKET_TYPE_BITS, value };
    let mut families = match network {
        Network::Allowed(false) => vec![],
        // Resolvers list the machine's addresses through netlink.
        Network::Allowed(true) => vec![AF_INET, AF_INET6, AF_NETLINK],
        Network::Ports(_) => vec![AF_INET, AF_INET6],
    };
    refusals.when(EACCES, SYS_socket, &[Is(0, AF_NETLINK), IsNot(2, NETLINK_ROUTE)]);
    refusals.when(EACCES, SYS_socketpair, &[IsNot(0, AF_UNIX)]);
    if landlock.stops_unix_sockets {
        families.push(AF_UNIX);
    } else {
        // Runtimes talk to their children through connected pairs. One half of a datagram pair could send anywhere.
        for kind in [SOCK_DGRAM, SOCK_RAW] {
            refusals.when(EACCES, SYS_socketpair, &[has_type(kind)]);
        }
    }
    refusals.when(EACCES, SYS_socket, &Vec::from_iter(families.iter().map(|family| IsNot(0, *family))));

    if matches!(network, Network::Ports(_)) {
        // Landlock filters only plain TCP, and only in `connect` and `bind`.
        for kind in (0..=SOCKET_TYPE_BITS).filter(|kind| *kind != SOCK_STREAM) {
            refusals.when(EACCES, SYS_socket, &[IsNot(0, AF_UNIX), has_type(kind)]);
        }
        refusals.when(EACCES, SYS_socket, &[IsNot(0, AF_UNIX), IsNot(2, 0), IsNot(2, IPPROTO_TCP)]);
        refusals.always(EACCES, &[SYS_listen]);
        for (call, index) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            refusals.when(EACCES, call, &[HasBits { index, mask: MSG_FASTOPEN, value: MSG_FASTOPEN }]);
        }
    }
}

/// What is left is to open a file for writing, which Landlock checks, and to truncate it then.
fn refuse_truncation(refusals: &mut Refusals) {
    refusals.always(EACCES, &[SYS_truncate]);
    // Its flags are in memory, where a filter cannot read them.
    refusals.always(ENOSYS, &[SYS_openat2]);
    // The second mode opens a file for neither reading nor writing.
    for mode in [O_RDONLY, O_WRONLY | O_RDWR] {
        let truncates = |index| HasBits { index, mask: O_TRUNC | O_WRONLY | O_RDWR, value: O_TRUNC | mode };
        refusals.when(EACCES, SYS_openat, &[truncates(2)]);
        #[cfg(target_arch = "x86_64")]
        refusals.when(EACCES, SYS_open, &[truncates(1)]);
    }
}

/// The id of any of a process's threads reaches the whole process, so no list of ids can protect the gateway. What is
/// left is to signal the server itself or its process group, and to test a process with signal 0.
fn refuse_signals(refusals: &mut Refusals) {
    let server = rustix::process::getpid().as_raw_nonzero().get();
    refusals.when(EPERM, SYS_kill, &[IsNot(0, 0), IsNot(0, server), IsNot(0, -server), IsNot(1, 0)]);
    for call in [SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo] {
        refusals.when(EPERM, call, &[IsNot(0, server)]);
    }
    refusals.always(EPERM, &[SYS_pidfd_send_signal]);
    // The owner of a descriptor gets a signal when it is ready.
    for (call, request) in
        [(SYS_fcntl, F_SETOWN), (SYS_fcntl, F_SETOWN_EX), (SYS_ioctl, FIOSETOWN), (SYS_ioctl, SIOCSPGRP)]
    {
        refusals.when(EPERM, call, &[Is(1, request)]);
    }
}

/// Answers as an older kernel would to any later call, since it might do what the others refuse. On x86-64 that also
/// covers the x32 calls, which are the same ones under higher numbers. `seccompiler` cannot compare a call's number.
fn unknown_calls_filter() -> BpfProgram {
    let instruction = |code: u32, k, skip_if_false| sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(seccomp_data, nr) as u32, 0),
        instruction(BPF_JMP | BPF_JGT | BPF_K, LAST_KNOWN_CALL, 1),
        instruction(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS.cast_unsigned(), 0),
        instruction(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ]
}

impl Refusals {
    fn always(&mut self, error: c_int, calls: &[c_long]) {
        for call in calls {
            self.when(error, *call, &[]);
        }
    }

    fn when(&mut self, error: c_int, call: c_long, tests: &[Argument]) {
        self.0.entry(error).or_default().entry(call).or_default().push(tests.to_vec());
    }

    /// A filter has one action, so each error number gets its own. They also kill a process that makes the calls of
    /// another architecture.
    fn apply(self) -> Result<(), Error> {
        for (error, calls) in self.0 {
            let mut rules = BTreeMap::new();
            for (call, cases) in calls {
                // To `seccompiler`, a call without rules always matches.
                let cases = if cases.iter().any(Vec::is_empty) { &[] } else { cases.as_slice() };
                rules.insert(call, cases.iter().map(|tests| rule(tests)).collect::<Result<_, _>>()?);
            }
            let refuse = SeccompAction::Errno(error.cast_unsigned());
            let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
            apply_filter(&BpfProgram::try_from(filter)?)?;
        }
        Ok(())
    }
}

/// The kernel reads only the low 32 bits of these arguments, so only those are compared.
fn rule(tests: &[Argument]) -> Result<SeccompRule, Error> {
    let condition = |test: &Argument| {
        let (index, comparison, value) = match *test {
            Is(index, value) => (index, SeccompCmpOp::Eq, value),
            IsNot(index, value) => (index, SeccompCmpOp::Ne, value),
            HasBits { index, mask, value } => (index, SeccompCmpOp::MaskedEq(mask.cast_unsigned().into()), value),
        };
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value.cast_unsigned().into())
    };
    Ok(SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)?)
}
