/// Why a node is refused. A number is the position of one of the pod's needs, ties or constraints.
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
            Self::Offered { .. } | Self::RoomOffered | Self::Unlocated => "on-offer",
            Self::Freeing => "being-freed",
            Self::RoomHeld => "room-held",
            Self::AntiAffinity => "anti-affinity",
            Self::Spread(_) => "spread",
            Self::NotChosen => "gang",
        }
    }
}
