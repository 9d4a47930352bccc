//! What `berth release` and `berth evacuate` write on a PV before they delete the PV's claim.

use serde::{Deserialize, Serialize};

use super::controller::ControllerRef;
use super::names::{Key, Name, Shared, Uid};
use super::storage::Claim;
use super::time::Time;

/// The annotation `berth.scheduler/released`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseNote {
    pub version: u8,
    pub namespace: Name,
    pub claim: Name,
    pub claim_uid: Uid,
    pub node: Name,
    pub reason: ReleaseReason,
    /// No other copy was known, so the claim's successor starts without the data.
    pub last_copy: bool,
    pub time: Time,
    /// Present from the first write of an evacuation until the replica's successor is Ready.
    #[serde(default, rename = "move", skip_serializing_if = "Option::is_none")]
    pub unfinished_move: Option<UnfinishedMove>,
}

/// What another run of `berth evacuate` needs to finish a move, and filter to keep the successor off the old node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnfinishedMove {
    pub controller: Shared<ControllerRef>,
    pub pod: Name,
    /// Absent if the replica had no pod.
    pub pod_uid: Option<Uid>,
    /// An operator's other pods. It may give the successor a new name, which is then none of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Name>,
    /// After this time the successor may have the old node, which is better than none.
    pub keeps_off_until: Time,
}

/// Why the volume's claim was given up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReleaseReason {
    /// The Node had left the cluster.
    Gone,
    /// The Node was unreachable, and the user gave `--dead`.
    Dead,
    /// The user gave `--reimaged`.
    Reimaged,
    /// `berth evacuate` moved its replica off the node, which was up.
    Evacuated,
}

impl ReleaseNote {
    pub const VERSION: u8 = 1;

    /// The note for a claim that has a copy.
    pub fn new(claim: &Claim, node: &Name, reason: ReleaseReason, time: Time) -> Self {
        Self {
            version: Self::VERSION,
            namespace: claim.key.namespace.clone(),
            claim: claim.key.name.clone(),
            claim_uid: claim.uid,
            node: node.clone(),
            reason,
            last_copy: false,
            time,
            unfinished_move: None,
        }
    }

    /// `None` for text that is unreadable or of another version.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|note: &Self| note.version == Self::VERSION)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn claim_key(&self) -> Key {
        Key::new(self.namespace.clone(), self.claim.clone())
    }
}
