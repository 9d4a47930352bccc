//! The usual way to allocate: in a pool that is chosen by its name, in steps of a fixed size.

use std::time::Duration;

use regex::Regex;

use crate::placement::model::{Allocator, Name};

pub const MI: u64 = 1 << 20;
/// LVM's default extent size.
pub const EXTENT: u64 = 4 * MI;

/// OpenEBS rounds a request to whole MiB up to 1Gi, and to whole GiB above.
pub const OPENEBS_ROUNDING: Rounding =
    Rounding { least_block: 0, least_filesystem: 0, step: MI, large_step: 1 << 30, extent: 1 };
/// How long OpenEBS may take to report a change. Its node agents poll once a minute.
pub const OPENEBS_LAG: Duration = Duration::from_secs(90);

/// The pools that a StorageClass's parameters allow.
#[derive(Debug)]
pub enum PoolChoice {
    Named(Name),
    Matching(Regex),
    /// The class's parameters are such that the driver finds no pool.
    Nothing,
}

impl PoolChoice {
    /// The pool's name, if the class names exactly one.
    pub fn name(&self) -> Option<Name> {
        if let Self::Named(name) = self { Some(name.clone()) } else { None }
    }

    /// An invalid pattern matches no pool.
    pub fn matching(pattern: &str) -> Self {
        Regex::new(pattern).map_or(Self::Nothing, Self::Matching)
    }
}

/// How a driver turns a claim's request into a volume's size. All fields are bytes.
#[derive(Debug)]
pub struct Rounding {
    /// The smallest block volume.
    pub least_block: u64,
    /// The smallest volume with a file system.
    pub least_filesystem: u64,
    /// A size is rounded up to a multiple of this step.
    pub step: u64,
    /// Sizes above this step go up in it instead.
    pub large_step: u64,
    /// The pool hands out space in these units, whatever size the volume shows.
    pub extent: u64,
}

/// Allocates in the pools whose names the class allows.
#[derive(Debug)]
pub struct ByName {
    pub pools: PoolChoice,
    pub rounding: Rounding,
}

impl Allocator for ByName {
    fn allows(&self, pool: &Name) -> bool {
        match &self.pools {
            PoolChoice::Named(name) => name == pool,
            PoolChoice::Matching(pattern) => pattern.is_match(pool),
            PoolChoice::Nothing => false,
        }
    }

    fn names_one_pool(&self) -> bool {
        matches!(self.pools, PoolChoice::Named(_))
    }

    fn volume_size(&self, requested: u64, block: bool) -> u64 {
        let Rounding { least_block, least_filesystem, step, large_step, .. } = self.rounding;
        let bytes = requested.max(if block { least_block } else { least_filesystem });
        bytes.checked_next_multiple_of(if bytes > large_step { large_step } else { step }).unwrap_or(bytes)
    }

    fn footprint(&self, size: u64) -> u64 {
        size.checked_next_multiple_of(self.rounding.extent).unwrap_or(size)
    }
}
