//! What lets a tied pod win its room back from pods that another scheduler has put there.

use serde::{Deserialize, Serialize};

use super::durations::BETWEEN_REPAIRS;
use super::names::{Shared, Uid};
use super::requests::Requests;
use super::time::Time;

/// A pod that gets in after this many rounds of evictions is sent by something that ignores holds, and would come again.
const MAX_REPAIRS: usize = 2;

/// Room on a node that a pod had, or that the scheduler had found for it. It lasts for as long as the pod's hold does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entitlement {
    /// The pod that had the room or was offered it. Its successor inherits it.
    pub uid: Uid,
    pub requests: Shared<Requests>,
    /// Pods that were bound from then on came when the room was due to be held.
    pub since: Time,
    /// When Berth evicted pods for it: the first few times.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<Time>,
}

impl Entitlement {
    pub fn note_repair(&mut self, now: Time) {
        if self.repairs.len() < MAX_REPAIRS {
            self.repairs.push(now);
        }
    }

    /// From when on a pod that was bound at this time may be evicted. `None` means never.
    pub fn may_evict_from(&self, bound_at: Time) -> Option<Time> {
        let earlier = Vec::from_iter(self.repairs.iter().filter(|repair| **repair <= bound_at));
        match earlier.last() {
            None => Some(Time::LONG_AGO),
            Some(_) if earlier.len() >= MAX_REPAIRS => None,
            Some(last) => Some(**last + BETWEEN_REPAIRS),
        }
    }
}
