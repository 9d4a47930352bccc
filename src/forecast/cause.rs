//! Why a pod cannot go to a node.

use super::faults::Fault;
use super::supposed::Place;
use crate::placement::judge::Refusal;
use crate::placement::model::{HostPort, Key, Name, Spread};

/// A name is that of a taint's key, a claim, a topology key or a class.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause<'a> {
    Claim(&'a Fault),
    NodeName(&'a Name),
    /// The node is lost or drained.
    Out,
    Cordon,
    NodeRules,
    Taint(&'a Name),
    Elsewhere(&'a Name, &'a Place),
    Resource(&'a str),
    Port(&'a HostPort),
    RoomHeld,
    AntiAffinity(&'a Name),
    Affinity(&'a Name),
    Spread(&'a Spread),
    InUse(&'a Key),
    NoVolume(&'a Name),
    Topologies(&'a Name),
    Source(&'a Name),
    NoCapacityObject(&'a Name),
    Space(Refusal),
}

impl Cause<'_> {
    /// Where filter has the same cause, this is its code.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Claim(_) => "claim",
            Self::NodeName(_) => "node-name",
            Self::Out => "out",
            Self::Cordon => "cordoned",
            Self::NodeRules => "node-rules",
            Self::Taint(_) => "taint",
            Self::Elsewhere(..) | Self::Source(_) => "volume-elsewhere",
            Self::Resource(_) => "resources",
            Self::Port(_) => "host-port",
            Self::RoomHeld => "room-held",
            Self::AntiAffinity(_) => "anti-affinity",
            Self::Affinity(_) => "affinity",
            Self::Spread(_) => "spread",
            Self::InUse(_) => "claim-in-use",
            Self::NoVolume(_) => "no-volume",
            Self::Topologies(_) => "allowed-topologies",
            Self::NoCapacityObject(_) => "no-capacity-object",
            Self::Space(refusal) => refusal.code(),
        }
    }

    /// Whether it may end with no one's help.
    pub(super) fn is_passing(&self) -> bool {
        matches!(self, Self::RoomHeld) || matches!(self, Self::Space(refusal) if refusal.is_provisional())
    }

    /// Whether placing another pod could end it.
    pub(super) fn may_lift(&self) -> bool {
        matches!(self, Self::Affinity(_) | Self::Spread(_) | Self::Claim(_)) || self.is_passing()
    }
}
