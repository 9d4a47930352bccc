//! What `berth release` writes on a PV before it deletes the PV's claim.

use serde::{Deserialize, Serialize};

use super::names::{Key, Name, Uid};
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
}

/// Why the volume's data counted as out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReleaseReason {
    /// The Node had left the cluster.
    Gone,
    /// The Node was unreachable, and the user gave `--dead`.
    Dead,
    /// The user gave `--reimaged`.
    Reimaged,
}

impl ReleaseNote {
    pub const VERSION: u8 = 1;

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
