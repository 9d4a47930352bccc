//! Berth alone over HTTPS, beside an echo on the same stack, in a large and busy mock cluster.
//!
//!     cargo bench --bench verbs
//!     cargo bench --bench verbs -- --nodes 200 --rounds 1
//!
//! `BERTH_TEST_BINARY` names another binary to measure. Memory and CPU are read from `/proc`, so it needs Linux.
//!
//! With the congestion control BBR, about one request in a hundred stalls for 15 to 25 ms outside the handler, so p99
//! varies widely between runs. `net.ipv4.tcp_congestion_control=reno` avoids that.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod connection;
mod echo;
mod mock;
mod plans;
mod report;
mod round;
mod scheduler;
mod subject;

use clap::{Parser, value_parser};

#[derive(Parser)]
#[command(about = "Measures Berth's verbs beside an echo server, in a mock cluster")]
struct Arguments {
    /// Cluster sizes. Each node has 30 pods, 10 of them with a local claim. Growth is from the first size to the last.
    #[arg(long, value_delimiter = ',', default_value = "500,5000", value_parser = value_parser!(u32).range(50..))]
    nodes: Vec<u32>,
    /// Rounds at each size, each with a new cluster and a new Berth. Every figure is their median.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    load: round::Load,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<echo::Role>,
}

fn main() -> anyhow::Result<()> {
    // Under `cargo test --all-targets` the arguments are the test harness's, and may not parse.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let arguments = Arguments::parse();
    if let Some(echo::Role::Echo(options)) = arguments.role {
        return echo::serve(options);
    }
    if cfg!(debug_assertions) {
        eprintln!("warning: the echo and the mock are not optimised, so the ratios mean nothing");
    }
    let mut sizes: Vec<_> = arguments.nodes.iter().map(|&nodes| report::Size { nodes, rounds: Vec::new() }).collect();
    // Sizes take turns, so that a noisy minute does not pass for growth.
    for round in 1..=arguments.rounds {
        for size in &mut sizes {
            eprintln!("round {round} of {}, {} nodes", arguments.rounds, size.nodes);
            size.rounds.push(round::run(size.nodes as usize, &arguments.load)?);
        }
    }
    report::print(&sizes, &arguments.load);
    Ok(())
}
