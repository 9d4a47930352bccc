//! The answers to the scheduler's calls, with the offer that each must make in the same step.
//!
//! The verbs keep no state. [`Backlog`] and [`Preemptors`] remember the last few seconds' calls for them.

mod backlog;
mod filter;
mod gang;
mod node_order;
mod preempt;
mod preemptors;
mod prioritize;
mod request;
mod steer;
mod victims;

pub use backlog::Backlog;
pub use filter::{Filtered, Leeway, MaySteer, filter};
pub use preempt::{Candidate, Preempted, VictimUids, preempt};
pub use preemptors::Preemptors;
pub use prioritize::scores;
pub use request::{Request, Wait};
pub use steer::{Outside, Target, is_sample};
