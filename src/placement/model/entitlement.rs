//! What lets a pod that is tied to a node evict the pods that another scheduler has put into its reservation.

use serde::{Deserialize, Serialize};

use super::durations::BETWEEN_REPAIRS;
use super::names::{Shared, Uid};
use super::requests::Requests;
use super::time::Time;

/// Evictions stop after this many rounds. A pod that still gets in is sent by something that ignores reservations, and
/// would come again.
const MAX_REPAIRS: usize = 2;

/// Resources on a node that a pod had, or that the scheduler had found for it. It lasts as long as the pod's
/// reservation does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entitlement {
    /// The pod that had the resources or was offered them. Its successor inherits them.
    pub uid: Uid,
    pub requests: Shared<Requests>,
    /// When the resources were due to be reserved. Pods that were bound from then on have intruded.
    pub since: Time,
    /// When Berth evicted pods for this entitlement: the first [`MAX_REPAIRS`] times.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<Time>,
}

impl Entitlement {
    /// Counts a round of evictions.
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
