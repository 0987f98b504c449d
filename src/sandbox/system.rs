//! The parts of the system that every sandboxed server may use. A path that this machine lacks is left out.
//!
//! They are listed one by one, since `/etc`, `/usr/local/etc` and `/proc` also hold configs, secrets and other servers'
//! command lines.

pub(super) const READABLE: &[&str] = &[
    // Programs and libraries
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/usr/local/libexec",
    "/usr/local/share",
    "/etc/ld.so.cache",
    "/etc/ld.so.preload",
    // Users, time and formats
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/localtime",
    "/etc/timezone",
    "/etc/locale.alias",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/fonts",
    // Git stops if it cannot read this.
    "/etc/gitconfig",
    // Resolving names
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/resolv.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/protocols",
    // Trusted certificates
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    // The process itself, and the machine's size
    "/proc/self",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/dev/random",
    "/dev/urandom",
];

pub(super) const WRITABLE: &[&str] = &["/dev/null", "/dev/zero", "/dev/full"];
