//! What Berth must do in the cluster now. The core decides; whoever carries an effect out has no choices left.

mod effect;
mod marks;
mod records;
mod reservation_pods;
mod standby;
mod steering;
mod waiters;

pub use effect::{Effect, Outcome, RecordWrite, ReservationPod, Wake};
pub use marks::Marks;
pub use records::Records;
pub use reservation_pods::ReservationPodKeeper;
pub use steering::Steering;
pub use waiters::Waiters;
