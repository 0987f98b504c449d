//! A real Kubernetes control plane.

use tokio::process::{Child, Command};

use super::pki::{self, Authority};
use super::{Client, Ran, Value, eventually, free_port, repository, run, serve, tool};

/// A Kubernetes API server and its etcd, on loopback. There are no nodes, so no pod runs.
pub(crate) struct Cluster {
    pub url: String,
    /// Holds `ca.pem`.
    pub folder: tempfile::TempDir,
    _processes: [Child; 2],
}

pub(crate) const CLUSTER_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

impl Cluster {
    /// It has the namespace `agents`, which enforces the `restricted` pod security level.
    pub(crate) async fn start() -> Self {
        let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::new());
        let [server, signing] = ["server", "signing"].map(|name| authority.issue(name));
        for (name, text) in [
            ("ca.pem", authority.pem()),
            ("server.pem", server.certificate),
            ("server.key", server.key),
            ("signing.pem", signing.certificate),
            ("signing.key", signing.key),
            ("users.csv", "admin-token,admin,1,system:masters\n".to_owned()),
            ("kubeconfig", String::new()),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let path = folder.path().display();
        let [etcd_port, peer_port, port] = [free_port(), free_port(), free_port()];
        let [etcd_url, peer_url] = [etcd_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));

        let etcd_flags = [
            format!("--data-dir={path}/etcd"),
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ];
        let etcd = Self::serve("etcd", etcd_port, &etcd_flags).await;
        let server_flags = [
            format!("--etcd-servers={etcd_url}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={path}/server.pem"),
            format!("--tls-private-key-file={path}/server.key"),
            format!("--token-auth-file={path}/users.csv"),
            format!("--service-account-issuer={CLUSTER_ISSUER}"),
            format!("--service-account-key-file={path}/signing.pem"),
            format!("--service-account-signing-key-file={path}/signing.key"),
            "--bind-address=127.0.0.1".to_owned(),
            "--advertise-address=127.0.0.1".to_owned(),
            "--endpoint-reconciler-type=none".to_owned(),
            "--authorization-mode=RBAC".to_owned(),
        ];
        let server = Self::serve("kube-apiserver", port, &server_flags).await;

        let url = format!("https://127.0.0.1:{port}");
        let admin =
            Client::new(&format!("{url}/readyz"), "admin-token").tls(pki::client(Some(&authority), None), false);
        eventually("the API server", async || admin.verb("GET").await.status == 200).await;
        let cluster = Self { url, folder, _processes: [server, etcd] };
        cluster.kubectl(&["create", "namespace", "agents"]).await;
        cluster.kubectl(&["label", "namespace", "agents", "pod-security.kubernetes.io/enforce=restricted"]).await;
        cluster.kubectl(&["create", "serviceaccount", "default"]).await;
        cluster
    }

    async fn serve(name: &str, port: u16, flags: &[String]) -> Child {
        let installed = repository(&format!("target/tools/{name}/bin/{name}"));
        let program = if installed.exists() { installed } else { tool(name) };
        serve(&[&[program.display().to_string()], flags].concat(), port, &[]).await
    }

    pub(crate) async fn kubectl(&self, arguments: &[&str]) -> String {
        run(&self.kubectl_command(), arguments).await.trim().to_owned()
    }

    /// Asks whether the server would take the object, and stores nothing.
    pub(crate) async fn try_to_create(&self, object: &Value) -> Ran {
        let file = self.folder.path().join("object.json");
        std::fs::write(&file, object.to_string()).unwrap();
        let kubectl = self.kubectl_command();
        let mut command = Command::new(&kubectl[0]);
        Ran::of(command.args(&kubectl[1..]).args(["create", "--dry-run=server", "--filename"]).arg(file)).await
    }

    pub(crate) async fn helm(&self, arguments: &[&str]) -> String {
        let path = self.folder.path().display();
        let command = [
            "env".to_owned(),
            format!("HOME={path}"),
            tool("helm").display().to_string(),
            format!("--kubeconfig={path}/kubeconfig"),
            format!("--kube-ca-file={path}/ca.pem"),
            format!("--kube-apiserver={}", self.url),
            "--kube-token=admin-token".to_owned(),
            "--namespace=agents".to_owned(),
        ];
        run(&command, arguments).await
    }

    /// Every setting is given, so that the user's own clusters are out of reach.
    fn kubectl_command(&self) -> [String; 7] {
        let path = self.folder.path().display();
        [
            tool("kubectl").display().to_string(),
            format!("--kubeconfig={path}/kubeconfig"),
            format!("--cache-dir={path}/cache"),
            format!("--certificate-authority={path}/ca.pem"),
            format!("--server={}", self.url),
            "--token=admin-token".to_owned(),
            "--namespace=agents".to_owned(),
        ]
    }
}
