//! The command line.

mod ask;
mod evacuate;
mod logging;
mod plan;
mod plugin;
#[cfg(test)]
mod reference;
mod release;
mod remote;
mod render;
mod scheduler_config;
mod serve;
mod source;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use plugin::Invocation;

use crate::answers::{config, doctor, drain, explain, fit, pools, report};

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
    /// Say why a pod waits, or why it is where it is
    Explain {
        /// The pod's name, or NAMESPACE/NAME
        pod: String,
        #[command(flatten)]
        options: ask::Options,
    },
    /// List each pool's size and what is left of it
    #[group(skip)]
    Pools {
        /// List every pool in a table too, and not only a hundred
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        asking: Asking<pools::Pools>,
    },
    /// Say whether new volumes would fit, and where
    Fit(Asking<fit::Fit>),
    /// Say whether a node could be drained, and what is tied to it be rebuilt elsewhere
    DrainCheck(Asking<drain::DrainCheck>),
    /// Say what new manifests, lost or added nodes and growth would do, without changing anything
    Plan(plan::Args),
    /// List each problem in the cluster, with its fix
    Doctor(Asking<doctor::Doctor>),
    /// Print one HTML page with the findings, each pool, and what could be lost
    Report(ask::Options),
    /// Move the replicas off a node or a pool, one at a time, and keep their old volumes
    Evacuate(evacuate::Args),
    /// Let the replicas of a lost node be rebuilt, and keep their old volumes
    Release(release::Args),
    /// Show how each StorageClass was understood, and why
    Config(Asking<config::Config>),
    /// Print a dump for --from, without images, environment values or Secrets
    Snapshot(ask::Options),
    /// Print a KubeSchedulerConfiguration that registers Berth
    SchedulerConfig(scheduler_config::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Asking<Q: clap::Args> {
    #[command(flatten)]
    question: Q,
    #[command(flatten)]
    options: ask::Options,
}

/// Runs the `berth` program with this process's arguments, and returns its exit status.
pub fn run() -> ExitCode {
    let outcome = match plugin::invocation() {
        Invocation::Direct => execute(&Cli::command().get_matches()),
        Invocation::Plugin => execute(&Cli::command().bin_name("kubectl berth").get_matches()),
        Invocation::Completion => print(&plugin::completions(Cli::command())).map(|()| true).map_err(Into::into),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            complain(&format!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

/// Prints an error on standard error.
fn complain(message: &str) {
    let _nowhere_to_report = writeln!(std::io::stderr(), "error: {}", crate::text::escape_controls(message));
}

/// Returns whether the answer is yes.
fn execute(arguments: &ArgMatches) -> Result<bool> {
    let cli = Cli::from_arg_matches(arguments)?;
    if let Some((_, command)) = arguments.subcommand() {
        source::refuse_unused_cluster(command)?;
    }
    // More threads would only add memory: every decision takes the same lock.
    let workers = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    if !matches!(cli.command, Command::Serve(_)) {
        logging::start(logging::Format::Text, tracing::level_filters::LevelFilter::WARN);
    }
    runtime.block_on(async {
        match cli.command {
            Command::Serve(args) => serve::run(args).await.map(|()| true),
            Command::Explain { pod, options } => options.ask(|namespace| name_pod(&pod, namespace)).await,
            Command::Pools { all, asking } => asking.options.pools(asking.question, all).await,
            Command::Fit(it) => it.options.ask(|_| it.question).await,
            Command::DrainCheck(it) => it.options.ask(|_| it.question).await,
            Command::Plan(args) => plan::run(args).await,
            Command::Doctor(it) => it.options.doctor(it.question).await,
            Command::Report(options) => options.ask(|_| report::Report {}).await,
            Command::Evacuate(args) => evacuate::run(args).await,
            Command::Release(args) => release::run(args).await,
            Command::Config(it) => it.options.ask(|_| it.question).await,
            Command::Snapshot(options) => options.snapshot().await,
            Command::SchedulerConfig(args) => Ok(print(&scheduler_config::run(&args)?).map(|()| true)?),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
                Ok(print(&String::from_utf8_lossy(&script)).map(|()| true)?)
            }
        }
    })
}

/// Takes `pod/NAME` as kubectl prints it, and `NAMESPACE/NAME` as Berth does.
fn name_pod(text: &str, namespace: String) -> explain::Explain {
    match text.split_once('/') {
        Some(("pod" | "pods", pod)) => explain::Explain { namespace, pod: pod.into() },
        Some((namespace, pod)) => explain::Explain { namespace: namespace.into(), pod: pod.into() },
        None => explain::Explain { namespace, pod: text.into() },
    }
}

/// A reader that stops early, as `head` does, is no error.
fn print(text: &str) -> std::io::Result<()> {
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.or_else(|error| if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
