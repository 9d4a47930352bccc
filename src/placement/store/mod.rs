//! The containers that the other parts keep their data in.

mod column;
mod id;
mod table;
mod timers;

pub use column::Column;
pub use id::{Id, IdSet};
pub use table::{Entry, Table, Tag};
pub use timers::Timers;
