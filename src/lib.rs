//! Berth is a kube-scheduler extender for pods whose volumes live on a node's own disks.
//!
//! It is a program rather than a library: the only public item is [`run`].

mod answers;
mod autoscaling;
mod background;
mod cancel;
mod cli;
mod cluster;
mod config;
mod crypto;
mod diagnostics;
mod drivers;
#[cfg(fuzzing)]
pub mod fuzzing;
mod input;
mod log_rate_limiter;
mod manifest;
mod metrics;
mod placement;
mod quantity;
mod repair;
mod server;
mod simulation;
#[cfg(test)]
mod tests;
mod text;

pub use cli::run;
