use std::fmt::Debug;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use itertools::Itertools;

use super::kind::Kind;
use super::labels::Site;
use super::names::Name;

/// Wide enough that no sum of 64-bit sizes overflows, and signed because a pool can be overdrawn.
pub type Bytes = i128;

/// The source of every pool that is read from CSIStorageCapacity. Such a pool is named after its class.
pub static CAPACITY_OBJECTS: LazyLock<Name> = LazyLock::new(|| "csi".into());

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub source: Name,
    pub site: Site,
    pub name: Name,
}

/// What a driver says about one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub pool: PoolKey,
    pub figure: Figure,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    pub free: u64,
    /// The source's usual longest delay.
    pub lag: Duration,
    /// Includes foreign use, so it only caps the estimate.
    pub size: Option<u64>,
    pub largest_volume: Option<u64>,
    /// How many more volumes may be made.
    pub slots: Option<u32>,
    pub read_only: bool,
    pub role: Role,
}

impl Figure {
    pub fn new(free: u64, lag: Duration) -> Self {
        Self { free, lag, size: None, largest_volume: None, slots: None, read_only: false, role: Role::Own }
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

/// How a class draws on its driver's pools.
#[derive(Clone, Debug)]
pub struct Layout {
    pub source: Name,
    /// The kind of object that carries the source's figures.
    pub kind: Kind,
    pub provisioning: Provisioning,
    /// A clone or a restore can be made only on its source's node.
    pub restores_in_place: bool,
    pub allocator: Arc<dyn Allocator>,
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

    /// Whether they name the one pool that every volume goes to.
    fn names_one_pool(&self) -> bool {
        false
    }

    /// The positions of those of a node's allowed pools that a new volume may go to. If there are several, the driver
    /// takes the one with the least free space that fits.
    fn pick(&self, allowed: &[(&Name, &Figure)]) -> Vec<usize> {
        allowed.iter().positions(|(_, figure)| !figure.is_thin()).collect()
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
