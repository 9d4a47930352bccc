//! Berth behind a real kube-scheduler, on a real control plane with a simulated CSI driver.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod control;
