//! What drivers report about their pools: the volume groups, thin pools and device classes on a node.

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
/// The source of the pools whose size the operator has declared. They are named after their class too.
pub static DECLARED: LazyLock<Name> = LazyLock::new(|| "declared".into());

/// Identifies a pool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolKey {
    /// Who reports the pool: [`CAPACITY_OBJECTS`], [`DECLARED`] or a driver.
    pub source: Name,
    /// The nodes that can use the pool.
    pub node_selector: NodeSelector,
    pub name: Name,
}

/// What a driver says about one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub pool: PoolKey,
    pub reported: ReportedCapacity,
}

impl Report {
    /// The report of a pool whose size the operator has declared. All of it is reported as free, with an empty listing,
    /// so every volume is counted against it.
    pub fn declared(node: Name, class: Name, bytes: u64) -> Self {
        let capacity = ReportedCapacity {
            size: Some(bytes),
            listing: Some(Listing::default()),
            ..ReportedCapacity::new(bytes, VIEW_SKEW)
        };
        Self {
            pool: PoolKey { source: DECLARED.clone(), node_selector: NodeSelector::node(node), name: class },
            reported: capacity,
        }
    }
}

/// One of several objects from which a driver's reports on a node are put together.
#[derive(Clone, Debug)]
pub struct Part {
    pub source: Name,
    /// Absent for a part that concerns every node.
    pub node: Option<Name>,
    /// Only the driver knows its type.
    pub data: Arc<dyn Any + Send + Sync>,
    /// Present in the one part that builds its node's reports. It is called with all parts that concern the node, this
    /// one included.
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

/// Whether a replica has a usable copy of the data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplicaHealth {
    /// The volume was never attached, or the replica is still being rebuilt.
    Empty,
    Healthy,
    Failed,
}

impl Part {
    /// Wraps `data` as a part that concerns one node, or every node if `node` is `None`.
    pub fn new(source: &str, node: Option<Name>, data: impl Any + Send + Sync) -> Self {
        Self { source: source.into(), node, data: Arc::new(data), assemble: None, replica: None, is_node_down: false }
    }
}

/// Builds a node's reports from its parts.
type Assemble = fn(&[&Part]) -> Vec<Report>;

/// The names of the volumes that a reported capacity includes, by [`Uid::of_volume`].
pub type Listing = Arc<BTreeMap<Uid, Name>>;

/// A pool's free bytes, and whatever else its driver says of it.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportedCapacity {
    pub free: u64,
    /// The longest that the source usually takes to report a change.
    pub lag: Duration,
    /// The pool's total size. It includes foreign use, so it only caps Berth's estimate.
    pub size: Option<u64>,
    pub largest_volume: Option<u64>,
    /// The most by which one volume may grow at once, where that is less than what is free.
    pub largest_growth: Option<u64>,
    /// How many more volumes may be made.
    pub slots: Option<u32>,
    /// The pool takes no new volume.
    pub closed: bool,
    /// Why the pool is closed, if that needs a person. The text completes "the pool".
    pub defect: Option<&'static str>,
    pub role: Role,
    /// What classes select the pool by, besides its name.
    pub traits: Labels,
    /// The bytes in use, for a driver that may choose a pool by them.
    pub used: u64,
    /// How many volumes the driver counts in the pool, if it says.
    pub volume_count: u32,
    /// The volumes that `free` accounts for. With a listing, the report is exact and nothing is estimated.
    pub listing: Option<Listing>,
}

impl ReportedCapacity {
    pub fn new(free: u64, lag: Duration) -> Self {
        Self {
            free,
            lag,
            size: None,
            largest_volume: None,
            largest_growth: None,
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

    /// Closes the pool if there is a defect.
    pub fn with_defect(self, defect: Option<&'static str>) -> Self {
        Self { closed: self.closed || defect.is_some(), defect, ..self }
    }

    /// Whether the report says that it includes the volume.
    pub fn lists(&self, volume: Uid) -> bool {
        self.listing.as_ref().is_some_and(|listing| listing.contains_key(&volume))
    }

    pub fn is_thin(&self) -> bool {
        matches!(self.role, Role::ThinIn(_))
    }
}

/// How a reported pool relates to the other pools on its node.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A store of its own.
    Own,
    /// Repeats the capacity of exactly one other pool of its source, without saying which.
    Alias,
    /// Any other such pool of the same driver may be the same store.
    MaybeShared,
    /// A thin pool inside the named group. It reports unwritten space, which a new volume does not move.
    ThinIn(Name),
}
