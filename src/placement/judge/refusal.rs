use itertools::Itertools;

use super::demand::Need;
use crate::placement::model::Provisioning;
use crate::quantity::human;

/// Why a node is refused. A number is the position of one of the pod's needs, ties or constraints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Refusal {
    Undecided,
    UnknownNode,
    Tied(usize),
    NoDriver(usize),
    NoFigure(usize),
    TooLarge(usize),
    DriverRefused(usize),
    NoSlots,
    NoSpace,
    NoReplicas(usize),
    Reserved,
    /// `closing` says that the offers in the way should close within a second.
    Offered {
        closing: bool,
    },
    Freeing,
    /// The CPU, memory or ports that the pod needs are held for another.
    RoomHeld,
    /// They would do beside the holds, unless a pod that has just been let through takes them.
    RoomOffered,
    AntiAffinity,
    Spread(usize),
    /// A pod that the rules concern has been let through, and where it went is not known yet.
    Unlocated,
    /// A gang's member is passed one node only.
    NotChosen,
}

impl Refusal {
    /// Whether it will turn into a pass or a firm refusal by itself.
    pub fn is_provisional(self) -> bool {
        matches!(self, Self::Undecided | Self::Offered { .. } | Self::Freeing | Self::RoomOffered | Self::Unlocated)
    }

    /// `at_source` says that a clone or a restore allows one node only.
    pub fn reason(self, needs: &[Need<'_>], at_source: bool) -> String {
        let claim = |position: usize| needs.get(position).map_or("", |need| &need.claim.name);
        let class = |position: usize| needs.get(position).map_or("", |need| &need.class.class.name);
        let wanted = || {
            let sizes = needs.iter().filter(|need| need.class.is_metered()).map(|need| {
                format!("{} of class {} (claim {})", human(need.bytes().into()), need.class.class.name, need.claim.name)
            });
            format!("{}{}", { sizes }.join(" plus "), if at_source { " on the node that holds the source" } else { "" })
        };
        match self {
            Self::Undecided => "cannot decide yet".into(),
            Self::UnknownNode => "the node is not known".into(),
            Self::Tied(_) => "its volume is on another node".into(),
            Self::NoDriver(position) => {
                format!("the driver of class {} has not registered with the kubelet", class(position))
            }
            Self::NoReplicas(position) => {
                format!("too few nodes have a disk with room for a replica of claim {}", claim(position))
            }
            Self::NoFigure(position) => format!("no usable capacity is reported for class {}", class(position)),
            Self::TooLarge(position) => format!("claim {} is above the driver's maximum volume size", claim(position)),
            Self::DriverRefused(position) => {
                format!("the driver has refused as much as claim {} needs, for lack of space", claim(position))
            }
            Self::NoSlots => format!("the volume limit leaves no room for {}", wanted()),
            Self::NoSpace if needs.iter().any(|need| need.class.provisioning() == Provisioning::Thin) => {
                format!("not enough free space for {}, at its thinOvercommitRatio", wanted())
            }
            Self::NoSpace => format!("not enough free space for {}", wanted()),
            Self::Reserved => format!("the space for {} is kept for a nominated pod", wanted()),
            Self::Offered { .. } => format!("the space for {} is on offer to another pod", wanted()),
            Self::Freeing => format!("the space for {} is still being freed", wanted()),
            Self::RoomHeld => "the CPU, memory or ports that it needs are held for a pod whose volume is here".into(),
            Self::RoomOffered => "the room that is not held here is on offer to another pod".into(),
            Self::AntiAffinity => "pod anti-affinity with a pod whose volume is here".into(),
            Self::Spread(_) => "topology spread, counting pods by their volumes".into(),
            Self::Unlocated => "cannot decide yet: a related pod's node is not known yet".into(),
            Self::NotChosen => "another node was chosen for this member of a gang".into(),
        }
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::Undecided => "undecided",
            Self::UnknownNode => "unknown-node",
            Self::Tied(_) => "volume-elsewhere",
            Self::NoDriver(_) => "no-driver",
            Self::NoReplicas(_) => "no-space-for-replicas",
            Self::NoFigure(_) => "no-figure",
            Self::TooLarge(_) => "volume-too-large",
            Self::DriverRefused(_) => "driver-refused",
            Self::NoSlots => "volume-limit",
            Self::NoSpace => "no-space",
            Self::Reserved => "reserved",
            Self::Offered { .. } | Self::RoomOffered | Self::Unlocated => "on-offer",
            Self::Freeing => "being-freed",
            Self::RoomHeld => "room-held",
            Self::AntiAffinity => "anti-affinity",
            Self::Spread(_) => "spread",
            Self::NotChosen => "gang",
        }
    }
}
