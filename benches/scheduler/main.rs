//! Pods a second through a real kube-scheduler: as it ships, with its smallest sample of nodes, and with Berth.
//!
//!     cargo bench --bench scheduler -- --nodes 1000 --pods 300 --rounds 5 --workload rules
//!
//! All pods are queued before the scheduler starts, and the driver is paused, so the rate is the scheduler's own:
//! from its first choice of a node to its last. Afterwards Berth's pods are provisioned and bound, to count its writes.
//! With `--until-bound` the driver runs, and the rate counts from the first choice to the last bind.
//!
//! The scheduler keeps only two idle HTTP/1.1 connections to an extender, so concurrent binds would cost TLS
//! handshakes. Berth and the echo therefore speak HTTP/2.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../verbs/connection.rs"]
#[allow(dead_code, reason = "the echo needs only a part")]
mod connection;
#[path = "../verbs/echo.rs"]
mod echo;

mod bench;
mod samples;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use itertools::Itertools;

use bench::{Bench, ZONES};
use samples::{Sample, report};

#[derive(Parser)]
#[command(about = "Measures pods a second through a real kube-scheduler")]
struct Options {
    #[arg(long, default_value_t = 100, value_parser = at_least(ZONES))]
    nodes: usize,
    #[arg(long, default_value_t = 300, value_parser = at_least(2))]
    pods: usize,
    /// Pods without claims that are already on the nodes
    #[arg(long, default_value_t = 0)]
    residents: usize,
    /// How often each subject is measured
    #[arg(long, default_value_t = 3, value_parser = at_least(1))]
    rounds: usize,
    #[arg(long, value_enum, default_value_t = Workload::Plain)]
    workload: Workload,
    /// What to measure beside the scheduler as it ships, or the baseline
    #[arg(long, value_enum, value_delimiter = ',', default_value = "bare,berth")]
    subjects: Vec<Subject>,
    /// Another build of Berth, which takes the place of the scheduler as it ships
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
    /// Starts each Berth once, and suspends it in the others' turns. It remembers deleted claims, so disks need room
    #[arg(long)]
    reuse: bool,
    /// A measurement ends after this many seconds, with the pods placed until then
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Lets the driver run, and times the pods until they are bound. The built-in check's class has no driver
    #[arg(long, requires = "subjects")]
    until_bound: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<echo::Role>,
}

fn at_least(least: usize) -> clap::builder::RangedU64ValueParser<usize> {
    (least as u64..).into()
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Workload {
    /// One claim a pod, on disks with plenty of room
    Plain,
    /// Like plain, in apps of three replicas with anti-affinity by host and spread by zone
    Rules,
    /// One claim a pod, on the smallest equal disks that hold all pods, so that offers are contended
    NearlyFull,
    /// Pods without volumes, timed by their binds
    NoClaims,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Subject {
    /// The scheduler with its default sample, and no capacity check
    #[value(skip)]
    Shipped,
    /// The same with the chart's sample: the ceiling, which shows what that sample gains without Berth
    Bare,
    #[value(skip)]
    Baseline,
    /// An extender on Berth's stack that returns every node, watches nothing and does not bind
    Echo,
    /// Berth as the chart runs it, reading TopoLVM's annotations and keeping reservation pods
    Berth,
    /// Berth as the extender of a cluster's own scheduler: with the default sample, and without bind
    InCluster,
    /// The scheduler's own CSIStorageCapacity check
    BuiltIn,
}

fn main() -> anyhow::Result<()> {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    if let Some(echo::Role::Echo(options)) = options.role {
        return echo::serve(options);
    }
    assert!(!(options.until_bound && options.subjects.contains(&Subject::BuiltIn)), "leave built-in out of --subjects");
    let Options { nodes, residents, pods, rounds, workload, .. } = options;
    let reference = if options.baseline.is_some() { Subject::Baseline } else { Subject::Shipped };
    let mut subjects = options.subjects.iter().copied().chain([reference]).sorted().dedup().collect_vec();
    let mut bench = Bench::set_up(options);
    let version = &bench.plane.version;
    println!("{nodes} nodes, {residents} residents, {pods} pods, workload {workload:?}, Kubernetes {version}");

    let mut samples: BTreeMap<Subject, Vec<Sample>> = BTreeMap::new();
    for round in 1..=rounds {
        for &subject in &subjects {
            let sample = bench.measure(subject, round == 1);
            let Sample { placed, pods_per_second, cpu_milliseconds, .. } = sample;
            println!(
                "round {round}: {subject:?} placed {placed} at {pods_per_second:.2} pods/s, \
                 CPU ms a pod {cpu_milliseconds:.1?}"
            );
            samples.entry(subject).or_default().push(sample);
        }
        // So that no subject always runs on the freshest API server.
        subjects.rotate_left(1);
    }
    report(&samples, reference);
    Ok(())
}
