//! OpenEBS LVM LocalPV publishes each node's volume groups in an LVMNode.
//!
//! It mirrors `getVgPriorityList` in `pkg/mgmt/volume/volume.go` and `getRoundedCapacity` in
//! `pkg/driver/controller.go`, LVM LocalPV 1.5.
//!
//! - Sizes are rounded up to 1Mi below 1Gi and to 1Gi above, and then take whole extents of 4Mi.
//! - `volgroup` wins over `vgpattern`. Both are regular expressions, and the first is anchored.
//! - The driver takes the matching group with the least free space that fits, and works on waiting claims in no fixed
//!   order. A node passes only if every order succeeds.
//! - A thin volume goes to the fullest matching group, because the driver skips its space check for those. It counts
//!   against `<group>_thinpool`, or against the group until that pool is reported. The pool's unwritten space caps it
//!   too. Where the driver reports no thin pools, one is taken to be what the group's thick volumes do not explain.

use serde::{Deserialize, Serialize};

use super::VolumeFacts;
use super::allocator::{ByName, EXTENT, OPENEBS_LAG, OPENEBS_ROUNDING, PoolChoice, Rounding};
use super::driver::{Driver, Parameters};
use crate::manifest::{Manifest, Meta, Quantity, Resource, Text, TextMap, or_default};
use crate::placement::model::{
    Allocator, Clones, CopyRules, Key, Kind, Layout, Name, NodeSelector, Object, PoolKey, Profile, Provisioning,
    Refusals, Report, ReportedCapacity, Role,
};

const PROVISIONER: &str = "local.csi.openebs.io";
const SOURCE: &str = "openebs-lvm";
const KIND: Kind = "lvmnodes";
const GROUP_ATTRIBUTE: &str = "openebs.io/volgroup";
/// The value of a volume group's `permissions` that closes it to new volumes.
const READ_ONLY: i64 = 1;

static RESOURCES: [Resource; 1] = [Resource::namespaced::<LvmNode>(KIND, "local.openebs.io/v1alpha1", "LVMNode")];

pub struct Source;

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
        // The driver anchors `volgroup` and uses it as a pattern, without escaping it.
        let pools = match parameters.get_in_any_case("volgroup") {
            Some(name) if regex::escape(name).replace(r"\-", "-") == name => PoolChoice::Named(name.into()),
            Some(name) => PoolChoice::matching(&format!("^{name}$")),
            None => PoolChoice::matching(parameters.get_in_any_case("vgpattern").unwrap_or("")),
        };
        let thin = parameters.get_in_any_case("thinProvision") == Some("yes");
        // A thin pool's reported capacity is not its volume group's, so a thin class does not name the group as its
        // store.
        let store = if thin { None } else { pools.name() };
        let copies = CopyRules {
            refuses_clones: true,
            pool: pools.name(),
            needs_thin: true,
            is_thin: Some(thin),
            ..CopyRules::default()
        };
        let clones = Clones::OfSameSize { share: false };
        let groups = ByName { pools, rounding: Rounding { extent: EXTENT, ..OPENEBS_ROUNDING } };
        let layout = if thin {
            Layout { provisioning: Provisioning::Thin, ..Layout::new(SOURCE, KIND, clones, InThinPool(groups)) }
        } else {
            Layout::new(SOURCE, KIND, clones, groups)
        };
        Some(Profile {
            layout: Some(layout),
            store,
            refuses: Refusals::SEVERAL_NODES,
            copies,
            mounts_for_one_pod: parameters.get_in_any_case("shared") != Some("yes"),
            ..Profile::default()
        })
    }

    fn volume_facts(&self, driver: &str, _: &Meta, attributes: &TextMap) -> Option<VolumeFacts> {
        if driver != PROVISIONER {
            return None;
        }
        Some(VolumeFacts { pool: attributes.get(GROUP_ATTRIBUTE).map(Name::from), ..VolumeFacts::default() })
    }
}

/// The driver skips its space check for thin volumes, so they go to the fullest group that can take one at all.
#[derive(Debug)]
struct InThinPool(ByName);

impl Allocator for InThinPool {
    fn allows(&self, pool: &Name) -> bool {
        self.0.allows(pool)
    }

    /// Picks the fullest usable volume group's thin pool, or the group itself if it has no thin pool yet.
    fn pick(&self, allowed: &[(&Name, &ReportedCapacity)]) -> Vec<usize> {
        let thin_pool =
            |group: &Name| allowed.iter().position(|(_, capacity)| capacity.role == Role::ThinIn(group.clone()));
        let is_useless = |name, group: &ReportedCapacity| {
            group.closed || group.slots == Some(0) || (group.free == 0 && thin_pool(name).is_none())
        };
        let groups = allowed.iter().enumerate().filter(|(_, (_, capacity))| !capacity.is_thin());
        let fullest = groups.min_by_key(|(_, (name, capacity))| (is_useless(name, capacity), capacity.free, *name));
        let Some((group_index, (name, _))) = fullest else { return Vec::new() };
        vec![thin_pool(name).unwrap_or(group_index)]
    }

    fn volume_size(&self, requested: u64, block: bool) -> u64 {
        self.0.volume_size(requested, block)
    }

    fn footprint(&self, size: u64) -> u64 {
        self.0.footprint(size)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LvmNode {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    volume_groups: Vec<Group>,
}

/// An LVM volume group.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Group {
    name: Text,
    size: Option<Quantity>,
    free: Quantity,
    lv_count: u32,
    /// The most logical volumes that the group may have, or 0 for no limit.
    max_lv: u32,
    permissions: i64,
    missing_pv_count: u32,
    #[serde(deserialize_with = "or_default")]
    thin_pools: Vec<ThinPool>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ThinPool {
    name: Text,
    size: Quantity,
    free: Quantity,
}

impl Manifest for LvmNode {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let node_selector = NodeSelector::labelled_or_named("openebs.io/nodename", &key.name);
        let pool =
            |name: &Text| PoolKey { source: SOURCE.into(), node_selector: node_selector.clone(), name: name.into() };
        let mut reports = Vec::new();
        for group in &self.volume_groups {
            let capacity = ReportedCapacity {
                size: group.size.map(|size| size.0),
                slots: if group.max_lv > 0 { Some(group.max_lv.saturating_sub(group.lv_count)) } else { None },
                volume_count: group.lv_count,
                closed: group.permissions == READ_ONLY,
                ..ReportedCapacity::new(group.free.0, OPENEBS_LAG)
            };
            let defect = if group.missing_pv_count > 0 { Some("lacks one of its disks") } else { None };
            let capacity = capacity.with_defect(defect);
            let thin_name = format!("{}_thinpool", &*group.name);
            if let Some(thin) = group.thin_pools.iter().find(|thin| *thin.name == thin_name) {
                let thin_capacity = ReportedCapacity {
                    free: thin.free.0,
                    size: Some(thin.size.0),
                    role: Role::ThinIn((&group.name).into()),
                    ..capacity.clone()
                };
                reports.push(Report { pool: pool(&thin.name), reported: thin_capacity });
            }
            reports.push(Report { pool: pool(&group.name), reported: capacity });
        }
        Object::Reports(reports)
    }
}
