//! What people are shown of the core's state, in commands, metrics and events alike.
//!
//! No answer to the scheduler depends on this module, but what `berth release` and `berth evacuate` delete does.

mod budgets;
mod clashes;
mod copies;
mod locations;
mod losses;
mod moves;
mod peers;
mod pool_usage;
mod pools;
mod problems;
mod reimages;
mod replicated;
mod resource_reservations;
mod schedulers;
mod unused;
mod workloads;

pub use budgets::blocked_evictions;
pub use clashes::{Clash, clashes};
pub use copies::{Copies, DataLoss, Outage, Peer, is_lasting};
pub use locations::Locator;
pub use losses::Loss;
pub use moves::{NotedMove, begun_moves};
pub use peers::Peers;
pub use pool_usage::{PoolUsage, ZONE, classes_of, offers_on, pool_usages};
pub use pools::{POOL_BROKEN, POOL_FULL, PoolProblem, Shortfall, problem_of_pool};
pub use problems::{ClaimProblem, ClaimProblemKind, claim_problems};
pub use reimages::Reimages;
pub use replicated::Replicated;
pub use resource_reservations::{all_resource_reservations, shortfall};
pub use schedulers::{
    CHART_SCHEDULER, DEFAULT_SCHEDULER, Schedulers, UncheckedPlacement, is_overlooked, unchecked_placements,
};
pub use unused::disuse_of;
pub use workloads::{WorkloadId, replica_of};
