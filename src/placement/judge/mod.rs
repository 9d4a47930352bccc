//! Whether a pod may go to a node, and if not, why. It keeps no state.

mod anti_affinity;
mod demand;
mod facts;
mod gang;
mod holds;
mod inquiry;
mod intruders;
mod neighbours;
mod node_order;
mod packing;
mod promises;
mod refusal;
mod replicas;
mod roamers;
mod room;
mod room_holds;
mod scores;
mod several_pools;
mod space;
mod spread;
mod supply;
mod verbs;

pub use anti_affinity::{namespaces_of, selects};
pub use demand::{Doubt, Need};
pub use facts::Facts;
pub use holds::{Holds, Outlook};
pub use inquiry::{Inquiry, Opening};
pub use intruders::{Intruder, intruders};
pub use refusal::Refusal;
pub use room::{has_lost_room, holds_against};
pub use room_holds::{HolderState, RoomHold, entitled_pods, room_holds};
pub use scores::scores;
pub use space::Space;
pub use verbs::{Candidate, Filtered, Preempted, Request, VictimUids, Wait, filter, preempt};
