use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::durations::VIEW_SKEW;
use super::labels::{Labels, NodeSelector};
use super::names::{Name, Uid};

/// Wide enough that no sum of 64-bit sizes overflows, and signed because a pool can be overdrawn.
pub type Bytes = i128;

/// The source of every pool that is read from CSIStorageCapacity. Such a pool is named after its class.
pub static CAPACITY_OBJECTS: LazyLock<Name> = LazyLock::new(|| "csi".into());
/// That of the pools whose size the operator has declared. They are named after their class too.
pub static DECLARED: LazyLock<Name> = LazyLock::new(|| "declared".into());

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub source: Name,
    pub site: NodeSelector,
    pub name: Name,
}

/// What a driver says about one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub pool: PoolKey,
    pub figure: ReportedCapacity,
}

impl Report {
    /// Its figure is its size, and never includes a volume.
    pub fn declared(node: Name, class: Name, bytes: u64) -> Self {
        let figure = ReportedCapacity {
            size: Some(bytes),
            listing: Some(Listing::default()),
            ..ReportedCapacity::new(bytes, VIEW_SKEW)
        };
        Self { pool: PoolKey { source: DECLARED.clone(), site: NodeSelector::node(node), name: class }, figure }
    }
}

/// One of several objects from which a driver's reports on a node are put together.
#[derive(Clone, Debug)]
pub struct Part {
    pub source: Name,
    /// Absent for one that concerns every node.
    pub node: Option<Name>,
    /// Only the driver knows its type.
    pub data: Arc<dyn Any + Send + Sync>,
    /// For the one that speaks for its node. It gets all that concern the node, its own too.
    pub assemble: Option<Assemble>,
    /// Present if the object is one replica of a volume, on the part's node.
    pub replica: Option<VolumeReplica>,
    /// The object says that the driver does not run on the part's node, so that no replica there serves.
    pub is_node_down: bool,
}

/// One of the replicas that a driver keeps of a volume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VolumeReplica {
    /// The volume's handle, by [`Uid::of_volume`].
    pub volume: Uid,
    pub health: ReplicaHealth,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplicaHealth {
    /// The volume was never attached, or the replica is still being rebuilt.
    Empty,
    Healthy,
    Failed,
}

type Assemble = fn(&[&Part]) -> Vec<Report>;

/// The names of the volumes that a figure includes, by [`Uid::of_volume`].
pub type Listing = Arc<BTreeMap<Uid, Name>>;

#[derive(Clone, Debug, PartialEq)]
pub struct ReportedCapacity {
    pub free: u64,
    /// The source's usual longest delay.
    pub lag: Duration,
    /// Includes foreign use, so it only caps the estimate.
    pub size: Option<u64>,
    pub largest_volume: Option<u64>,
    /// How many more volumes may be made.
    pub slots: Option<u32>,
    /// It takes no new volume.
    pub closed: bool,
    /// Why, if that needs a person. It completes "the pool".
    pub defect: Option<&'static str>,
    pub role: Role,
    /// What classes select it by, besides its name.
    pub traits: Labels,
    /// For a driver that may choose by it.
    pub used: u64,
    /// How many volumes the driver counts in the pool, if it says.
    pub volume_count: u32,
    /// With one, the figure is exact and nothing is estimated.
    pub listing: Option<Listing>,
}

impl ReportedCapacity {
    pub fn new(free: u64, lag: Duration) -> Self {
        Self {
            free,
            lag,
            size: None,
            largest_volume: None,
            slots: None,
            closed: false,
            defect: None,
            role: Role::Own,
            traits: Labels::default(),
            used: 0,
            volume_count: 0,
            listing: None,
        }
    }

    pub fn with_defect(self, defect: Option<&'static str>) -> Self {
        Self { closed: self.closed || defect.is_some(), defect, ..self }
    }

    pub fn lists(&self, volume: Uid) -> bool {
        self.listing.as_ref().is_some_and(|listing| listing.contains_key(&volume))
    }

    pub fn is_thin(&self) -> bool {
        matches!(self.role, Role::ThinIn(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A store of its own.
    Own,
    /// Repeats the figure of exactly one other pool of its source, without saying which.
    Alias,
    /// Any other such pool of the same driver may be the same store.
    MaybeShared,
    /// A thin pool inside the named group. Its figure is unwritten space, which a new volume does not move.
    ThinIn(Name),
}
