use itertools::Itertools;

use super::Inquiry;
use crate::quantity::human;

/// Why a node is refused. An index names one of the pod's needs, ties or constraints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Undecided,
    UnknownNode,
    Tied(usize),
    NoFigure(usize),
    TooLarge(usize),
    DriverRefused(usize),
    NoSlots,
    NoSpace,
    Reserved,
    /// `closing` says that the offers in the way should close within a second.
    Offered {
        closing: bool,
    },
    Freeing,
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
        matches!(self, Self::Undecided | Self::Offered { .. } | Self::Freeing | Self::Unlocated)
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::Undecided => "undecided",
            Self::UnknownNode => "unknown-node",
            Self::Tied(_) => "volume-elsewhere",
            Self::NoFigure(_) => "no-figure",
            Self::TooLarge(_) => "volume-too-large",
            Self::DriverRefused(_) => "driver-refused",
            Self::NoSlots => "volume-limit",
            Self::NoSpace => "no-space",
            Self::Reserved => "reserved",
            Self::Offered { .. } | Self::Unlocated => "on-offer",
            Self::Freeing => "being-freed",
            Self::AntiAffinity => "anti-affinity",
            Self::Spread(_) => "spread",
            Self::NotChosen => "gang",
        }
    }
}

impl Inquiry<'_> {
    /// The scheduler groups reasons by their text, so this names the pod's need and never a node's own figures.
    pub fn reason(&self, refusal: Refusal) -> String {
        let needs = self.needs();
        let claim = |index: usize| needs.get(index).map_or("", |need| &need.claim.name);
        let class = |index: usize| needs.get(index).map_or("", |need| &need.class.class.name);
        let wanted = || {
            let sizes = needs.iter().filter(|need| need.class.metered).map(|need| {
                format!("{} of class {} (claim {})", human(need.bytes().into()), need.class.class.name, need.claim.name)
            });
            let at_source = self.ties.iter().any(|tie| tie.by_origin);
            format!("{}{}", { sizes }.join(" plus "), if at_source { " on the node that holds the source" } else { "" })
        };
        match refusal {
            Refusal::Undecided => "cannot decide yet".into(),
            Refusal::UnknownNode => "the node is not known".into(),
            Refusal::Tied(index) => self.ties.get(index).map(ToString::to_string).unwrap_or_default(),
            Refusal::NoFigure(index) => format!("no usable capacity is reported for class {}", class(index)),
            Refusal::TooLarge(index) => format!("claim {} is above the driver's maximum volume size", claim(index)),
            Refusal::DriverRefused(index) => {
                format!("the driver has refused as much as claim {} needs, for lack of space", claim(index))
            }
            Refusal::NoSlots => format!("the volume limit leaves no room for {}", wanted()),
            Refusal::NoSpace => format!("not enough free space for {}", wanted()),
            Refusal::Reserved => format!("the space for {} is kept for a nominated pod", wanted()),
            Refusal::Offered { .. } => format!("the space for {} is on offer to another pod", wanted()),
            Refusal::Freeing => format!("the space for {} is still being freed", wanted()),
            Refusal::AntiAffinity => "pod anti-affinity with a pod whose volume is here".into(),
            Refusal::Spread(index) => {
                let key = self.pod.rules.spread.get(index).map_or("", |spread| &spread.topology_key);
                format!("topology spread over {key}, counting pods by their volumes")
            }
            Refusal::Unlocated => "cannot decide yet: a related pod's node is not known yet".into(),
            Refusal::NotChosen => "another node was chosen for this member of a gang".into(),
        }
    }
}
