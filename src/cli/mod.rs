//! The command line, with one file for each command, and a few for what they share.

mod access;
mod api_key;
mod budgets;
mod caller;
mod check;
mod demo;
mod explain;
mod files;
mod init;
mod order;
mod output;
mod pin;
mod schema;
mod simulate;
mod test;
mod writes;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::Level;

use crate::error::Error;
use crate::{server, telemetry};

/// Makes a third-party MCP server safe to hand to an agent
#[derive(Parser)]
#[command(
    name = "toolgate",
    version,
    after_help = "\
Examples:
  toolgate demo                                        See each safeguard at work
  toolgate init docs --url http://127.0.0.1:9000/mcp   Put a server behind the gateway
  toolgate check && toolgate test && toolgate run"
)]
struct Arguments {
    /// The config file
    #[arg(short, long, global = true, value_name = "FILE", env = "TOOLGATE_CONFIG", default_value = "toolgate.yaml")]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    /// Run the gateway
    ///
    /// It reloads when its files change and on SIGHUP, and stops gracefully on SIGTERM.
    Run {
        /// error, warn, info, debug or trace
        #[arg(long, value_name = "LEVEL", env = "TOOLGATE_LOG", default_value = "info")]
        log: Level,
    },
    Init(init::Init),
    Check(check::Check),
    Test(test::Test),
    Explain(explain::Explain),
    Access(access::Access),
    Simulate(simulate::Simulate),
    Pin(pin::Pin),
    ApiKey(api_key::ApiKey),
    /// Inspect write records and settle unknown outcomes
    #[command(subcommand)]
    Writes(writes::Writes),
    /// Inspect and reset budgets
    #[command(subcommand)]
    Budgets(budgets::Budgets),
    Schema(schema::Schema),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(toolgate completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub(crate) fn main() -> ExitCode {
    let Arguments { config, command } = Arguments::parse();
    let done = match command {
        Command::Demo(demo) => block_on(Level::WARN, demo.run()),
        Command::Run { log } => block_on(log, server::run(&config)),
        Command::Init(init) => block_on(Level::INFO, init.run(&config)),
        Command::Check(check) => check.run(&config),
        Command::Test(test) => test.run(&config),
        Command::Explain(explain) => explain.run(&config),
        Command::Access(access) => access.run(&config),
        Command::Simulate(simulate) => simulate.run(&config),
        Command::Pin(pin) => block_on(Level::INFO, pin.run(&config)),
        Command::ApiKey(api_key) => api_key.run(),
        Command::Writes(writes) => block_on(Level::ERROR, writes.run(&config)),
        Command::Budgets(budgets) => block_on(Level::ERROR, budgets.run(&config)),
        Command::Schema(schema) => schema.run(),
        Command::Completions { shell } => completions(shell),
    };
    match done {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Files(problems)) => drop(output::problems(&mut anstream::stderr(), &problems)),
        Err(Error::Message(message)) => output::error(&message),
        Err(Error::Failed | Error::ClosedPipe) => {}
    }
    ExitCode::FAILURE
}

fn block_on(log: Level, work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    telemetry::start_logs(log);
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let done = runtime.block_on(work);
    runtime.shutdown_background();
    done
}

fn completions(shell: clap_complete::Shell) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "toolgate", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
