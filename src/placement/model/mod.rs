//! Cluster objects, reduced to what a decision needs.

mod capacity;
mod labels;
mod names;
mod pod;
mod policy;
mod record;
mod storage;
mod time;

pub use capacity::*;
pub use labels::*;
pub use names::*;
pub use pod::*;
pub use policy::*;
pub use record::*;
pub use storage::*;
pub use time::*;
