//! What Berth must do in the cluster now. The core decides; whoever carries an effect out has no choices left.

mod effect;
mod records;
mod waiters;

pub use effect::{Effect, RecordWrite, Wake};
pub use records::Records;
pub use waiters::{REASON_PREFIX, Waiters};
