//! The decision core: one pure function of state, request and time. It does no I/O and reads no clock.

mod decide;
mod duties;
mod ledger;
mod model;
mod state;
#[cfg(test)]
pub mod testing;

pub use decide::*;
pub use duties::*;
pub use ledger::{Bytes, Pool, Purpose};
pub use model::*;
pub use state::{
    ClaimEntry, ClassEntry, Kind, Listed, Locality, NodeEntry, NodeId, Object, Presence, StandIn, State, View, kinds,
};
