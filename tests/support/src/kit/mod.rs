//! What the unit tests, the simulator, the cluster tests and the benchmarks share. It uses nothing of Berth's.

pub mod autoscalers;
pub mod disks;
pub mod drivers;
pub mod objects;
