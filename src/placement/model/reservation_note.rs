//! The annotation by which a reservation pod carries a reservation across a restart of Berth.

use serde::{Deserialize, Serialize};

use super::controller::Controller;
use super::entitlement::Entitlement;
use super::names::{Key, Name, Shared, Uid};
use super::requests::Requests;
use super::time::Time;

const VERSION: u8 = 1;

/// The annotation `berth.scheduler/hold` on a reservation pod: whose requests it reserves. A restart reads it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationNote {
    version: u8,
    pub node: Name,
    pub namespace: Name,
    /// The pod that waits, or else the one that has left.
    pub pod: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "former")]
    pub previous: Option<PreviousPod>,
    /// What had to be left out for the reservation pod to be admitted, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entitlement: Option<Entitlement>,
    pub renewed: Time,
    /// When the Berth that wrote this was last called by a scheduler, or else started. The latest one writes first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer_active: Option<Time>,
}

/// All that is needed to keep reserving the requests of a pod that has left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreviousPod {
    pub(super) name: Name,
    pub uid: Uid,
    pub(super) claims: Vec<Name>,
    pub(super) requests: Shared<Requests>,
    pub(super) priority: i32,
    pub(super) priority_class: Option<Name>,
    pub(super) scheduler: Name,
    pub(super) controller: Controller,
    pub(super) runs_once: bool,
    /// When the reservation ends. Absent while the pod is still stopping.
    pub until: Option<Time>,
}

impl ReservationNote {
    pub fn new(node: Name, pod: &Key, previous: Option<PreviousPod>, renewed: Time) -> Self {
        let Key { namespace, name } = pod.clone();
        Self {
            version: VERSION,
            node,
            namespace,
            pod: name,
            previous,
            shortfall: None,
            entitlement: None,
            renewed,
            writer_active: None,
        }
    }

    /// `None` for text that is unreadable or of another version.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|note: &Self| note.version == VERSION)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The pod that the reservation is for.
    pub fn holder(&self) -> Key {
        Key::new(self.namespace.clone(), self.pod.clone())
    }

    /// Whether both notes are about the same pod, or about successors of the same previous pod.
    pub fn is_about(&self, other: &Self) -> bool {
        let has_same_previous =
            self.previous.as_ref().zip(other.previous.as_ref()).is_some_and(|(a, b)| a.uid == b.uid);
        has_same_previous || self.holder() == other.holder()
    }
}
