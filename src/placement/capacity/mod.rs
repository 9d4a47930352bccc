//! Pools: what is allocated in them, how large they are, and how much is spare.

mod allocate;
mod allocation;
mod balance;
mod estimate;
mod ledger;
mod measure;
mod pools;
mod recorded;
mod suppose;
mod twins;

pub use allocation::{Allocation, Payer, Purpose, Showing, Stage};
pub use balance::Pool;
pub use ledger::DriverRefusal;
pub use pools::{Capacity, Roamer};
pub use suppose::{Figures, PoolChange};
