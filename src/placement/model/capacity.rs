use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::{Name, Site};
use crate::placement::Kind;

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
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub source: Name,
    /// The kind of object that carries the source's figures.
    pub kind: Kind,
    pub pools: PoolChoice,
    pub provisioning: Provisioning,
    pub rounding: Rounding,
    /// A clone or a restore can be made only on its source's node.
    pub restores_in_place: bool,
}

#[derive(Clone, Debug)]
pub enum PoolChoice {
    Named(Name),
    /// The driver takes the matching pool with the least free space that fits.
    Matching(Regex),
    /// The class's parameters are such that the driver finds no pool.
    Nothing,
}

impl PoolChoice {
    pub fn matching(pattern: &str) -> Self {
        Regex::new(pattern).map_or(Self::Nothing, Self::Matching)
    }

    pub fn admits(&self, pool: &Name) -> bool {
        match self {
            Self::Named(name) => name == pool,
            Self::Matching(pattern) => pattern.is_match(pool),
            Self::Nothing => false,
        }
    }
}

impl PartialEq for PoolChoice {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Named(a), Self::Named(b)) => a == b,
            (Self::Matching(a), Self::Matching(b)) => a.as_str() == b.as_str(),
            (a, b) => matches!((a, b), (Self::Nothing, Self::Nothing)),
        }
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounding {
    pub least_block: u64,
    pub least_filesystem: u64,
    pub step: u64,
    /// Sizes above this step go up in it instead.
    pub large_step: u64,
    /// The pool hands out space in these units, whatever size the volume shows.
    pub extent: u64,
}

impl Rounding {
    pub fn apply(&self, bytes: u64, block: bool) -> u64 {
        let bytes = bytes.max(if block { self.least_block } else { self.least_filesystem });
        let step = if bytes > self.large_step { self.large_step } else { self.step };
        bytes.checked_next_multiple_of(step).unwrap_or(bytes)
    }
}
