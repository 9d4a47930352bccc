//! The decision core: one pure function of state, request and time. It does no I/O and reads no clock.
//!
//! Each part owns its data, and uses only those before it: `model`, `store`, `index`, `reservations`, `capacity`,
//! `filters`, `verbs`, `effects`. [`State`] holds them together, and is the only way to change any.

pub mod capacity;
pub mod effects;
pub mod filters;
pub mod index;
pub mod model;
pub mod reservations;
mod state;
pub mod store;
pub mod verbs;

pub use state::State;
