//! The process around the gateway: listeners, routes, reloads and shutdown.

mod admin_port;
mod check_errors;
mod file_changes;
mod free_memory;
mod listener;
mod reload;
mod routes;
mod tls;
mod workers;
mod write_timeout;

use std::path::Path;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::check_errors::CheckErrors;
use self::listener::Listener;
use self::reload::Reloader;
use self::tls::ServerTls;
use self::workers::Workers;
use crate::admin;
use crate::config::{self, Config, Environment};
use crate::error::Error;
use crate::front::Front;
use crate::gateway::{Gateway, Snapshot};
use crate::names::UpstreamName;
use crate::offline::Project;
use crate::yaml::Problems;

/// Serves until SIGTERM or SIGINT.
pub(crate) async fn run(path: &Path) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    raise_open_file_limit();

    let mut problems = Problems::default();
    let Some(config) = Config::load(path, Environment::Required, &mut problems) else { return Err(problems.into()) };
    let fingerprint = file_changes::config_fingerprint(path, &config.policy_path());
    let Ok(address) = config.listen_address() else { return Err(problems.into()) };
    let (mut snapshot, check_errors) = first_snapshot(config, problems)?;
    check_errors.log();
    let tls = ServerTls::load(&snapshot.config)?.map(Arc::new);
    let socket = bind(address)?;
    snapshot.serve_at(format!("{}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr()?));
    let admin_address = snapshot.config.admin.as_ref().map(|admin| config::address(&admin.listen)).transpose()?;
    let admin_socket = admin_address.map(bind).transpose()?;

    let workers = Arc::new(Workers::start()?);
    let gateway = Gateway::start(snapshot).await?;
    let unready = CancellationToken::new();
    let closed = CancellationToken::new();
    let _operator_socket = admin::listen(&gateway.snapshot().config, &gateway.store, &gateway.audit)?;
    gateway.tasks.spawn(admin::log_waiting_lines(gateway.store.clone(), gateway.audit.clone(), closed.clone()));
    let _admin_port = admin_socket.map(|socket| {
        AbortOnDropHandle::new(tokio::spawn(admin_port::serve(socket, gateway.clone(), unready.clone())))
    });
    let reloader = Reloader::new(gateway.clone(), tls.clone(), fingerprint, check_errors);
    let _reloader = AbortOnDropHandle::new(tokio::spawn(reloader.watch(hangup)));
    let _free_memory = AbortOnDropHandle::new(tokio::spawn(free_memory::return_periodically()));
    log_endpoints(&gateway.snapshot(), &socket)?;
    let serving =
        tokio::spawn(Listener::new(Front::start(gateway.clone()), tls, closed.clone()).serve(socket, workers.clone()));

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let shutdown = gateway.snapshot().config.shutdown;
    tracing::info!("stopping");
    unready.cancel();
    tokio::time::sleep(shutdown.delay.0).await;
    closed.cancel();
    Ok(gateway.stop(shutdown.grace.0, async { drop(serving.await) }).await?)
}

fn first_snapshot(config: Config, mut problems: Problems) -> Result<(Snapshot, CheckErrors), Problems> {
    let mut project = Project::of(config, &mut problems);
    let check_errors = CheckErrors::find(&mut project, None, &mut problems);
    Ok((Snapshot::first(project.config, project.policies, project.locks, problems)?, check_errors))
}

/// The usual soft limit of 1,024 descriptors is far below `limits.connections`.
fn raise_open_file_limit() {
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
}

fn bind(address: std::net::SocketAddr) -> Result<TcpListener, String> {
    let listen = || {
        let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().map_err(|error| format!("cannot listen on {address}: {error}"))
}

fn log_endpoints(snapshot: &Snapshot, socket: &TcpListener) -> std::io::Result<()> {
    for name in snapshot.config.endpoint_names() {
        tracing::info!(url = %format!("{}/mcp/{name}", snapshot.public_url), "serving");
        if snapshot.backend(&UpstreamName::new(name)).is_some_and(|backend| backend.policy.rules.is_empty()) {
            tracing::warn!(upstream = name, "this upstream has no policy rules, so every call to it is refused");
        }
    }
    if snapshot.config.console.is_some() {
        tracing::info!(url = %format!("{}/console", snapshot.public_url), "the console is open");
    }
    tracing::info!(policies = %reload::policy_digests(snapshot), "the policies are loaded");
    let address = socket.local_addr()?;
    tracing::info!(%address, "listening");
    Ok(())
}
