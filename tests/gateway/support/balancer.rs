//! A real nginx that gives each request to the next replica in turn.

use super::{Gateway, free_port, serve, tool};

pub(crate) struct Balancer {
    pub url: String,
    _nginx: tokio::process::Child,
    _folder: tempfile::TempDir,
}

impl Balancer {
    pub(crate) async fn start(replicas: &[Gateway]) -> Self {
        let port = free_port();
        let folder = tempfile::tempdir().unwrap();
        let server = |replica: &Gateway| format!("server {};", replica.base.trim_start_matches("http://"));
        let servers = String::from_iter(replicas.iter().map(server));
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path .;")).concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log error.log; events {{}}
            http {{
                access_log off; {temporary}
                upstream replicas {{ {servers} }}
                server {{
                    listen 127.0.0.1:{port};
                    location / {{ proxy_pass http://replicas; proxy_http_version 1.1; }}
                }}
            }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let arguments = ["-p", folder.path().to_str().unwrap(), "-c", "nginx.conf"];
        let nginx = serve(&[tool("nginx").display().to_string()], port, &arguments).await;
        Self { url: format!("http://127.0.0.1:{port}/mcp/up"), _nginx: nginx, _folder: folder }
    }
}
