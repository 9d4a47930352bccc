//! Which of an install's Berths writes the reservation pods. All know the same holds, and would race each other.
//!
//! Each signs its writes with the time at which it was last active. One that sees a later time than its own is on
//! standby, and makes only the writes that are still missing after a while. So no election is needed, and a dead
//! peer costs no more than that wait.

use crate::placement::model::durations::UNTIL_STANDBY_WRITES;
use crate::placement::model::{Map, Name, ReservationNote, Time};

/// When this Berth and its peers were last active, and the writes that it has left to them.
#[derive(Default)]
pub(super) struct Standby {
    /// When a scheduler last called, or else when this Berth had read the cluster.
    active: Time,
    /// The latest activity that any reservation pod's note has shown.
    peer_active: Time,
    /// By node and by reservation pod, since when a write has been left to the peer.
    left_since: Map<Name, Map<Name, Time>>,
}

impl Standby {
    pub fn note_activity(&mut self, now: Time) {
        self.active = now;
    }

    pub fn active(&self) -> Time {
        self.active
    }

    /// Learns from a note when its writer was active. This Berth's own notes come by too, and are never later than its
    /// last activity.
    pub fn observe(&mut self, note: &ReservationNote) {
        self.peer_active = self.peer_active.max(note.writer_active.unwrap_or_default());
    }

    /// Whether this Berth is on standby.
    pub fn is_on(&self) -> bool {
        self.peer_active > self.active
    }

    /// Takes all writes that a node needs, by their pods' names, and keeps those that are this Berth's to make.
    pub fn leave_to_peer<T>(&mut self, node: &Name, writes: &mut Vec<(Name, T)>, now: Time) {
        let before = self.left_since.remove(node).unwrap_or_default();
        if !self.is_on() || writes.is_empty() {
            return;
        }
        let since = |pod: &Name| before.get(pod).copied().unwrap_or(now);
        self.left_since.insert(node.clone(), writes.iter().map(|(pod, _)| (pod.clone(), since(pod))).collect());
        writes.retain(|(pod, _)| now >= since(pod) + UNTIL_STANDBY_WRITES);
    }
}
