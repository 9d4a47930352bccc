//! The commands and `/v1` as an operator uses them: on dumps, through a running Berth, and on a real control plane.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod agreement;
mod answers;
mod compatibility;
mod completions;
mod docs;
mod doctor;
mod dumps;
mod errors;
mod kubeconfigs;
mod live;
mod losses;
mod openapi;
mod plan;
mod plugin;
mod report;
mod run;
mod served;
mod snapshot;
