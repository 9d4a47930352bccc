//! The accounting of one pool: what is charged to it, how large it is, and what is left.

mod charge;
mod estimate;
mod pool;
mod refusal;

pub use charge::*;
pub use estimate::*;
pub use pool::*;
pub use refusal::DriverRefusal;

/// Wide enough that no sum of 64-bit sizes overflows, and signed because a pool can be overdrawn.
pub type Bytes = i128;
