//! The Helm chart, on a real API server. There is no kubelet, so the test runs each pod's commands itself.

use super::run_tool;
use crate::support::cluster::Cluster;
use crate::support::*;

fn path(in_helm_folder: &str) -> String {
    repository("deploy/helm").join(in_helm_folder).display().to_string()
}

async fn object(cluster: &Cluster, kind: &str) -> Value {
    serde_json::from_str(&cluster.kubectl(&["get", kind, "orders", "--output=json"]).await).unwrap()
}

/// The pod security level applies only to pods, which no controller makes here. So this asks for the Deployment's pod.
async fn admitted_pod(cluster: &Cluster) -> Value {
    let mut pod = object(cluster, "deployment").await["spec"]["template"].clone();
    merge(&mut pod, json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "trial" } }));
    let ran = cluster.try_to_create(&pod).await;
    assert_eq!(ran.status, 0, "{}", ran.err);
    let mut privileged = pod.clone();
    privileged["spec"]["hostPID"] = true.into();
    assert_has(cluster.try_to_create(&privileged).await.err, "violates PodSecurity \"restricted");
    pod
}

/// Runs the pod's init containers and then its gateway, with the ConfigMap's files. Only addresses and paths are replaced.
async fn run_pod(cluster: &Cluster, server: &Mock, replacements: &[(&str, &str)]) -> Gateway {
    let setup = Setup::of(json!({}));
    std::fs::remove_dir_all(setup.path("policies")).unwrap();
    let store = setup.path("").display().to_string();
    let local = [("0.0.0.0:8080", "127.0.0.1:0"), ("0.0.0.0:9090", "127.0.0.1:0"), ("/var/lib/toolgate/", &store)];
    let to_server = ("http://127.0.0.1:9000/mcp", server.url.as_str());
    for (name, text) in object(cluster, "configmap").await["data"].as_object().unwrap() {
        let replace = |text: String, (old, new): &(&str, &str)| text.replace(old, new);
        setup.write(
            name,
            &local.iter().chain([&to_server]).chain(replacements).fold(text.as_str().unwrap().to_owned(), replace),
        );
    }
    let pod = admitted_pod(cluster).await;
    for container in pod["spec"]["initContainers"].as_array().unwrap().iter().filter(|it| it["name"] != "server") {
        let arguments: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        let ran = setup.cli(&arguments.join(" ")).await;
        assert_eq!(ran.status, 0, "{}{}", ran.out, ran.err);
    }
    let gateway = setup.start().await;
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        gateway.admin(pod["spec"]["containers"][0][probe]["httpGet"]["path"].as_str().unwrap()).await.with_status(200);
    }
    gateway
}

fn at(gateway: &Gateway, upstream: &str) -> Client {
    gateway.alice().at(format!("{}/mcp/{upstream}", gateway.base))
}

#[tokio::test]
async fn the_chart_installs_and_upgrades_under_the_restricted_level_and_its_config_serves_calls() {
    let (server, cluster) = (Mock::start().await, Cluster::start().await);
    server.lists(json!([{ "name": "refund_order", "inputSchema": { "type": "object" } }]));
    let chart = path("toolgate");
    cluster.helm(&["install", "orders", &chart]).await;
    at(&run_pod(&cluster, &server, &[]).await, "server").call("refund_order", json!({})).await.with_status(401);

    let own = Setup::of(json!({}));
    let values = json!({
        "config": { "auth": { "jwt": [], "api_keys": own.config["auth"]["api_keys"] } },
        "ingress": { "enabled": true, "host": "mcp.example.com" },
    });
    own.write("values.json", &values.to_string());
    let (sidecar, values) = (path("examples/sidecar.yaml"), own.path("values.json").display().to_string());
    let upgrade = ["upgrade", "orders", &chart, "--values", &sidecar, "--values", &values];
    let checksum = async || admitted_pod(&cluster).await["metadata"]["annotations"]["checksum/config"].clone();
    let first_checksum = checksum().await;
    cluster.helm(&upgrade).await;
    assert_ne!(checksum().await, first_checksum);
    let containers = each(&admitted_pod(&cluster).await["spec"]["initContainers"], "name");
    assert_eq!(containers, ["check", "server", "wait-for-server"]);
    let refund = async |gateway: &Gateway, key: &str| {
        at(gateway, "orders").call("refund_order", json!({ "idempotencyKey": key })).await.outcome()
    };
    let gateway = run_pod(&cluster, &server, &[]).await;
    assert_eq!([refund(&gateway, "a").await, refund(&gateway, "a").await], ["ok", "replayed"]);
    assert_eq!(object(&cluster, "ingress").await["spec"]["rules"][0]["host"], "mcp.example.com");

    cluster.helm(&[&upgrade[..], &["--values", &path("examples/replicas.yaml")]].concat()).await;
    let redis = Redis::start("requirepass password");
    own.write("password", "password");
    let mounts = each(&admitted_pod(&cluster).await["spec"]["containers"][0]["volumeMounts"], "mountPath");
    assert_eq!(mounts, ["/etc/toolgate", "/tmp", "/run/secrets/toolgate-redis"]);
    let (url, secrets) = (redis.url(), own.path("").display().to_string());
    let to_redis = [("redis://toolgate-redis:6379", url.as_str()), (&mounts[2], &secrets)];
    let replicas = [run_pod(&cluster, &server, &to_redis).await, run_pod(&cluster, &server, &to_redis).await];
    assert_eq!([refund(&replicas[0], "b").await, refund(&replicas[1], "b").await], ["ok", "replayed"]);
    assert_eq!(server.calls(), 2);
    assert_eq!(object(&cluster, "poddisruptionbudget").await["spec"]["maxUnavailable"], 1);
    assert_eq!(each(&object(&cluster, "networkpolicy").await["spec"]["ingress"][0]["ports"], "protocol"), ["TCP"]);

    cluster.helm(&["uninstall", "orders"]).await;
    assert!(object(&cluster, "persistentvolumeclaim").await["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn the_chart_refuses_values_that_would_be_unsafe_or_have_no_effect() {
    let chart = path("toolgate");
    run_tool("helm", &["lint", "--strict", &chart]).await;
    for (values, cause) in [
        ("replicaCount=2", "several replicas need config.store.redis"),
        ("replicas=2", "replicas"),
        ("config.store.redis.password=plain", "would be stored in a ConfigMap"),
        ("config.store.redis.url=redis://:plain@redis", "would be stored in a ConfigMap"),
        ("config.audit.file=audit.jsonl", "read-only"),
        ("policies.a\\.yaml.version=1", "want string"),
        ("config.listen=:1", "the chart sets config.listen"),
        ("ingress.enabled=true", "needs ingress.host"),
        ("policies.orders=x", "invalid propertyName"),
        ("existingConfigMap=own,policies.a\\.yaml=x", "would not be used"),
    ] {
        let ran = Ran::of(tokio::process::Command::new(tool("helm")).args(["template", &chart, "--set", values])).await;
        assert!(ran.status == 1 && ran.err.contains(cause), "{values}: {}", ran.err);
    }
    let monitoring =
        ["--set", "prometheus.podMonitor=true,prometheus.rules=true", "--show-only", "templates/prometheus.yaml"];
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&run_tool("helm", &[&["template", &chart], &monitoring[..]].concat()).await)
            .unwrap();
    assert_eq!(objects[0]["spec"]["podMetricsEndpoints"][0]["port"], "admin");
    assert_eq!(objects[1]["spec"], serde_saphyr::from_str::<Value>(&source("deploy/monitoring/alerts.yaml")).unwrap());
}

#[tokio::test]
async fn the_kustomize_files_are_as_the_chart_renders_them() {
    let rendered = tempfile::tempdir().unwrap();
    super::script("deploy/kubernetes/render", &[rendered.path().to_str().unwrap()]).await;
    let files = ["sidecar", "replicas"].into_iter().flat_map(|name| rendered.path().join(name).read_dir().unwrap());
    let files = Vec::from_iter(files.map(|file| file.unwrap().path()));
    assert_eq!(files.len(), 7);
    for file in files {
        let kept = repository("deploy/kubernetes").join(file.strip_prefix(rendered.path()).unwrap());
        assert!(source(&file) == source(&kept), "{} is out of date; run deploy/kubernetes/render", kept.display());
    }
}

#[tokio::test]
async fn wait_returns_once_each_local_upstream_listens() {
    let port = free_port();
    let upstreams = json!({ "far": { "url": "https://far.invalid/mcp" }, "unix": { "socket": "server.sock" } });
    let setup =
        Setup::of(json!({ "url": format!("http://127.0.0.1:{port}/mcp") })).config(json!({ "upstreams": upstreams }));
    let _unix = std::os::unix::net::UnixListener::bind(setup.path("server.sock")).unwrap();
    assert_has(setup.cli("wait --timeout 200ms").await.err, "`up` takes no connections after 200ms");
    let listen_late = async {
        sleep(300).await;
        std::net::TcpListener::bind(("127.0.0.1", port)).unwrap()
    };
    let (ran, _listener) = tokio::join!(setup.cli("wait"), listen_late);
    assert_eq!((ran.status, ran.out.lines().count()), (0, 2), "{}", ran.out);
}
