//! A real Kubernetes control plane on loopback, with a simulated CSI driver, for the tests and benchmarks.
//!
//! Everything here blocks, and panics when it cannot do its job. Every process and thread ends when its handle is
//! dropped.

pub mod api;
pub mod audit;
pub mod berth;
pub mod browser;
pub mod certificates;
pub mod control_plane;
pub mod driver;
pub mod http;
pub mod kit;
pub mod metrics;
pub mod ports;
pub mod process;
pub mod programs;
pub mod proxy;
pub mod rights;
pub mod scheduler;
pub mod stage;
pub mod statistics;
pub mod wait;
pub mod watch;
pub mod workload;
