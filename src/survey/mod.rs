//! What people are shown of the core's state, in commands, metrics and events alike.
//!
//! No answer to the scheduler depends on it, but what `berth release` deletes does.

mod budgets;
mod clashes;
mod copies;
mod holds;
mod locations;
mod losses;
mod pools;
mod problems;
mod reimages;
mod standings;
mod unused;
mod workloads;

pub use budgets::blocked_evictions;
pub use clashes::clashes;
pub use copies::{Copies, DataLoss, Outage, Peer, is_lasting};
pub use holds::{all_holds, shortfall};
pub use locations::Locator;
pub use losses::Loss;
pub use pools::{POOL_BROKEN, POOL_FULL, PoolProblem, problem_of_pool};
pub use problems::{ClaimProblem, Trouble, claim_problems};
pub use reimages::Reimages;
pub use standings::{Standing, ZONE, classes_of, offers_on, standings};
pub use unused::disuse_of;
pub use workloads::{WorkloadId, replica_of, without_ordinals};
