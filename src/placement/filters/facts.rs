//! The read-only parts of the state that filters and verbs are given.

use crate::placement::capacity::Capacity;
use crate::placement::index::Index;
use crate::placement::model::Time;
use crate::placement::reservations::Reservations;

/// All that a decision may go by.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub index: &'a Index,
    pub reservations: &'a Reservations,
    pub capacity: &'a Capacity,
    pub now: Time,
}
