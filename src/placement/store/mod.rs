//! The containers that the other parts keep their data in.

mod column;
mod id;
mod slots;
mod table;
mod tag;
mod timers;

pub use column::Column;
pub use id::{Id, IdSet};
pub use table::{Entry, Table};
pub use tag::Tag;
pub use timers::Timers;
