//! A running gateway holds the lock on the embedded store, so operator commands go through it. It
//! listens on a Unix socket beside the store file, which only the socket's owner may use.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::{AdminRequest, AdminService};
use crate::config::Config;
use crate::store::{self, StoreClient};
use crate::telemetry::AuditLog;

const MAX_REQUEST_BYTES: u64 = 1 << 20;

/// Serves until it is dropped, and then removes the socket.
pub(crate) struct AdminSocket {
    path: PathBuf,
    _task: AbortOnDropHandle<()>,
}

/// Returns `None` for a Redis store, to which commands connect directly.
pub(crate) fn listen(config: &Config, store: &StoreClient, audit: &AuditLog) -> Result<Option<AdminSocket>, String> {
    let Some(path) = socket_path(config) else { return Ok(None) };
    let bind = || {
        // This process holds the store, so an existing socket was left behind by a process that died.
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
            std::fs::remove_file(&path)?;
        }
        let socket = UnixListener::bind(short_address(&path)?.0)?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| socket)
    };
    let socket = bind().map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
    let store = store.backend.clone();
    let audit = audit.clone();
    let task = tokio::spawn(async move {
        loop {
            match socket.accept().await {
                Ok((stream, _)) => {
                    let store = store.clone();
                    let audit = audit.clone();
                    tokio::spawn(async move {
                        serve_connection(stream, AdminService { store: &*store, audit: &audit }).await
                    });
                }
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    });
    Ok(Some(AdminSocket { path, _task: AbortOnDropHandle::new(task) }))
}

/// Runs a command in the gateway that holds the embedded store. Returns `None` if there is no such gateway.
pub(crate) async fn send_to_gateway(
    config: &Config,
    request: &AdminRequest,
) -> Option<Result<serde_json::Value, String>> {
    let path = socket_path(config)?;
    let exchange = async {
        let (address, _folder) = short_address(&path)?;
        let mut stream = UnixStream::connect(address).await?;
        stream.write_all(&serde_json::to_vec(request)?).await?;
        stream.shutdown().await?;
        let mut response = Vec::new();
        stream.read_to_end(&mut response).await?;
        io::Result::Ok(serde_json::from_slice(&response)?)
    };
    match exchange.await {
        Ok(response) => Some(response),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => None,
        Err(error) => Some(Err(format!("cannot send the command to the gateway at {}: {error}", path.display()))),
    }
}

async fn serve_connection(mut stream: UnixStream, service: AdminService<'_>) -> io::Result<()> {
    // The socket's mode is set only after it is bound, so the peer's user id is checked as well.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut request = Vec::new();
    (&mut stream).take(MAX_REQUEST_BYTES).read_to_end(&mut request).await?;
    let response = match serde_json::from_slice(&request) {
        Ok(request) => service.execute(request).await,
        Err(error) => Err(format!("the running gateway does not understand this command: {error}")),
    };
    stream.write_all(&serde_json::to_vec(&response)?).await
}

fn socket_path(config: &Config) -> Option<PathBuf> {
    config.store.redis.is_none().then(|| store::file(config).with_added_extension("sock"))
}

/// A socket address holds about 100 bytes. For a longer path, this opens the folder and returns a path
/// through its descriptor, which is valid while the returned file stays open.
fn short_address(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    if path.as_os_str().len() < 100 {
        return Ok((path.to_owned(), None));
    }
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok((path.to_owned(), None)) };
    let folder = File::open(folder)?;
    Ok((Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), Some(folder)))
}

impl Drop for AdminSocket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
