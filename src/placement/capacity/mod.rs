//! Pools: what is allocated in them, how large they are, and how much is spare.

mod allocate;
mod allocation;
mod assume;
mod balance;
mod estimate;
mod ledger;
mod measure;
mod pools;
mod recorded;
mod shared_pools;

pub use allocation::{Allocation, AllocationOwner, Purpose, ReportStatus, Stage};
pub use assume::{PoolChange, SavedCapacity};
pub use balance::Pool;
pub use ledger::DriverRefusal;
pub use pools::{Capacity, UnplacedReplicas};
