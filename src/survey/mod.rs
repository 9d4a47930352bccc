//! What people are shown of the core's state, in commands, metrics and events alike.
//!
//! No answer to the scheduler depends on it, but what `berth release` deletes does.

mod clashes;
mod holds;
mod losses;
mod pools;
mod problems;
mod standings;
mod unused;

pub use clashes::clashes;
pub use holds::{all_holds, shortfall};
pub use losses::{Loss, Wiped};
pub use pools::{POOL_BROKEN, POOL_FULL, PoolProblem, problem_of_pool};
pub use problems::{ClaimProblem, Trouble, claim_problems, overdue_since};
pub use standings::{Standing, ZONE, classes_of, offers_on, standings};
pub use unused::{disuse_of, replica_of};
