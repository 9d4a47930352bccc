//! What a driver does with the claims of one class.

use std::fmt::Debug;
use std::sync::Arc;

use itertools::Itertools;

use super::capacity::ReportedCapacity;
use super::kind::Kind;
use super::labels::Labels;
use super::names::Name;
use super::{ClaimSpec, NodeSelector, Part};
use crate::quantity::human;

/// How a class's driver behaves. The default is for a driver that Berth does not know.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// Present if the driver reports capacity in objects of its own, and not only in CSIStorageCapacity.
    pub layout: Option<Layout>,
    /// The pool behind the class's CSIStorageCapacity objects, if its parameters name one.
    pub store: Option<Name>,
    /// Each volume is on the disks of one node.
    pub known_local: bool,
    pub replication: Replication,
    pub replicas: ReplicaRules,
    /// How many more times each volume is on its node's disks. The reported capacity allows for that already.
    pub mirrors: u8,
    pub refuses: Refusals,
    pub copies: CopyRules,
    /// The only nodes on which the driver is set up to make volumes.
    pub nodes: Option<NodeSelector>,
    /// The driver mounts a volume's file system for one pod at a time, whatever its access modes.
    pub mounts_for_one_pod: bool,
    /// The driver can be set up with a shared file system, and one PV on that shows that the class is not local.
    pub may_be_shared: bool,
    /// Present if the driver's own settings have a say in all of this.
    pub by_settings: Option<BySettings>,
    /// A PV's capacity says nothing, so a volume is charged what its claim asks for.
    pub charges_request: bool,
    /// The reported capacity may be the space that is really free, which a volume lowers only as it is written to.
    pub may_report_real_space: bool,
    /// When and how the driver deletes a Node's claims with the Node, as a sentence.
    pub deletes_claims_with_node: Option<&'static str>,
}

/// What a class's parameters leave open until the driver's settings are known.
pub trait Settings: Debug + Send + Sync {
    /// Matches [`Part::source`] of the settings.
    fn source(&self) -> &'static str;

    /// The class's whole profile under these settings.
    fn profile(&self, class: &Name, settings: &[&Part]) -> Profile;
}

#[derive(Clone, Debug)]
pub struct BySettings(pub Arc<dyn Settings>);

/// It is plain data, so what it prints is all there is to it.
impl PartialEq for BySettings {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

/// Where the replicas of one volume must be in relation to each other. By default each has its own node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaRules {
    /// A volume can be used once one of its replicas has a disk.
    pub starts_degraded: bool,
    /// Replicas get their disks only when the volume is first attached.
    pub wait_for_attach: bool,
    pub may_share: ReplicaSharing,
    /// The node labels, or traits of pools, in which any two replicas must differ.
    pub on_different: Box<[Name]>,
    /// The node labels in which all replicas must agree, each with the value that it must have, if one is named.
    pub on_same: Box<[(Name, Option<Name>)]>,
}

/// What two replicas of one volume may have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ReplicaSharing {
    #[default]
    Nothing,
    Node,
    Disk,
}

/// What a driver asks of a clone or a restore, besides its node and its size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CopyRules {
    /// Only a snapshot can be copied, and no claim.
    pub refuses_clones: bool,
    /// The class's pool, if a copy must be in its source's.
    pub pool: Option<Name>,
    /// The class's file system, if it names one and a copy must have its source's.
    pub filesystem: Option<Name>,
    /// Only thin volumes can be copied.
    pub needs_thin: bool,
    /// Whether the class's volumes are thin, if that is known.
    pub is_thin: Option<bool>,
    /// A clone of a claim must have its source's size, although it may be made on any node.
    pub clones_keep_size: bool,
}

/// Where the replicas of a volume go, and how many there are.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Replication {
    #[default]
    None,
    /// One replica is on the pod's node, and each other one on a node of its own.
    Beside(u32),
    /// Each replica is on a node of its own, and any node can attach the volume.
    Anywhere(u32),
    /// A node's reported capacity is the sum over all nodes that share its values of these labels. Every replica is
    /// charged to that sum.
    Summed(u32, Box<[Name]>),
}

impl Replication {
    pub fn count(&self) -> u32 {
        match self {
            Self::None => 1,
            Self::Beside(count) | Self::Anywhere(count) | Self::Summed(count, _) => *count,
        }
    }

    /// How many replicas go to nodes that the driver chooses.
    pub fn remote_replicas(&self) -> u32 {
        self.unplaced(usize::from(self.needs_pods_node()))
    }

    /// How many replicas still need a node, when `placed` of them have one.
    pub fn unplaced(&self, placed: usize) -> u32 {
        let (Self::Beside(count) | Self::Anywhere(count)) = self else { return 0 };
        count.saturating_sub(placed.try_into().unwrap_or(u32::MAX))
    }

    /// Whether the volume takes space on its pod's node.
    pub fn needs_pods_node(&self) -> bool {
        !matches!(self, Self::Anywhere(_))
    }
}

/// The claims for which a driver makes no volume, however much room there is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Refusals {
    pub access_modes: &'static [&'static str],
    pub block: bool,
    /// The smallest volume that can hold the class's file system, in bytes.
    pub least_filesystem: u64,
    /// What is wrong with the class's parameters.
    pub class: Option<&'static str>,
}

impl Refusals {
    /// Refuses the access modes that let several nodes mount a volume.
    pub const SEVERAL_NODES: Self =
        Self { access_modes: &["ReadOnlyMany", "ReadWriteMany"], block: false, least_filesystem: 0, class: None };

    /// Why the driver refuses the claim, if it does. The text completes "the driver refuses".
    pub fn of(&self, ClaimSpec { modes, bytes, .. }: &ClaimSpec) -> Option<String> {
        if let Some(problem) = self.class {
            return Some(problem.into());
        }
        if let Some(mode) = self.access_modes.iter().find(|mode| modes.has_mode(mode)) {
            return Some(format!("access mode {mode}"));
        }
        if self.block && modes.block {
            return Some("volumeMode Block".into());
        }
        if !modes.block && *bytes < self.least_filesystem {
            return Some(format!("less than {} for its file system", human(self.least_filesystem.into())));
        }
        None
    }
}

/// How a class draws on its driver's pools.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Matches [`super::PoolKey::source`] of the driver's pools.
    pub source: Name,
    /// The kind of object that carries the source's reported capacity.
    pub kind: Kind,
    /// Any other kinds from which the reports are put together.
    pub also: &'static [Kind],
    pub provisioning: Provisioning,
    /// Where clones and restores of snapshots can be made.
    pub clones: Clones,
    pub allocator: Arc<dyn Allocator>,
}

impl Layout {
    /// A layout of thick volumes, whose capacity is reported in one kind of object.
    pub fn new(source: &str, kind: Kind, clones: Clones, allocator: impl Allocator + 'static) -> Self {
        let source = source.into();
        let allocator = Arc::new(allocator);
        Self { source, kind, also: &[], provisioning: Provisioning::Thick, clones, allocator }
    }

    /// Every kind that the reports depend on.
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

    /// Whether the class's parameters allow a pool with these [`ReportedCapacity::traits`].
    fn suits(&self, _traits: &Labels) -> bool {
        true
    }

    /// Whether the class's parameters name the one pool that every volume goes to.
    fn names_one_pool(&self) -> bool {
        false
    }

    /// The positions in `allowed`, a node's allowed pools, of the pools that a new volume may go to.
    fn pick(&self, allowed: &[(&Name, &ReportedCapacity)]) -> Vec<usize> {
        allowed.iter().positions(|(_, capacity)| !capacity.is_thin()).collect()
    }

    fn preference(&self) -> Preference {
        Preference::Fullest
    }

    /// For a class with at most one volume in each pool: the trait that a pool gets once it has that volume.
    fn one_to_a_pool(&self) -> Option<&Name> {
        None
    }

    /// The size of the volume that is made for a request.
    fn volume_size(&self, requested: u64, block: bool) -> u64;

    /// What a volume of that size takes from a pool.
    fn footprint(&self, size: u64) -> u64 {
        size
    }
}

/// How a new volume changes its pool's reported capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provisioning {
    /// A new volume lowers the reported capacity by its size.
    Thick,
    /// Volumes are counted against a thin pool, or against its group until that exists.
    Thin,
    /// Volumes reserve nothing, so only the reported capacity counts.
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

/// Where a driver can make a clone or restore a snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clones {
    Anywhere,
    /// Only on the source's node.
    InPlace,
    /// Only on the source's node, and of the source's size. With `share`, a clone shares the source's blocks and takes
    /// no space.
    OfSameSize {
        share: bool,
    },
}
