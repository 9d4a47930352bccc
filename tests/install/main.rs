//! Installing Berth: the Helm chart, `berth scheduler-config`, the alerts and the dashboard.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod rig;

mod cluster_scheduler;
mod monitoring;
mod node_marks;
mod options;
mod own_scheduler;
mod release_files;
mod release_job;
mod render;
mod reservation_pods;
mod scheduler_config;
mod storage_policies;
