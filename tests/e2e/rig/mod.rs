//! What these tests add to the shared harness. It reaches the cluster only through `kubectl` and `helm`.

pub mod cluster;
pub mod pod;
pub mod release;
pub mod tools;
pub mod workloads;

/// Where the chart is installed.
pub const BERTH_NAMESPACE: &str = "berth-e2e-system";
/// Where the workloads run, and the default namespace of every `kubectl` call.
pub const WORKLOAD_NAMESPACE: &str = "berth-e2e";
