//! The names and objects by which each real driver shows itself and its free space.

use serde_json::{Value, json};

use crate::api::{Api, ApiError, DEFINITIONS, NODES, name_of};
use crate::kit::disks::{Disks, Group, Volume, fullest, roomiest};
use crate::kit::drivers::{DIRECTPV_NODE, drive, longhorn_node, longhorn_replica};
use crate::kit::objects::{HOSTNAME, Json, capacity, global, lvm_node, object};
use crate::wait::wait_until;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Node annotations, one for the device class `ssd` and its alias `00default`.
    TopoLvm,
    /// An LVMNode.
    OpenEbsLvm,
    /// A ZFSNode, with thick volumes.
    OpenEbsZfs,
    /// A CSIStorageCapacity object, which the scheduler itself checks only if `scheduler_checks`.
    StorageCapacity { scheduler_checks: bool },
    /// A DirectPVDrive for each group.
    DirectPv,
    /// A Node with a disk for each group, and Replicas. One replica means `strict-local`.
    Longhorn { replicas: usize },
    /// CSIStorageCapacity objects, which with `remote` access all have the cluster's sum.
    Linstor { replicas: usize, remote: bool },
}

/// By node, and by the name of a volume and the number of its replica.
pub(super) type Truth = Disks<String, (String, usize)>;

/// The API group, version and kind of a custom resource.
type CustomKind = (&'static str, &'static str, &'static str);

impl Source {
    pub fn provisioner(self) -> &'static str {
        match self {
            Self::TopoLvm => "topolvm.io",
            Self::OpenEbsLvm => "local.csi.openebs.io",
            Self::OpenEbsZfs => "zfs.csi.openebs.io",
            Self::StorageCapacity { .. } => "disks.example.com",
            Self::DirectPv => "directpv-min-io",
            Self::Longhorn { .. } => "driver.longhorn.io",
            Self::Linstor { .. } => "linstor.csi.linbit.com",
        }
    }

    pub fn topology_key(self) -> &'static str {
        match self {
            Self::TopoLvm => "topology.topolvm.io/node",
            Self::OpenEbsLvm => "openebs.io/nodename",
            Self::OpenEbsZfs => "openebs.io/nodeid",
            Self::StorageCapacity { .. } => "disks.example.com/node",
            Self::DirectPv => DIRECTPV_NODE,
            Self::Longhorn { .. } => HOSTNAME,
            Self::Linstor { .. } => "linbit.com/hostname",
        }
    }

    pub(super) fn class_parameters(self) -> Value {
        match self {
            Self::TopoLvm => json!({"topolvm.io/device-class": "ssd"}),
            Self::OpenEbsLvm => json!({"storage": "lvm", "vgpattern": "^data"}),
            Self::OpenEbsZfs => json!({"poolname": "data0/volumes", "fstype": "zfs", "thinprovision": "no"}),
            Self::StorageCapacity { .. } | Self::DirectPv => json!({}),
            Self::Longhorn { replicas: 1 } => json!({"numberOfReplicas": "1", "dataLocality": "strict-local"}),
            Self::Longhorn { replicas } => json!({"numberOfReplicas": replicas.to_string()}),
            Self::Linstor { replicas, remote } => json!({
                "linstor.csi.linbit.com/placementCount": replicas.to_string(),
                "linstor.csi.linbit.com/allowRemoteVolumeAccess": remote.to_string(),
            }),
        }
    }

    pub(super) fn volume_attributes(self, group: usize) -> Value {
        match self {
            Self::OpenEbsLvm => json!({"openebs.io/volgroup": group_name(group)}),
            Self::OpenEbsZfs => json!({"openebs.io/poolname": "data0/volumes"}),
            _ => json!({}),
        }
    }

    pub(super) fn has_several_groups(self) -> bool {
        matches!(self, Self::OpenEbsLvm | Self::DirectPv | Self::Longhorn { .. })
    }

    /// The node and group of each replica of a new volume, if the driver can make it.
    pub(super) fn place(self, disks: &Truth, selected: &str, bytes: u64) -> Option<Vec<(String, usize)>> {
        let on = |node: &String| {
            let (free, sizes) = (disks.free(node), &disks.nodes[node]);
            let all = Vec::from_iter(0..free.len());
            let group = match self {
                Self::DirectPv => roomiest(&free, &all, bytes),
                // Up to 1.10 it goes by real use, which an empty replica does not change.
                Self::Longhorn { .. } => {
                    all.into_iter().filter(|it| free[*it] >= bytes.into()).max_by_key(|it| sizes[*it].size)
                }
                _ => fullest(&free, &all, bytes),
            };
            Some((node.clone(), group?))
        };
        let mut all = Vec::from_iter(disks.nodes.keys().filter_map(on));
        all.sort_by_key(|(node, group)| (node != selected || self.attaches_anywhere(), -disks.free(node)[*group]));
        let (wanted, needed) = match self {
            Self::Longhorn { replicas } => (replicas, 1),
            Self::Linstor { replicas, .. } => (replicas, replicas),
            _ => (1, 1),
        };
        all.truncate(wanted);
        (all.len() >= needed && (self.attaches_anywhere() || all[0].0 == selected)).then_some(all)
    }

    fn attaches_anywhere(self) -> bool {
        matches!(self, Self::Longhorn { replicas: 2.. } | Self::Linstor { remote: true, .. })
    }

    /// Longhorn adds that of a strict-local volume only when it is attached, which no test waits for.
    pub(super) fn node_affinity<'a>(self, nodes: impl Iterator<Item = &'a String>) -> Value {
        let term =
            |node| json!({"matchExpressions": [{"key": self.topology_key(), "operator": "In", "values": [node]}]});
        let has_none = self.attaches_anywhere() || matches!(self, Self::Longhorn { .. });
        if has_none { Value::Null } else { json!({"required": {"nodeSelectorTerms": Vec::from_iter(nodes.map(term))}}) }
    }

    /// What the driver writes at once for each replica, before its node's reports.
    pub(super) fn replica_object(self, name: &str, Volume { node, group, bytes }: &Volume<String>) -> Option<Json> {
        matches!(self, Self::Longhorn { .. }).then(|| longhorn_replica(name, node, &group_name(*group), *bytes))
    }

    /// Installs the source's CRDs, if it has any.
    pub fn define(self, api: &Api) {
        for (group, version, kind) in self.custom_kinds() {
            api.define(group, version, kind, if self == Self::DirectPv { "Cluster" } else { "Namespaced" });
        }
    }

    /// Removes the source's CRDs, and with them every report.
    pub fn undefine(self, api: &Api) {
        for (group, _, kind) in self.custom_kinds() {
            let path = format!("{DEFINITIONS}/{}s.{group}", kind.to_lowercase());
            api.delete(&path);
            wait_until("the CRD to go", || api.find(&path).is_none());
        }
    }

    pub(super) fn reports(self, class: &str, node: &str, disks: &Truth) -> Vec<Json> {
        let groups = disks.nodes[node].iter().enumerate().map(|(at, it)| (at, group_name(at), it));
        let volumes_in = |group| {
            let here = disks.volumes.iter().filter(|(_, it)| it.node == node && it.group == group);
            Vec::from_iter(here.map(|((name, _), it)| (&**name, it.bytes)))
        };
        let first = disks.nodes[node][0];
        let capacity_on = |node: &str, free| {
            capacity(node, class, (self.topology_key(), node), 0).with(json!({"capacity": quantity(free)}))
        };
        match self {
            Self::TopoLvm => {
                let report = |node: Json, name| {
                    node.annotation(&format!("capacity.topolvm.io/{name}"), first.free().to_string())
                };
                vec![["ssd", "00default"].into_iter().fold(global("v1", "Node", node), report)]
            }
            Self::OpenEbsLvm => {
                let describe = |(_, name, it): (_, _, &Group)| json!({"name": name, "size": quantity(it.size), "free": quantity(it.free())});
                vec![lvm_node(node, &Vec::from_iter(groups.map(describe)))]
            }
            Self::OpenEbsZfs => {
                let pool = json!({"name": group_name(0), "free": quantity(first.free()), "used": quantity(first.used)});
                vec![object("zfs.openebs.io/v1", "ZFSNode", node).with(json!({"pools": [pool]}))]
            }
            Self::DirectPv => groups.map(|(at, name, it)| drive(node, &name, it.size, &volumes_in(at))).collect(),
            Self::Longhorn { .. } => {
                vec![
                    groups.fold(longhorn_node(node), |node, (at, name, it)| {
                        node.with_disk(&name, it.size, &volumes_in(at))
                    }),
                ]
            }
            Self::Linstor { remote: true, .. } => {
                let sum = disks.nodes.values().flatten().map(Group::free).sum();
                disks.nodes.keys().map(|node| capacity_on(node, sum)).collect()
            }
            Self::StorageCapacity { .. } | Self::Linstor { .. } => vec![capacity_on(node, first.free())],
        }
    }

    fn custom_kinds(self) -> Vec<CustomKind> {
        match self {
            Self::OpenEbsLvm => vec![("local.openebs.io", "v1alpha1", "LVMNode")],
            Self::OpenEbsZfs => vec![("zfs.openebs.io", "v1", "ZFSNode")],
            Self::DirectPv => vec![("directpv.min.io", "v1beta1", "DirectPVDrive")],
            Self::Longhorn { .. } => ["Node", "Replica", "Setting"].map(|kind| ("longhorn.io", "v1beta2", kind)).into(),
            Self::TopoLvm | Self::StorageCapacity { .. } | Self::Linstor { .. } => Vec::new(),
        }
    }
}

/// Patches an object, or creates it. A Node is only ever patched, as one that is gone must stay so.
pub(super) fn publish(api: &Api, Json(object): &Json) -> Result<(), ApiError> {
    let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
    let namespace = object["metadata"]["namespace"].as_str().map(|it| format!("/namespaces/{it}")).unwrap_or_default();
    let plural = format!("{}s", kind.to_lowercase()).replace("tys", "ties");
    let collection = if version == "v1" { NODES.into() } else { format!("/apis/{version}{namespace}/{plural}") };
    match api.call("PATCH", &format!("{collection}/{}", name_of(object)), Some(object)) {
        Err(error) if error.status() == Some(404) && version != "v1" => {
            api.call("POST", &collection, Some(object)).map(drop)
        }
        outcome => outcome.map(drop),
    }
}

fn group_name(index: usize) -> String {
    format!("data{index}")
}

fn quantity(bytes: u64) -> String {
    format!("{}Mi", bytes >> 20)
}
