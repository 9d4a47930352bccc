//! What the scheduler would do with whole pods, on a copy of the state. It does no I/O.
//!
//! No answer to the scheduler depends on it, but the asks for new nodes do.
//!
//! A [`Scene`] is that copy, with changes that can be undone. A [`Check`] judges one pod on one node of it, and
//! [`foresee`] judges many together, in whatever order they may come.

mod added_nodes;
mod addition;
mod arrivals;
mod batch;
mod cause;
mod check;
mod company;

mod degraded;
mod faults;
mod growth;
mod herds;
mod new_data;
mod new_nodes;
mod obstacles;
mod outages;
mod outcome;
mod preemption;
mod proof;
mod remedies;
mod rivals;
mod scene;
mod search;
mod steps;
mod supposed;
mod surroundings;
mod verdict;
mod wants;

pub use addition::{Addition, smallest_addition};
pub use arrivals::{Arrivals, MOST_PODS, Proposal};
pub use cause::Cause;
pub use check::Check;
pub use degraded::degradation;
pub use growth::{Shortage, grow};
pub use new_data::{NewLastCopy, new_last_copies};
pub use new_nodes::{NewNode, NodeKinds, Wait, new_nodes};
pub use obstacles::Obstacle;
pub use outcome::{Effort, Forecast, Placed, Stuck, after_tied, foresee};
pub use preemption::preemptions;
pub use remedies::remedies;
pub use scene::Scene;
pub use verdict::Verdict;

/// The largest size that fits, by bisection, or 0 if there is none.
pub fn largest_below(mut too_large: u64, mut fits: impl FnMut(u64) -> bool) -> u64 {
    let mut fitting = 0;
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        *(if fits(middle) { &mut fitting } else { &mut too_large }) = middle;
    }
    fitting
}
