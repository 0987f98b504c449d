//! The sandbox for commands. The real servers run in theirs in `ready_policies.rs`.

mod init;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::Path;

use crate::support::*;

/// The Landlock of Linux 6.1, that of 6.7, and the newest that this machine has.
const LANDLOCK_VERSIONS: [&str; 3] = ["2", "4", "255"];

/// A gateway before the probe, which may read the folder `shelf` and change the folder `desk`.
fn setup(landlock: &str, sandbox: Value) -> Setup {
    let command = python("python", "sandbox_probe.py");
    let mut granted = json!({ "read": [command[1], "shelf"], "write": ["desk"] });
    merge(&mut granted, sandbox);
    let upstream =
        json!({ "command": command, "sandbox": granted, "revision": "2025-11-25", "env": { "OWN": "value" } });
    let setup = Setup::of(upstream).env("TOOLGATE_LANDLOCK_ABI", landlock);
    for file in ["shelf/book", "desk/draft", "other/secret"] {
        setup.write(file, "as it was");
    }
    setup
}

struct Probe {
    client: Client,
    landlock: &'static str,
}

impl Probe {
    async fn of(gateway: &Gateway, caller: &str, landlock: &'static str) -> Self {
        Self { client: gateway.client(caller).initialize().await, landlock }
    }

    async fn tries(&self, action: &str, on: impl serde::Serialize) -> String {
        self.client.call("read", json!({ "action": action, "on": on })).await.is("ok").said().to_owned()
    }

    async fn expect(&self, outcome: &str, actions: &str, on: impl serde::Serialize) {
        for action in actions.split(' ') {
            let context = format!("{action} on {} under Landlock {}", json!(on), self.landlock);
            assert_eq!(self.tries(action, &on).await, outcome, "{context}");
        }
    }
}

#[tokio::test]
async fn a_server_reaches_only_the_files_that_it_is_granted() {
    const READING: &str = "read read_in_child symlink";
    const CHANGING: &str = "write truncate open_truncating chown set_attribute hard_link move_away remove";
    for landlock in LANDLOCK_VERSIONS {
        let gateway = setup(landlock, json!({})).prelude("exec 9<other/secret").start().await;
        let probe = Probe::of(&gateway, "alice", landlock).await;
        assert_has(probe.tries("read_descriptor", 9).await, "failed");
        let mode = |file: &str| gateway.setup.path(file).metadata().unwrap().permissions().mode();
        for file in ["other/secret", "toolgate.yaml", "policies/up.yaml", "toolgate.db", "shelf/book"] {
            let (path, old_mode) = (gateway.setup.path(file), mode(file));
            probe.expect(if file == "shelf/book" { "done" } else { "refused" }, READING, &path).await;
            probe.expect("refused", CHANGING, &path).await;
            probe.expect("done", "chmod", &path).await;
            assert_eq!(mode(file), old_mode);
        }
        assert_eq!([gateway.setup.read("shelf/book"), gateway.setup.read("other/secret")], ["as it was"; 2]);
        probe.expect("refused", "list", gateway.setup.path("")).await;
        probe.expect("refused", "write", gateway.setup.path("new")).await;
        probe.expect("done", "write read hard_link", gateway.setup.path("desk/new")).await;
        assert_eq!(mode("desk/new") & 0o777, 0o600);
        probe.expect("done", "remove", gateway.setup.path("desk/draft")).await;
        probe.expect("done", "read", "/proc/self/status").await;
    }
}

#[tokio::test]
async fn a_server_cannot_signal_the_gateway_or_read_its_environment() {
    for landlock in LANDLOCK_VERSIONS {
        let command = python("python", "sandbox_probe.py");
        for (read, command_line) in [(json!([command[1]]), "refused"), (json!([command[1], "/proc"]), "done")] {
            let gateway = setup(landlock, json!({ "read": read })).start().await;
            let (probe, pid) = (Probe::of(&gateway, "alice", landlock).await, gateway.pid().as_raw_nonzero().get());
            probe.expect("refused", "read", format!("/proc/{pid}/environ")).await;
            probe.expect(command_line, "read", format!("/proc/{pid}/cmdline")).await;
            probe.expect("refused", "signal signal_by_descriptor limits io_uring", pid).await;
            // The id of any thread stands for its process.
            for thread in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
                let id: u32 = thread.unwrap().file_name().to_str().unwrap().parse().unwrap();
                assert_ne!(probe.tries("signal", id).await, "done");
            }
            probe.expect("done", "signal_self socket_pair", 0).await;
            if landlock == "2" {
                probe.expect("refused", "own_descriptor signal_child", pid).await;
                gateway.logs("or signal its children").await;
            }
        }
    }
}

#[tokio::test]
async fn a_server_has_only_the_network_that_it_is_granted_and_never_another_programs_unix_socket() {
    let [listed, other] = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [listed_port, other_port] = [&listed, &other].map(|listener| listener.local_addr().unwrap().port());
    let datagrams = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let name = format!("toolgate-test-{}", fastrand::u64(..));
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for landlock in LANDLOCK_VERSIONS {
        for (network, to_listed, to_others) in [
            (json!(false), "refused", "refused"),
            (json!(true), "done", "done"),
            (json!([listed_port]), "done", "refused"),
        ] {
            let setup = setup(landlock, json!({ "network": network }));
            if landlock == "2" && network.is_array() {
                assert_has(setup.cli("run").await.err, "a list of ports needs Landlock as of Linux 6.7");
                continue;
            }
            let _unix = UnixDatagram::bind(setup.path("desk/socket")).unwrap();
            let gateway = setup.start().await;
            let probe = Probe::of(&gateway, "alice", landlock).await;
            probe.expect(to_listed, "tcp", listed_port).await;
            probe.expect(to_others, "tcp listen", other_port).await;
            probe.expect(to_others, "udp", datagrams.local_addr().unwrap().port()).await;
            if network != true {
                probe.expect("refused", "multipath_tcp fast_open", other_port).await;
            }
            probe.expect("refused", "unix", setup.path("toolgate.db.sock")).await;
            probe.expect("refused", "unix", format!("\0{name}")).await;
            probe.expect("refused", "unix_datagram", setup.path("desk/socket")).await;
        }
    }
}

#[tokio::test]
async fn each_process_has_a_home_and_a_temporary_folder_that_end_with_it() {
    for is_killed in [false, true] {
        let mut gateway = setup("255", json!({})).start().await;
        let (alice, bob) = (Probe::of(&gateway, "alice", "255").await, Probe::of(&gateway, "bob", "255").await);
        assert_eq!(
            [alice.tries("variable", "OWN").await, alice.tries("variable", "TOOLGATE_SERVER_OWN").await],
            ["value", ""]
        );
        let mut notes = Vec::new();
        for variable in ["HOME", "TMPDIR"] {
            alice.expect("done", "write_in", variable).await;
            let note = Path::new(&alice.tries("variable", variable).await).join("note");
            bob.expect("refused", "read", &note).await;
            notes.push(note);
        }
        assert!(notes.iter().all(|note| note.exists()));
        assert_eq!(gateway.metric(&["toolgate_sandboxed"]).await, 1.0);
        if is_killed {
            gateway.kill()
        } else {
            gateway.stop().await
        }
        eventually("the folders to go", async || !notes.iter().any(|note| note.parent().unwrap().exists())).await;
    }
}

#[tokio::test]
async fn a_sandbox_that_cannot_be_enforced_stops_start_up_and_a_death_in_one_is_pointed_out() {
    for (landlock, sandbox, cause) in [
        ("1", json!({}), "it needs Landlock as of Linux 5.19"),
        ("255", json!({ "write": ["missing"] }), "missing: No such file"),
        ("255", json!({ "write": [""] }), "a path must not be empty"),
        ("255", json!({ "network": [] }), "network"),
    ] {
        let ran = setup(landlock, sandbox).cli("run").await;
        assert!(ran.status == 1 && ran.err.contains(cause), "{cause}: {}", ran.err);
    }
    let empty = setup("255", json!({}));
    empty.write("toolgate.yaml", "version: 1\nauth: {}\nupstreams:\n  up:\n    command: [cat]\n    sandbox:\n");
    assert_has(empty.cli("check").await.out, "`sandbox` has no value");
    let remote = Setup::of(json!({ "url": "http://127.0.0.1:1", "sandbox": {} }));
    assert_has(remote.cli("check").await.out, "`sandbox` cannot be used with a `url`");

    let gateway = setup("255", json!({})).start().await;
    let arguments = json!({ "action": "exit_unless_readable", "on": gateway.setup.path("other/secret") });
    gateway.alice().initialize().await.call("read", arguments).await.is("UPSTREAM_UNAVAILABLE");
    gateway.logs("Permission denied").await;
    gateway.logs("a process has ended in its sandbox").await;
}

#[tokio::test]
async fn check_and_the_log_warn_of_a_path_that_holds_the_gateways_own_files() {
    let with_secret = |sandbox| {
        let setup = setup("255", sandbox).config(json!({ "secrets": { "token": { "file": "other/secret" } } }));
        std::os::unix::fs::symlink("other", setup.path("link")).unwrap();
        setup
    };
    assert!(!with_secret(json!({})).cli("check").await.out.contains("server"));
    for (sandbox, warning) in [
        (json!({ "read": ["."] }), "read the gateway's own"),
        (json!({ "read": ["link"] }), "other/secret"),
        (json!({ "write": ["policies/up.yaml"] }), "change the gateway's own"),
        (json!({ "write": [repository("target/tools/python")] }), "change its own program"),
        (json!({ "write": [repository("tests/tools")] }), "change its own program"),
    ] {
        assert_has(with_secret(sandbox).cli("check").await.out, warning);
    }
    let among_policies = |sandbox| with_secret(sandbox).config(json!({ "policies": "." }));
    assert_has(among_policies(json!({})).cli("check").await.out, "change the gateway's own");
    assert!(!among_policies(json!({ "write": [] })).cli("check").await.out.contains("the gateway's own"));
    let beside =
        with_secret(json!({})).config(json!({ "upstreams": { "free": { "command": ["sh", "desk/run.sh"] } } }));
    assert_has(beside.cli("check").await.out, "change the program of `free`");
    with_secret(json!({ "read": ["link"] })).start().await.logs("a sandbox does not confine its server").await;
    assert_has(Setup::of(json!({ "command": ["npx", "a"], "sandbox": {} })).cli("check").await.out, "has no cache");
}
