//! OpenEBS ZFS LocalPV publishes each node's pools in a ZFSNode.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::allocator::{ByName, OPENEBS_LAG, OPENEBS_ROUNDING, PoolChoice};
use super::driver::{Driver, Parameters};
use crate::manifest::{Manifest, Meta, Quantity, Resource, Text, TextMap, or_default};
use crate::placement::model::{Figure, Key, Kind, Layout, Name, Object, PoolKey, Provisioning, Report, Site};

const PROVISIONER: &str = "zfs.csi.openebs.io";
const SOURCE: &str = "openebs-zfs";
const KIND: Kind = "zfsnodes";
const POOL_ATTRIBUTE: &str = "openebs.io/poolname";

static RESOURCES: [Resource; 1] = [Resource::namespaced::<ZfsNode>(KIND, "zfs.openebs.io/v1", "ZFSNode")];

pub struct Source;

/// A class may name a dataset inside a pool, but only whole pools are reported.
fn root(dataset: &str) -> Name {
    dataset.split('/').next().unwrap_or(dataset).into()
}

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
        let pools = match ["poolname", "poolpattern"].map(|key| parameters.get_in_any_case(key)) {
            [Some(dataset), _] => PoolChoice::Named(root(dataset)),
            [None, Some(pattern)] => PoolChoice::matching(pattern),
            [None, None] => PoolChoice::Nothing,
        };
        let thin = match parameters.get_in_any_case("thinprovision") {
            Some("yes") => true,
            Some("no") => false,
            _ => parameters.get_in_any_case("fstype") == Some("zfs"),
        };
        Some(Layout {
            source: SOURCE.into(),
            kind: KIND,
            provisioning: if thin { Provisioning::Sparse } else { Provisioning::Thick },
            allocator: Arc::new(ByName { pools, rounding: OPENEBS_ROUNDING }),
            restores_in_place: true,
        })
    }

    fn pool_taken(&self, attributes: &TextMap) -> Option<(&'static str, Name)> {
        Some((POOL_ATTRIBUTE, root(attributes.get(POOL_ATTRIBUTE)?)))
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
}

impl Manifest for ZfsNode {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let site = Site::labelled_or_named("openebs.io/nodeid", &key.name);
        let report = |pool: &ZfsPool| Report {
            pool: PoolKey { source: SOURCE.into(), site: site.clone(), name: (&pool.name).into() },
            figure: Figure::new(pool.free.0, OPENEBS_LAG),
        };
        Object::Reports(self.pools.iter().map(report).collect())
    }
}
