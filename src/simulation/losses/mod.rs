//! What a loss of nodes costs besides pods that find no node.

pub mod degraded;
mod new_data;

pub use degraded::degradation;
pub use new_data::{NewLastCopy, new_last_copies};
