//! Berth behind a real kube-scheduler, on a real control plane with a simulated CSI driver.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod api_faults;
mod autoscalers;
mod bind;
mod burst;
mod control;
mod crashes;
mod denials;
mod evacuate;
mod lists;
mod plans;
mod preemption;
mod quiet;
mod record;
mod release;
mod repairs;
mod room;
mod rules;
mod sampling;
mod sources;
mod space;
mod stale_views;
mod waking;
