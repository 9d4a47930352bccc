//! OpenEBS LVM LocalPV publishes each node's volume groups in an LVMNode.

use serde::{Deserialize, Serialize};

use super::allocator::{ByName, EXTENT, OPENEBS_LAG, OPENEBS_ROUNDING, PoolChoice, Rounding};
use super::driver::{Driver, Parameters};
use crate::manifest::{Manifest, Meta, Quantity, Resource, Text, TextMap, or_default};
use crate::placement::model::{
    Allocator, Clones, Key, Kind, Layout, Name, NodeSelector, Object, PoolKey, Profile, Provisioning, Refusals, Report,
    ReportedCapacity, Role,
};

const PROVISIONER: &str = "local.csi.openebs.io";
const SOURCE: &str = "openebs-lvm";
const KIND: Kind = "lvmnodes";
const GROUP_ATTRIBUTE: &str = "openebs.io/volgroup";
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
        let (store, groups) =
            (pools.name(), ByName { pools, rounding: Rounding { extent: EXTENT, ..OPENEBS_ROUNDING } });
        let layout = match thin {
            true => Layout {
                provisioning: Provisioning::Thin,
                ..Layout::new(SOURCE, KIND, Clones::InPlace, InThinPool(groups))
            },
            false => Layout::new(SOURCE, KIND, Clones::InPlace, groups),
        };
        // A thin pool's figure is not its group's.
        let store = store.filter(|_| !thin);
        Some(Profile { layout: Some(layout), store, refuses: Refusals::SEVERAL_NODES, ..Profile::default() })
    }

    fn pool_taken(&self, attributes: &TextMap) -> Option<(&'static str, Name)> {
        Some((GROUP_ATTRIBUTE, attributes.get(GROUP_ATTRIBUTE)?.into()))
    }
}

/// The driver skips its space check for thin volumes, so they go to the fullest group that can take one at all.
#[derive(Debug)]
struct InThinPool(ByName);

impl Allocator for InThinPool {
    fn allows(&self, pool: &Name) -> bool {
        self.0.allows(pool)
    }

    fn pick(&self, allowed: &[(&Name, &ReportedCapacity)]) -> Vec<usize> {
        let thin_pool = |group: &Name| allowed.iter().position(|(_, it)| it.role == Role::ThinIn(group.clone()));
        let is_useless = |name, it: &ReportedCapacity| {
            it.closed || it.slots == Some(0) || (it.free == 0 && thin_pool(name).is_none())
        };
        let groups = allowed.iter().enumerate().filter(|(_, (_, figure))| !figure.is_thin());
        let fullest = groups.min_by_key(|(_, (name, figure))| (is_useless(name, figure), figure.free, *name));
        fullest.map(|(group, (name, _))| thin_pool(name).unwrap_or(group)).into_iter().collect()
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

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Group {
    name: Text,
    size: Option<Quantity>,
    free: Quantity,
    lv_count: u32,
    /// 0 is unlimited.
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
        let site = NodeSelector::labelled_or_named("openebs.io/nodename", &key.name);
        let pool = |name: &Text| PoolKey { source: SOURCE.into(), site: site.clone(), name: name.into() };
        let mut reports = Vec::new();
        for group in &self.volume_groups {
            let figure = ReportedCapacity {
                size: group.size.map(|size| size.0),
                slots: (group.max_lv > 0).then(|| group.max_lv.saturating_sub(group.lv_count)),
                volume_count: group.lv_count,
                closed: group.permissions == READ_ONLY,
                ..ReportedCapacity::new(group.free.0, OPENEBS_LAG)
            };
            let figure = figure.with_defect((group.missing_pv_count > 0).then_some("lacks one of its disks"));
            let thin_name = format!("{}_thinpool", &*group.name);
            reports.extend(group.thin_pools.iter().find(|thin| *thin.name == thin_name).map(|thin| Report {
                pool: pool(&thin.name),
                figure: ReportedCapacity {
                    free: thin.free.0,
                    size: Some(thin.size.0),
                    role: Role::ThinIn((&group.name).into()),
                    ..figure.clone()
                },
            }));
            reports.push(Report { pool: pool(&group.name), figure });
        }
        Object::Reports(reports)
    }
}
