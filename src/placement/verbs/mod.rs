//! The answers to the scheduler's calls, with the offer that each must make in the same step. They keep no state.

mod filter;
mod gang;
mod node_order;
mod preempt;
mod prioritize;
mod request;

pub use filter::{Filtered, filter};
pub use preempt::{Candidate, Preempted, VictimUids, preempt};
pub use prioritize::scores;
pub use request::{Request, Wait};
