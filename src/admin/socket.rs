//! A running gateway holds the lock on the embedded store, so operator commands go through it. It
//! listens on a Unix socket beside the store file, which only the socket's owner may use.
//!
//! A request is one JSON value. The response is lines of JSON: the rows, if the command has any, and then the result.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::rows::{RowSink, Rows};
use super::{AdminRequest, AdminService};
use crate::config::Config;
use crate::store::StoreClient;
use crate::telemetry::AuditLog;

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// How long the gateway waits for a command to send its request, and to read more of the response.
const PEER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
enum ResponseLine {
    Row(Value),
    Ok(Value),
    Err(String),
}

struct ResponseWriter(BufWriter<UnixStream>);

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
    let store = store.clone();
    let audit = audit.clone();
    let task = tokio::spawn(async move {
        loop {
            match socket.accept().await {
                Ok((stream, _)) => {
                    let store = store.clone();
                    let audit = audit.clone();
                    tokio::spawn(
                        async move { serve_connection(stream, AdminService { store: &store, log: &audit }).await },
                    );
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(Some(AdminSocket { path, _task: AbortOnDropHandle::new(task) }))
}

/// Runs a command in the gateway that holds the embedded store. Returns `None` if there is no such gateway.
pub(crate) async fn send_to_gateway(
    config: &Config,
    request: &AdminRequest,
    rows: &mut Rows,
) -> Option<Result<Value, String>> {
    let path = socket_path(config)?;
    let exchange = async {
        let (address, _folder) = short_address(&path)?;
        let mut stream = UnixStream::connect(address).await?;
        stream.write_all(&serde_json::to_vec(request)?).await?;
        stream.shutdown().await?;
        read_response(stream, request, rows).await
    };
    match exchange.await {
        Ok(response) => Some(response),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => None,
        Err(error) => Some(Err(format!("cannot send the command to the gateway at {}: {error}", path.display()))),
    }
}

async fn read_response(
    stream: UnixStream,
    request: &AdminRequest,
    rows: &mut Rows,
) -> io::Result<Result<Value, String>> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(line) = lines.next_line().await? {
        match serde_json::from_str(&line)? {
            ResponseLine::Row(row) => rows.push(row).await.map_err(io::Error::other)?,
            // A gateway of an earlier version sends all rows as its result.
            ResponseLine::Ok(Value::Array(all)) if request.command.has_rows() => {
                for row in all {
                    rows.push(row).await.map_err(io::Error::other)?;
                }
                return Ok(Ok(Value::Null));
            }
            ResponseLine::Ok(value) => return Ok(Ok(value)),
            ResponseLine::Err(cause) => return Ok(Err(cause)),
        }
    }
    Err(io::Error::other("the connection ended before the response did"))
}

async fn serve_connection(mut stream: UnixStream, service: AdminService<'_>) -> io::Result<()> {
    // The socket's mode is set only after it is bound, so the peer's user id is checked as well.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Ok(());
    }
    let mut request = Vec::new();
    timeout(PEER_TIMEOUT, (&mut stream).take(MAX_REQUEST_BYTES).read_to_end(&mut request)).await??;
    let mut writer = ResponseWriter(BufWriter::new(stream));
    let result = match serde_json::from_slice::<AdminRequest>(&request) {
        Ok(request) if request.command.has_rows() && !request.takes_rows => collect_rows(&service, request).await,
        Ok(request) => service.execute(request, &mut writer).await,
        Err(error) => Err(format!("the running gateway does not understand this command: {error}")),
    };
    writer.write(result.map_or_else(ResponseLine::Err, ResponseLine::Ok)).await?;
    timeout(PEER_TIMEOUT, writer.0.flush()).await?
}

async fn collect_rows(service: &AdminService<'_>, request: AdminRequest) -> Result<Value, String> {
    let mut rows = Rows::of(&request.command);
    service.execute(request, &mut rows).await?;
    rows.sort();
    rows.iter().collect::<io::Result<_>>().map_err(|error| error.to_string())
}

impl ResponseWriter {
    async fn write(&mut self, line: ResponseLine) -> io::Result<()> {
        let mut text = serde_json::to_vec(&line)?;
        text.push(b'\n');
        timeout(PEER_TIMEOUT, self.0.write_all(&text)).await?
    }
}

#[async_trait::async_trait]
impl RowSink for ResponseWriter {
    async fn push(&mut self, row: Value) -> Result<(), String> {
        self.write(ResponseLine::Row(row)).await.map_err(|error| error.to_string())
    }
}

fn socket_path(config: &Config) -> Option<PathBuf> {
    config.store.redis.is_none().then(|| config.store_file().with_added_extension("sock"))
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
