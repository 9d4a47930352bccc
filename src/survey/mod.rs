//! What people are shown of the core's state, in commands, metrics and events alike. No decision depends on it.

mod clashes;
mod holds;
mod problems;
mod standings;

pub use clashes::clashes;
pub use holds::{all_holds, shortfall};
pub use problems::{ClaimProblem, Trouble, advice_on_loss, claim_problems, overdue_since};
pub use standings::{Standing, classes_of, offers_on, standings};
