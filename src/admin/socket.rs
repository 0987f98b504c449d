//! Reaches the embedded store while a gateway holds it: through an owner-only socket beside the file.

use std::fs::{File, Permissions};
use std::io::{
    ErrorKind, {self},
};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::{AdminRequest, AdminService, Answer};
use crate::config::Config;
use crate::store::{
    Ledger, {self},
};
use crate::telemetry::AuditLog;

const MAX_ORDER: u64 = 1 << 20;

/// Serves until it is dropped, and then removes the socket.
pub(crate) struct Listening {
    path: PathBuf,
    _task: AbortOnDropHandle<()>,
}

/// `None` for Redis, which commands reach by themselves.
pub(crate) fn listen(config: &Config, ledger: &Ledger, audit: &AuditLog) -> Result<Option<Listening>, String> {
    let Some(path) = path(config) else { return Ok(None) };
    let bind = || {
        // This process holds the store, so a socket that is there was left by one that has died.
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
            std::fs::remove_file(&path)?;
        }
        let socket = UnixListener::bind(address(&path)?.0)?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| socket)
    };
    let socket = bind().map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
    let (store, audit) = (ledger.store.clone(), audit.clone());
    let task = tokio::spawn(async move {
        loop {
            match socket.accept().await {
                Ok((stream, _)) => {
                    let (store, audit) = (store.clone(), audit.clone());
                    tokio::spawn(async move { answer(stream, AdminService { store: &*store, audit: &audit }).await });
                }
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    });
    Ok(Some(Listening { path, _task: AbortOnDropHandle::new(task) }))
}

/// `None` if no gateway holds an embedded store.
pub(crate) async fn ask_gateway(config: &Config, order: &AdminRequest) -> Option<Answer> {
    let path = path(config)?;
    let asking = async {
        let (address, _folder) = address(&path)?;
        let mut stream = UnixStream::connect(address).await?;
        stream.write_all(&serde_json::to_vec(order)?).await?;
        stream.shutdown().await?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).await?;
        io::Result::Ok(serde_json::from_slice(&answer)?)
    };
    match asking.await {
        Ok(answer) => Some(answer),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => None,
        Err(error) => Some(Err(format!("cannot ask the gateway at {}: {error}", path.display()))),
    }
}

async fn answer(mut stream: UnixStream, desk: AdminService<'_>) -> io::Result<()> {
    // The mode alone would leave a gap between binding and setting it.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut order = Vec::new();
    (&mut stream).take(MAX_ORDER).read_to_end(&mut order).await?;
    let answer = match serde_json::from_slice(&order) {
        Ok(order) => desk.execute(order).await,
        Err(error) => Err(format!("the running gateway does not understand this command: {error}")),
    };
    stream.write_all(&serde_json::to_vec(&answer)?).await
}

fn path(config: &Config) -> Option<PathBuf> {
    config.store.redis.is_none().then(|| store::file(config).with_added_extension("sock"))
}

/// A socket's address holds about 100 bytes. A longer path is reached through its open folder.
fn address(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    let (Some(folder), Some(name), 100..) = (path.parent(), path.file_name(), path.as_os_str().len()) else {
        return Ok((path.to_owned(), None));
    };
    let folder = File::open(folder)?;
    Ok((Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), Some(folder)))
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
