//! The minimal image, built with buildah from the binary under test. Its base is made here, so that no registry is needed.

use std::process::Stdio;

use tokio::process::Command;

use crate::support::*;

/// Copies the programs that the Dockerfile runs, with their libraries, into the folder `$0`.
const MAKE_BASE: &str = r#"
set -eu
programs=$(for name in sh bash mkdir chown cp ldd grep xargs; do command -v "$name"; done)
libraries=$(ldd $programs "$1" 2>/dev/null | grep '^[[:space:]]' | grep -o '/[^ ]*' | sort -u)
cp --parents --dereference --target-directory "$0" $programs /bin/sh /bin/bash $libraries /etc/ssl/certs/ca-certificates.crt
"#;

/// Keeps its images in a temporary folder, and needs no container runtime.
struct Buildah(Setup);

impl Buildah {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(tool("buildah"));
        command.arg("--root").arg(self.0.path("images")).arg("--runroot").arg(self.0.path("running"));
        command.args(["--storage-driver", "vfs"]).args(arguments).env("BUILDAH_ISOLATION", "chroot");
        command.current_dir(self.0.path("")).kill_on_drop(true);
        command
    }

    async fn run(&self, arguments: &[&str]) -> String {
        let ran = Ran::of(&mut self.command(arguments)).await;
        assert_eq!(ran.status, 0, "{arguments:?}\n{}{}", ran.out, ran.err);
        ran.out
    }
}

#[tokio::test]
async fn the_minimal_image_runs_the_demo_and_guards_a_call_with_a_read_only_config() {
    let buildah = Buildah(Setup::of(json!({})));
    let [base, binaries] = ["base", "binary"].map(|name| buildah.0.path(name).display().to_string());
    for folder in [&base, &binaries] {
        std::fs::create_dir(folder).unwrap();
    }
    let program = format!("{binaries}/toolgate");
    super::run_tool("strip", &["-o", &program, binary().to_str().unwrap()]).await;
    run(&["sh".to_owned()], &["-c", MAKE_BASE, &base, &program]).await;
    buildah.0.write("Basefile", "FROM scratch\nCOPY . /\nENV PATH=/usr/local/bin:/usr/bin:/bin\n");
    buildah.run(&["build", "--file", "Basefile", "--tag", "base", &base]).await;
    let (dockerfile, context) = (repository("deploy/Dockerfile").display().to_string(), format!("binary={binaries}"));
    let options = ["--pull-never", "--build-arg", "RUST_IMAGE=localhost/base", "--build-context", &context];
    buildah.run(&[&["build", "--file", &dockerfile, "--tag", "toolgate"], &options[..], &[&binaries]].concat()).await;
    buildah.run(&["from", "--pull-never", "--name", "gateway", "localhost/toolgate"]).await;

    let state = buildah.0.path("state");
    std::fs::create_dir(&state).unwrap();
    std::fs::set_permissions(&state, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let volume = format!("{}:/var/lib/toolgate", state.display());
    assert_has(buildah.run(&["run", "--volume", &volume, "gateway", "toolgate", "demo"]).await, "ALREADY_DONE");
    assert_eq!(state.read_dir().unwrap().count(), 0, "the demo has used the real store's folder");

    let (server, port) = (Mock::start().await, free_port());
    let files = Setup::new(&server);
    let config = json!({
        "version": 1, "listen": format!("127.0.0.1:{port}"), "auth": files.config["auth"], "upstreams": files.config["upstreams"],
    });
    files.write("toolgate.yaml", &config.to_string());
    super::run_tool("chmod", &["-R", "a+rX", files.path("").to_str().unwrap()]).await;
    let volume = format!("{}:/etc/toolgate:ro", files.path("").display());
    let mut gateway = buildah.command(&["run", "--volume", &volume, "gateway", "toolgate", "run"]);
    let gateway = gateway.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let _stop = StopOnDrop(gateway);
    eventually("the gateway", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    let url = format!("http://127.0.0.1:{port}/mcp/up");
    Client::new(&url, "nobody").write("k", json!({})).await.with_status(401);
    for outcome in ["ok", "replayed"] {
        Client::new(&url, "alice").write("k", json!({})).await.is(outcome);
    }
    assert_eq!(server.calls(), 1);
}

/// Ends buildah and the container's processes.
struct StopOnDrop(tokio::process::Child);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let group = self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed())).unwrap();
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}
