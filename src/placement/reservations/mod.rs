//! Everything that is held for a pod: where, for whom and until when.

mod book;
mod closing;
mod entitlements;
mod follow;
mod offer;
mod register;
mod reservation;
mod room;
mod tenancy;

pub use book::Reservations;
pub use offer::{Offer, StorageReservation};
pub use register::ReservedTotals;
pub use reservation::{Phase, Reservation, ReservationId};
