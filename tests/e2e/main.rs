//! The image and the chart on real kubelets. `nodes/run` starts a cluster for these cases, and `kind` can too.
//!
//! The cases know the cluster only by its kubeconfig. They take turns on it, and each first clears away what the last
//! one left, so they run alone or in any order. See "End to end" in tests/README.md.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod rig;

mod chart;
mod evacuation;
mod maintenance;
mod races;
