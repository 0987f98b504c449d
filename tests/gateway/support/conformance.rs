//! `conformance-server.js` as a server of only one generation.

use super::{Client, HANDSHAKE, STATELESS, Value, free_port, json, node, serve};

pub(crate) struct OneGenerationServer {
    pub url: String,
    revision: &'static str,
    process: tokio::process::Child,
}

impl OneGenerationServer {
    pub(crate) async fn start(revision: &'static str) -> Self {
        let port = free_port();
        let process = serve(&node("conformance-server.js"), port, &[revision]).await;
        Self { url: format!("http://127.0.0.1:{port}/mcp"), revision, process }
    }

    /// From now on the system accepts connections for it, and nothing answers them.
    pub(crate) fn hang(&self) {
        let id = rustix::process::Pid::from_raw(self.process.id().unwrap().try_into().unwrap()).unwrap();
        rustix::process::kill_process(id, rustix::process::Signal::STOP).unwrap();
    }

    /// Asserts that it refuses a client of the other generation, and has served only its own.
    pub(crate) async fn assert_served_only_its_generation(&self) {
        let client = Client::new(&self.url, "");
        let (other, refused) = match self.revision {
            STATELESS => (HANDSHAKE, client.speaking(HANDSHAKE).offer().await),
            _ => (STATELESS, client.request("tools/list", json!({})).await),
        };
        refused.with_status(400);
        let counts = client.at(self.url.replace("/mcp", "/served")).verb("GET").await.text;
        let served: Value = serde_json::from_str(&counts).unwrap();
        assert!(served[self.revision].as_u64() > Some(0) && served[other] == 0, "{served}");
    }
}
