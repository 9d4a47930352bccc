//! What the scheduler would do with whole pods, on a copy of the state. It does no I/O.
//!
//! No answer to the scheduler depends on it, but scale-up requests do.
//!
//! A [`ClusterSnapshot`] is that copy, with changes that can be undone. A [`PodCheck`] runs the filters for one pod on
//! it, and [`simulate`] checks many pods together, in whatever order they may come.

mod admission;
mod bypass;
mod evacuation;
mod losses;
mod obstacles;
mod pod_check;
mod preemption;
mod remedies;
mod scale_up;
mod search;
mod snapshot;
mod verdict;
mod workloads;

pub use admission::{Quotas, Refusal, doubts_of_successors};
pub use bypass::{BYPASSES_BERTH, stranded_without_berth};
pub use evacuation::{
    EvacuationPlan, Left, Move, Scope, SuggestedMove, is_ready_before_it_has_the_data, plan_evacuation, smallest_move,
    why_not_made_again,
};
pub use losses::{NewLastCopy, degradation, new_last_copies};
pub use obstacles::Obstacle;
pub use pod_check::PodCheck;
pub use preemption::preemptions;
pub use remedies::{Addition, remedies, smallest_addition};
pub use scale_up::{NewNode, NodeKinds, PendingCause, new_nodes};
pub use search::{Effort, Placed, SimulationResult, Stuck, after_tied, simulate};
pub use snapshot::{ClusterSnapshot, Shortage, grow};
pub use verdict::Verdict;
pub use workloads::{Bystanders, MAX_PODS, PendingPods, Proposal, ProposedObject};

/// The largest size below `too_large` that fits, by bisection, or 0 if there is none.
pub fn largest_below(mut too_large: u64, mut fits: impl FnMut(u64) -> bool) -> u64 {
    let mut fitting = 0;
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        if fits(middle) {
            fitting = middle;
        } else {
            too_large = middle;
        }
    }
    fitting
}
