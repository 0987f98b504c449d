//! The files in `deploy/` and `policies/`.

mod chart;
mod image;

use crate::support::*;

async fn run_tool(name: &str, arguments: &[&str]) -> String {
    run(&[tool(name).display().to_string()], arguments).await
}

/// Runs one of the repository's scripts, with Helm and kubectl on its path.
async fn try_script(path: &str, arguments: &[&str]) -> Ran {
    let folders = ["helm", "kubectl"].map(|name| tool(name).parent().unwrap().to_owned());
    let search_path = std::env::join_paths(folders.into_iter().chain(["/usr/bin".into(), "/bin".into()])).unwrap();
    Ran::of(tokio::process::Command::new(repository(path)).args(arguments).env("PATH", search_path)).await
}

async fn script(path: &str, arguments: &[&str]) {
    let ran = try_script(path, arguments).await;
    assert_eq!(ran.status, 0, "{}", ran.err);
}

#[tokio::test]
async fn a_release_has_the_binary_and_the_chart_of_its_tag_with_their_checksums() {
    let (folder, version) = (tempfile::tempdir().unwrap(), env!("CARGO_PKG_VERSION"));
    let (out, tag) = (folder.path().to_str().unwrap(), format!("v{version}"));
    // Compressing the real one would take long.
    let program = format!("{out}/program");
    std::fs::write(&program, format!("#!/bin/sh\nexec '{}' \"$@\"\n", binary().display())).unwrap();
    run_tool("chmod", &["+x", &program]).await;
    for arguments in [&["binary", "v9.9.9", &program, out][..], &["chart", "v9.9.9", out]] {
        assert_has(try_script("deploy/package", arguments).await.err, "the tag is v9.9.9");
    }
    for arguments in [&["binary", &tag, &program, out][..], &["chart", &tag, out], &["checksums", out]] {
        script("deploy/package", arguments).await;
    }
    let checked = run_tool("sh", &["-c", "cd \"$0\" && sha256sum --check SHA256SUMS && tar -tf *.tar.gz", out]).await;
    let archive = format!("toolgate-{version}-linux-{}.tar.gz: OK", std::env::consts::ARCH);
    assert_eq!(
        Vec::from_iter(checked.lines()),
        [&archive, &format!("toolgate-{version}.tgz: OK"), "toolgate", "LICENSE"]
    );
}

#[tokio::test]
async fn the_default_store_goes_to_the_state_folder_unless_one_is_beside_the_config() {
    let setup = Setup::new(&Mock::start().await);
    setup.write("state/note", "");
    let in_image = setup.clone().env("TOOLGATE_STATE_DIR", setup.path("state").to_str().unwrap());
    in_image.start().await.stop().await;
    assert!(setup.path("state/toolgate.db").exists() && !setup.path("toolgate.db").exists());
    std::fs::rename(setup.path("state/toolgate.db"), setup.path("toolgate.db")).unwrap();
    in_image.start().await.stop().await;
    assert!(!setup.path("state/toolgate.db").exists());
}

#[tokio::test]
async fn with_policies_beside_the_config_check_looks_at_no_other_folder() {
    let setup = Setup::of(json!({ "url": "http://127.0.0.1:1" })).config(json!({ "policies": "." }));
    let policy = setup.read("policies/up.yaml");
    for (name, text) in
        [("test/toolgate.yaml", &setup.read("toolgate.yaml")), ("test/up.yaml", &policy), ("tst/up.yaml", &policy)]
    {
        setup.write(name, text);
    }
    let ran = setup.cli("check -c test/toolgate.yaml").await;
    assert!(ran.status == 0 && !ran.out.contains("tst"), "{}", ran.out);
}

#[tokio::test]
async fn the_manifests_build_and_fit_the_kubernetes_schemas() {
    for (variant, kind) in [("sidecar", "PersistentVolumeClaim"), ("replicas", "StatefulSet")] {
        let built =
            run_tool("kubectl", &["kustomize", repository("deploy/kubernetes").join(variant).to_str().unwrap()]).await;
        let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
        std::fs::write(&file, &built).unwrap();
        let report = run_tool("kubernetes-validate", &["--strict", file.path().to_str().unwrap()]).await;
        assert_eq!(report.matches("INFO").count(), built.matches("\nkind: ").count(), "{report}");
        assert_has(built, kind);
    }
}

#[tokio::test]
async fn compose_and_systemd_take_their_files() {
    let [compose, file] =
        [tool("docker-compose"), repository("deploy/compose/compose.yaml")].map(|it| it.display().to_string());
    let services = run_tool("env", &["API_KEY_SHA256=0", "REDIS_PASSWORD=0", &compose, "-f", &file, "config"]).await;
    assert_has(services, "dockerfile: deploy/Dockerfile");

    let unit = tempfile::NamedTempFile::with_suffix(".service").unwrap();
    // Its programs must exist.
    let text = source("deploy/systemd/toolgate.service").replace("/usr/local/bin/toolgate", "/bin/sh");
    std::fs::write(&unit, text.replace("/bin/kill", "/bin/sh")).unwrap();
    let ran = Ran::of(tokio::process::Command::new(tool("systemd-analyze")).arg("verify").arg(unit.path())).await;
    // A key that systemd does not know is only a warning.
    assert!(ran.status == 0 && !ran.err.contains(unit.path().to_str().unwrap()), "{}", ran.err);

    let filters = text.lines().filter_map(|line| line.strip_prefix("SystemCallFilter="));
    let mut allowed = Vec::from_iter(filters.flat_map(str::split_whitespace).map(str::to_owned));
    while let Some(index) = allowed.iter().position(|name| name.starts_with('@')) {
        let members = run_tool("systemd-analyze", &["syscall-filter", &allowed.swap_remove(index)]).await;
        allowed.extend(members.lines().skip(1).map(|line| line.trim().to_owned()));
    }
    let of_sandbox =
        "landlock_create_ruleset landlock_add_rule landlock_restrict_self seccomp prctl capset setsid umask";
    let needed = of_sandbox.split(' ').chain(["pkey_alloc", "pkey_mprotect"]); // Node makes these two as it starts.
    assert_eq!(Vec::from_iter(needed.filter(|call| !allowed.iter().any(|it| it == call))), [""; 0]);
    assert_has(text, "\nSystemCallErrorNumber=EPERM\n");
}

#[tokio::test]
async fn every_shipped_config_passes_check_and_every_ready_policy_its_tests() {
    let ready = Vec::from_iter(repository("policies").read_dir().unwrap().map(|entry| entry.unwrap().path()));
    let deployed = ["compose", "kubernetes/sidecar"].map(|folder| repository("deploy").join(folder));
    // The overlay's config is used with its base's policy.
    let replicas = Setup::of(json!({}));
    replicas.write("toolgate.yaml", &source("deploy/kubernetes/replicas/toolgate.yaml"));
    replicas.write("policy.yaml", &source("deploy/kubernetes/sidecar/policy.yaml"));
    for folder in ready.iter().chain(&deployed).chain([&replicas.path("")]) {
        let ran = toolgate(folder, &["check", "--strict"]).await;
        assert_eq!(ran.status, 0, "{}", ran.out);
    }
    for folder in &ready {
        let ran = toolgate(folder, &["test"]).await;
        assert!(ran.status == 0 && !ran.out.contains("no test exercises"), "{}{}", ran.out, ran.err);
    }
    assert_eq!(ready.len(), 7);
}

#[tokio::test]
async fn live_metrics_satisfy_promtool_and_hold_all_that_alerts_dashboard_and_docs_name() {
    let mock = Mock::start().await;
    // A feature has its series only where it is configured.
    let policy = "
rules:
  - { id: all, allow: { tools: ['*'] }, to: anyone }
  - { id: ask, approve: { tools: [plain], by: anyone } }
tools:
  read: { effect: read }
  write: { effect: write, idempotency: { verify: { done: lookups.l == 1 } } }
lookups: { l: { tool: read } }
labels: [{ label: 'a \"quoted\" \\ name', tools: [write] }]
budgets: [{ id: b, tools: [write], max: 1, per: 1h, mode: monitor }]
filters: [{ id: f, tools: [write], mask: { kinds: [card] } }]";
    let notify = json!({ "approvals": { "notify": [{ "slack": mock.url }] } });
    let login = json!({ "upstreams": { "hosted": { "url": mock.url, "login": {} }, "local": { "command": ["cat"] } } });
    let gateway = Setup::new(&mock).console().config(notify).config(login).policy(policy).start().await;
    for _ in 0..2 {
        gateway.alice().write("k", json!({})).await;
    }
    gateway.signed_in("operator").await;
    gateway.api("nobody").get("/approvals").await.with_status(401);
    let live = gateway.admin("/metrics").await.text;
    gateway.setup.write("metrics", &live);
    let [promtool, metrics] = [tool("promtool"), gateway.setup.path("metrics")].map(|path| path.display().to_string());
    run_tool("sh", &["-c", "\"$0\" check metrics < \"$1\"", &promtool, &metrics]).await;

    let dashboard: Value = serde_json::from_str(&source("deploy/monitoring/dashboard.json")).unwrap();
    let queries = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| each(&panel["targets"], "expr"));
    let rules = queries
        .enumerate()
        .map(|(n, query)| json!({ "record": format!("q{n}"), "expr": query.replace("$__rate_interval", "1m") }));
    gateway
        .setup
        .write("queries", &json!({ "groups": [{ "name": "dashboard", "rules": Vec::from_iter(rules) }] }).to_string());
    for rules in [repository("deploy/monitoring/alerts.yaml"), gateway.setup.path("queries")] {
        run_tool("promtool", &["check", "rules", rules.to_str().unwrap()]).await;
    }

    let (alerts, guide) = (source("deploy/monitoring/alerts.yaml"), source("docs/reference/monitoring.md"));
    let metric = regex::Regex::new(r"toolgate_[a-z_]+").unwrap();
    let names = |text: &str| Vec::from_iter(metric.find_iter(text).map(|name| name.as_str().to_owned()));
    let mut missing = names(&format!("{alerts} {dashboard} {guide}"));
    missing.retain(|name| !names(&live).contains(name));
    assert_eq!(missing, [""; 0]);
    let declared = live.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names);
    declared
        .chain(alerts.lines().filter_map(|line| Some(line.split_once("alert: ")?.1.to_owned())))
        .for_each(|name| assert_has(&guide, &name));
}
