//! The command line.

mod logging;
mod scheduler_config;
mod serve;
mod source;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// A kube-scheduler extender for pods whose volumes live on a node's own disks.
#[derive(Parser)]
#[command(name = "berth", version, after_help = "Exit status: 0 for yes, 1 for no, 2 for an error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the scheduler's verbs over HTTPS
    Serve(serve::Args),
    /// Print a KubeSchedulerConfiguration that registers Berth
    SchedulerConfig(scheduler_config::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the `berth` program with this process's arguments, and returns its exit status.
pub fn run() -> ExitCode {
    match execute(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            let _nowhere_to_report =
                writeln!(std::io::stderr(), "error: {}", crate::text::inert(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}

/// Returns whether the answer is yes.
fn execute(cli: Cli) -> Result<bool> {
    // More threads would only add memory: every decision takes the same lock.
    let workers = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    match cli.command {
        Command::Serve(args) => runtime.block_on(serve::run(args))?,
        Command::SchedulerConfig(args) => print(&scheduler_config::run(&args)?)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
            print(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(true)
}

/// A reader that stops early, as `head` does, is no error.
fn print(text: &str) -> std::io::Result<()> {
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.or_else(|error| if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
