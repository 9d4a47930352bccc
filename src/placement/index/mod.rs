//! What exists in the cluster now, and look-ups over it.

mod admission;
mod changes;
mod claimless;
mod classes;
mod derive;
mod driver_volumes;
mod locality;
mod nodes;
mod objects;
mod origins;
mod outdated;
mod parts;
mod pods;
mod pools;
mod profiles;
mod readiness;
mod reports;
mod storage;
mod update;
mod views;

pub use changes::{Changes, Event};
pub use classes::ClassEntry;
pub use locality::CapacityRule;
pub use nodes::{HOSTNAME, NodeEntry, NodeId, NodeSet, Reach};
pub use objects::Index;
pub use origins::SourceNode;
pub use outdated::{ClaimRead, Found};
pub use pools::{PoolEntry, PoolId, PoolIds};
pub use storage::{ClaimEntry, ClaimId, Locality, VolumeEntry, VolumeId};
pub use update::Listed;
pub use views::View;
