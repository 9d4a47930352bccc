//! What a driver does with the claims of one class.

use std::fmt::Debug;
use std::sync::Arc;

use itertools::Itertools;

use super::capacity::ReportedCapacity;
use super::kind::Kind;
use super::labels::Labels;
use super::names::Name;
use super::storage::VolumeModes;

/// The default is that of a driver of which nothing is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// Present if the driver has a source of figures of its own.
    pub layout: Option<Layout>,
    /// The store behind its capacity objects, if the parameters name one.
    pub store: Option<Name>,
    /// Each volume is on the disks of one node.
    pub known_local: bool,
    pub replication: Replication,
    pub refuses: Refusals,
    /// A PV's capacity says nothing, so a volume is charged what its claim asks for.
    pub charges_request: bool,
    /// Its figure may be the space that is really free, which a volume lowers only by what is written to it.
    pub may_report_real_space: bool,
    /// When and how the driver deletes a Node's claims with the Node, as a sentence.
    pub deletes_claims_with_node: Option<&'static str>,
}

/// Where the replicas of a volume go, and how many there are.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Replication {
    #[default]
    None,
    /// One is on the pod's node, and each other one on a node of its own.
    Beside(u32),
    /// Each is on a node of its own, and any node can attach the volume.
    Anywhere(u32),
    /// A node's figure is the sum over all nodes that share its values of these labels, and pays for every replica.
    Summed(u32, Box<[Name]>),
}

impl Replication {
    pub fn count(&self) -> u32 {
        match self {
            Self::None => 1,
            Self::Beside(count) | Self::Anywhere(count) | Self::Summed(count, _) => *count,
        }
    }

    /// How many go to nodes that the driver chooses.
    pub fn remote_replicas(&self) -> u32 {
        self.unplaced(usize::from(self.needs_pods_node()))
    }

    /// How many have no node yet, if so many have one.
    pub fn unplaced(&self, placed: usize) -> u32 {
        let (Self::Beside(count) | Self::Anywhere(count)) = self else { return 0 };
        count.saturating_sub(placed.try_into().unwrap_or(u32::MAX))
    }

    pub fn needs_pods_node(&self) -> bool {
        !matches!(self, Self::Anywhere(_))
    }
}

/// The claims for which a driver makes no volume, however much room there is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Refusals {
    pub access_modes: &'static [&'static str],
    pub block: bool,
    /// What is wrong with the class's parameters.
    pub class: Option<&'static str>,
}

impl Refusals {
    pub const SEVERAL_NODES: Self =
        Self { access_modes: &["ReadOnlyMany", "ReadWriteMany"], block: false, class: None };

    /// It completes "the driver refuses".
    pub fn of(&self, modes: &VolumeModes) -> Option<String> {
        let mode = self.access_modes.iter().find(|mode| modes.has_mode(mode)).map(|mode| format!("access mode {mode}"));
        self.class.map(Into::into).or(mode).or_else(|| (self.block && modes.block).then(|| "volumeMode Block".into()))
    }
}

/// How a class draws on its driver's pools.
#[derive(Clone, Debug)]
pub struct Layout {
    pub source: Name,
    /// The kind of object that carries the source's figures.
    pub kind: Kind,
    /// Any others that they are put together from.
    pub also: &'static [Kind],
    pub provisioning: Provisioning,
    /// And restores.
    pub clones: Clones,
    pub allocator: Arc<dyn Allocator>,
}

impl Layout {
    /// Of thick volumes, whose figures come in one kind of object.
    pub fn new(source: &str, kind: Kind, clones: Clones, allocator: impl Allocator + 'static) -> Self {
        let (source, allocator) = (source.into(), Arc::new(allocator));
        Self { source, kind, also: &[], provisioning: Provisioning::Thick, clones, allocator }
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.also.iter().copied().chain([self.kind])
    }
}

/// An allocator is plain data, so what it prints is all there is to it.
impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

/// Where a driver puts the volumes of one class, and how large it makes them.
pub trait Allocator: Debug + Send + Sync {
    /// Whether the class's parameters allow a pool, and the thin pools inside it.
    fn allows(&self, pool: &Name) -> bool;

    /// The same by [`ReportedCapacity::traits`].
    fn suits(&self, _traits: &Labels) -> bool {
        true
    }

    /// Whether they name the one pool that every volume goes to.
    fn names_one_pool(&self) -> bool {
        false
    }

    /// The positions of those of a node's allowed pools that a new volume may go to.
    fn pick(&self, allowed: &[(&Name, &ReportedCapacity)]) -> Vec<usize> {
        allowed.iter().positions(|(_, figure)| !figure.is_thin()).collect()
    }

    fn preference(&self) -> Preference {
        Preference::Fullest
    }

    /// A trait that a pool gets with a volume of the class, and then it takes no other.
    fn one_to_a_pool(&self) -> Option<&Name> {
        None
    }

    /// Whether a volume with a replica in such a pool can be used without its others.
    fn starts_degraded(&self, _traits: &Labels) -> bool {
        false
    }

    /// The size of the volume that is made for a request.
    fn volume_size(&self, requested: u64, block: bool) -> u64;

    /// What a volume of that size takes from a pool.
    fn footprint(&self, size: u64) -> u64 {
        size
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provisioning {
    /// A new volume lowers the figure by its size.
    Thick,
    /// Volumes are counted against a thin pool, or against its group until that exists.
    Thin,
    /// Volumes reserve nothing, so only the figure counts.
    Sparse,
}

/// Which of several pools that have room a driver takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Preference {
    Fullest,
    Roomiest,
    RoomiestOrLeastUsed,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clones {
    Anywhere,
    /// Only on the source's node.
    InPlace,
    /// There too, and of the source's size. Those that `share` its blocks reserve nothing.
    OfSameSize {
        share: bool,
    },
}
