//! Whether a pod may go to a node, and how well it would sit there.

mod anti_affinity;
mod demand;
mod glance;
mod holds;
mod inquiry;
mod node_order;
pub(super) mod offers;
mod packing;
mod refusal;
mod space;
mod spread;
mod standing;
mod verbs;

pub use demand::{Doubt, Need};
pub use glance::Glance;
pub use inquiry::{Inquiry, Opening};
pub use offers::{OfferId, Offers};
pub use refusal::Refusal;
pub use verbs::{Candidate, Filtered, Request, VictimUids};
