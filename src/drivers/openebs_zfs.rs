//! OpenEBS ZFS LocalPV publishes each node's pools in a ZFSNode.
//!
//! It mirrors `getRoundedCapacity` in `pkg/driver/controller.go`, ZFS LocalPV after 2.6.
//!
//! - A volume is thin with `thinprovision: "yes"`, or with `fstype: zfs` and no `thinprovision`. A thin claim must fit
//!   in the free bytes, but holds nothing afterwards.
//! - Sizes are rounded as by OpenEBS LVM. A thick zvol takes 2Mi more, and 256 bytes for each block of `volblocksize`.
//! - With `poolpattern`, a node passes only if the pod fits whichever pools the class's `scheduler` may choose.
//! - A clone has its source's size, and that of a zvol reserves nothing. It must be in its source's pool.

use serde::{Deserialize, Serialize};

use super::VolumeFacts;
use super::allocator::{ByName, MI, OPENEBS_LAG, OPENEBS_ROUNDING, PoolChoice};
use super::driver::{Driver, Parameters};
use crate::manifest::{Manifest, Meta, Quantity, Resource, Text, TextMap, or_default};
use crate::placement::model::{
    Allocator, Clones, CopyRules, Key, Kind, Layout, Name, NodeSelector, Object, PoolKey, Preference, Profile,
    Provisioning, Report, ReportedCapacity,
};

const PROVISIONER: &str = "zfs.csi.openebs.io";
const SOURCE: &str = "openebs-zfs";
const KIND: Kind = "zfsnodes";
const POOL_ATTRIBUTE: &str = "openebs.io/poolname";
/// A zvol's default `volblocksize` since OpenZFS 2.2.
const DEFAULT_BLOCK: u64 = 16 << 10;
/// The bytes that a thick zvol reserves for the metadata of each block.
const METADATA_PER_BLOCK: u64 = 256;
/// The bytes that a thick zvol reserves for metadata, whatever its size.
const METADATA_PER_VOLUME: u64 = 2 * MI;

static RESOURCES: [Resource; 1] = [Resource::namespaced::<ZfsNode>(KIND, "zfs.openebs.io/v1", "ZFSNode")];

pub struct Source;

/// A class may name a dataset inside a pool, but only whole pools are reported.
fn root(dataset: &str) -> Name {
    dataset.split('/').next().unwrap_or(dataset).into()
}

/// Parses a block size as ZFS writes it, such as `8k`, into bytes.
fn block_size(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let (digits, unit) = text.split_at_checked(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()))?;
    let unit = if unit.starts_with('k') {
        1 << 10
    } else if unit.starts_with('m') {
        MI
    } else {
        1
    };
    digits.parse::<u64>().ok()?.checked_mul(unit).filter(|bytes| *bytes >= 512)
}

impl Driver for Source {
    fn resources(&self) -> &'static [Resource] {
        &RESOURCES
    }

    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == PROVISIONER
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if provisioner != PROVISIONER {
            return None;
        }
        let pools = match ["poolname", "poolpattern"].map(|key| parameters.get_in_any_case(key)) {
            [Some(dataset), _] => PoolChoice::Named(root(dataset)),
            [None, Some(pattern)] => PoolChoice::matching(pattern),
            [None, None] => PoolChoice::Nothing,
        };
        let is_dataset = parameters.get_in_any_case("fstype") == Some("zfs");
        let thin = match parameters.get_in_any_case("thinprovision") {
            Some("yes") => true,
            Some("no") => false,
            _ => is_dataset,
        };
        let stated_block = parameters.get_in_any_case("volblocksize").and_then(block_size);
        let store = pools.name();
        let clones = Clones::OfSameSize { share: !is_dataset };
        let allocator = Zfs {
            pools: ByName { pools, rounding: OPENEBS_ROUNDING },
            block: if is_dataset || thin { None } else { Some(stated_block.unwrap_or(DEFAULT_BLOCK)) },
            preference: match parameters.get_in_any_case("scheduler") {
                Some("SpaceWeighted") => Preference::Roomiest,
                Some("VolumeWeighted") => Preference::Any,
                _ => Preference::RoomiestOrLeastUsed,
            },
        };
        let provisioning = if thin { Provisioning::Sparse } else { Provisioning::Thick };
        let layout = Layout { provisioning, ..Layout::new(SOURCE, KIND, clones, allocator) };
        Some(Profile {
            layout: Some(layout),
            store,
            copies: CopyRules { pool: parameters.get_in_any_case("poolname").map(Name::from), ..CopyRules::default() },
            mounts_for_one_pod: parameters.get_in_any_case("shared") != Some("yes"),
            ..Profile::default()
        })
    }

    fn volume_facts(&self, driver: &str, _: &Meta, attributes: &TextMap) -> Option<VolumeFacts> {
        if driver != PROVISIONER {
            return None;
        }
        Some(VolumeFacts {
            pool: attributes.get(POOL_ATTRIBUTE).map(|dataset| root(dataset)),
            ..VolumeFacts::default()
        })
    }
}

/// Allocates as [`ByName`] does, and adds what a thick zvol reserves for its metadata.
#[derive(Debug)]
struct Zfs {
    pools: ByName,
    /// The block size of a thick zvol. `None` for a dataset or a thin zvol.
    block: Option<u64>,
    preference: Preference,
}

impl Allocator for Zfs {
    fn allows(&self, pool: &Name) -> bool {
        self.pools.allows(pool)
    }

    fn names_one_pool(&self) -> bool {
        self.pools.names_one_pool()
    }

    fn preference(&self) -> Preference {
        self.preference
    }

    fn volume_size(&self, requested: u64, block: bool) -> u64 {
        self.pools.volume_size(requested, block)
    }

    fn footprint(&self, size: u64) -> u64 {
        let Some(block) = self.block else { return size };
        size.saturating_add(size.div_ceil(block) * METADATA_PER_BLOCK + METADATA_PER_VOLUME)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ZfsNode {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pools: Vec<ZfsPool>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ZfsPool {
    name: Text,
    free: Quantity,
    used: Option<Quantity>,
}

impl Manifest for ZfsNode {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let node_selector = NodeSelector::labelled_or_named("openebs.io/nodeid", &key.name);
        let report = |pool: &ZfsPool| Report {
            pool: PoolKey { source: SOURCE.into(), node_selector: node_selector.clone(), name: (&pool.name).into() },
            reported: ReportedCapacity {
                used: pool.used.map_or(0, |it| it.0),
                ..ReportedCapacity::new(pool.free.0, OPENEBS_LAG)
            },
        };
        Object::Reports(self.pools.iter().map(report).collect())
    }
}
