//! Parses the arguments, runs the chosen command, and turns its result into an exit code.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use super::audit::AuditCommand;
use super::operate::{ApprovalsCommand, BudgetsCommand, CallersCommand, WaitCommand, WritesCommand};
use super::output;
use super::review::{
    AccessCommand, CheckCommand, ExplainCommand, FlowsCommand, PinCommand, SimulateCommand, TestCommand,
};
use super::setup::{ApiKeyCommand, DemoCommand, InitCommand, SchemaCommand};
use crate::error::Error;
use crate::process::{init, single_threaded_runtime, watchdog};
use crate::sandbox::helper;
use crate::{server, telemetry};

/// Makes a third-party MCP server safe to hand to an agent
#[derive(Parser)]
#[command(
    name = "toolgate",
    version,
    after_help = "\
Examples:
  toolgate demo                                        Show each safeguard on a sample server
  toolgate init --from ~/.cursor/mcp.json              Put all of a client's servers behind the gateway
  toolgate init docs --url http://127.0.0.1:9000/mcp   Put a server behind the gateway
  toolgate check && toolgate test && toolgate run"
)]
struct CommandLine {
    /// The config file
    #[arg(short, long, global = true, value_name = "FILE", env = "TOOLGATE_CONFIG", default_value = "toolgate.yaml")]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(DemoCommand),
    /// Run the gateway
    ///
    /// It reloads when its files change and on SIGHUP, and stops gracefully on SIGTERM.
    Run {
        /// The log level: error, warn, info, debug or trace
        #[arg(long, value_name = "LEVEL", env = "TOOLGATE_LOG", default_value = "info")]
        log: Level,
    },
    Wait(WaitCommand),
    Init(InitCommand),
    Check(CheckCommand),
    Test(TestCommand),
    Explain(ExplainCommand),
    Access(AccessCommand),
    Flows(FlowsCommand),
    Simulate(SimulateCommand),
    Pin(PinCommand),
    ApiKey(ApiKeyCommand),
    Approvals(ApprovalsCommand),
    /// Inspect write records and settle unknown outcomes
    #[command(subcommand)]
    Writes(WritesCommand),
    /// Inspect and reset budgets
    #[command(subcommand)]
    Budgets(BudgetsCommand),
    /// Block and unblock callers, and show and clear their labels
    #[command(subcommand)]
    Callers(CallersCommand),
    /// Verify and search audit logs
    #[command(subcommand)]
    Audit(AuditCommand),
    Schema(SchemaCommand),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(toolgate completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(name = watchdog::SUBCOMMAND, hide = true)]
    Watchdog,
    #[command(name = helper::SUBCOMMAND, hide = true)]
    EnterSandbox {
        plan: String,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

pub(crate) fn main() -> ExitCode {
    let CommandLine { config, command } = CommandLine::parse();
    if matches!(command, Command::Run { .. }) && init::is_process_one() {
        match init::run_as_child() {
            Ok(code) => return code,
            Err(error) => output::note(&format!("the gateway runs as process 1, and will leave zombies: {error}")),
        }
    }
    let result = match command {
        Command::Demo(demo) => block_on(Level::WARN, demo.run()),
        Command::Run { log } => return run_gateway(log, &config),
        Command::Wait(wait) => block_on(Level::ERROR, wait.run(&config)),
        Command::Init(init) => block_on(Level::INFO, init.run(&config)),
        Command::Check(check) => check.run(&config),
        Command::Test(test) => test.run(&config),
        Command::Explain(explain) => explain.run(&config),
        Command::Access(access) => access.run(&config),
        Command::Flows(flows) => flows.run(&config),
        Command::Simulate(simulate) => simulate.run(&config),
        Command::Pin(pin) => block_on(Level::INFO, pin.run(&config)),
        Command::ApiKey(api_key) => api_key.run(),
        Command::Approvals(approvals) => block_on(Level::ERROR, approvals.run(&config)),
        Command::Writes(writes) => block_on(Level::ERROR, writes.run(&config)),
        Command::Budgets(budgets) => block_on(Level::ERROR, budgets.run(&config)),
        Command::Callers(callers) => block_on(Level::ERROR, callers.run(&config)),
        Command::Audit(audit) => audit.run(),
        Command::Schema(schema) => schema.run(),
        Command::Completions { shell } => completions(shell),
        Command::EnterSandbox { plan, command } => return helper::run(&plan, &command),
        Command::Watchdog => {
            watchdog::run();
            Ok(())
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error),
    }
}

fn fail(error: &Error) -> ExitCode {
    output::failure(error);
    ExitCode::FAILURE
}

/// Unlike the other commands, the gateway never waits long for standard error, not even to say why it has failed.
fn run_gateway(log: Level, config: &Path) -> ExitCode {
    let logs = match telemetry::QueuedLogs::start(log) {
        Ok(logs) => logs,
        Err(error) => return fail(&error.into()),
    };
    let Err(error) = run_to_end(server::run(config)) else { return ExitCode::SUCCESS };
    logs.end_with(move || output::failure(&error));
    ExitCode::FAILURE
}

/// Starts logging at level `log`, and runs an async command to its end on a new runtime.
fn block_on(log: Level, work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    telemetry::start_logs(log);
    run_to_end(work)
}

fn run_to_end(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = single_threaded_runtime()?;
    let result = runtime.block_on(async {
        // With a handler for this signal, a write past `ulimit -f` fails like one to a full disk, and kills nothing.
        let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        work.await
    });
    runtime.shutdown_background();
    result
}

fn completions(shell: clap_complete::Shell) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command(), "toolgate", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
