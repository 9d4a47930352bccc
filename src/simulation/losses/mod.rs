//! What a loss of nodes costs besides pods that find no node.

mod degraded;
mod new_data;

pub(super) use degraded::Replicas;
pub use degraded::degradation;
pub use new_data::{NewLastCopy, new_last_copies};
