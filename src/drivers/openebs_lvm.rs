//! OpenEBS LVM LocalPV publishes each node's volume groups in an LVMNode.

use serde::{Deserialize, Serialize};

use super::{Driver, EXTENT, OPENEBS_LAG, OPENEBS_ROUNDING, Parameters};
use crate::manifest::{Manifest, Meta, Quantity, Resource, Text, TextMap, or_default};
use crate::placement::*;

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

    fn layout(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Layout> {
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
        Some(Layout {
            source: SOURCE.into(),
            kind: KIND,
            pools,
            provisioning: if thin { Provisioning::Thin } else { Provisioning::Thick },
            rounding: Rounding { extent: EXTENT, ..OPENEBS_ROUNDING },
            restores_in_place: true,
        })
    }

    fn pool_taken(&self, attributes: &TextMap) -> Option<(&'static str, Name)> {
        Some((GROUP_ATTRIBUTE, attributes.get(GROUP_ATTRIBUTE)?.into()))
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
        let site = Site::labelled_or_named("openebs.io/nodename", &key.name);
        let pool = |name: &Text| PoolKey { source: SOURCE.into(), site: site.clone(), name: name.into() };
        let mut reports = Vec::new();
        for group in &self.volume_groups {
            let figure = Figure {
                size: group.size.map(|size| size.0),
                slots: (group.max_lv > 0).then(|| group.max_lv.saturating_sub(group.lv_count)),
                read_only: group.permissions == READ_ONLY,
                ..Figure::new(group.free.0, OPENEBS_LAG)
            };
            let thin_name = format!("{}_thinpool", &*group.name);
            reports.extend(group.thin_pools.iter().find(|thin| *thin.name == thin_name).map(|thin| Report {
                pool: pool(&thin.name),
                figure: Figure {
                    free: thin.free.0,
                    size: Some(thin.size.0),
                    role: Role::ThinIn((&group.name).into()),
                    ..figure
                },
            }));
            reports.push(Report { pool: pool(&group.name), figure });
        }
        Object::Reports(reports)
    }
}
