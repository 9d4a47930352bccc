//! The names and objects by which each real driver shows itself and its free space.

use serde_json::{Value, json};

use crate::support::api::{Api, ApiError, DEFINITIONS, NODES};
use crate::support::kit::disks::Group;
use crate::support::wait::wait_until;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Node annotations, one for the device class `ssd` and its alias `00default`.
    TopoLvm,
    /// An LVMNode. This is the only source whose nodes can have several groups.
    OpenEbsLvm,
    /// A ZFSNode, with thick volumes.
    OpenEbsZfs,
    /// A CSIStorageCapacity object, which the scheduler itself checks only if `scheduler_checks`.
    StorageCapacity { scheduler_checks: bool },
}

/// The API group, version and kind of a custom resource.
type CustomKind = (&'static str, &'static str, &'static str);

impl Source {
    pub fn provisioner(self) -> &'static str {
        match self {
            Self::TopoLvm => "topolvm.io",
            Self::OpenEbsLvm => "local.csi.openebs.io",
            Self::OpenEbsZfs => "zfs.csi.openebs.io",
            Self::StorageCapacity { .. } => "disks.example.com",
        }
    }

    pub fn topology_key(self) -> &'static str {
        match self {
            Self::TopoLvm => "topology.topolvm.io/node",
            Self::OpenEbsLvm => "openebs.io/nodename",
            Self::OpenEbsZfs => "openebs.io/nodeid",
            Self::StorageCapacity { .. } => "disks.example.com/node",
        }
    }

    pub(super) fn class_parameters(self) -> Value {
        match self {
            Self::TopoLvm => json!({"topolvm.io/device-class": "ssd"}),
            Self::OpenEbsLvm => json!({"storage": "lvm", "vgpattern": "^data"}),
            Self::OpenEbsZfs => json!({"poolname": "data0/volumes", "fstype": "zfs", "thinprovision": "no"}),
            Self::StorageCapacity { .. } => json!({}),
        }
    }

    pub(super) fn volume_attributes(self, group: usize) -> Value {
        match self {
            Self::OpenEbsLvm => json!({"openebs.io/volgroup": group_name(group)}),
            Self::OpenEbsZfs => json!({"openebs.io/poolname": "data0/volumes"}),
            Self::TopoLvm | Self::StorageCapacity { .. } => json!({}),
        }
    }

    /// Installs the source's CRD, if it has one.
    pub fn define(self, api: &Api) {
        if let Some((group, version, kind)) = self.custom_kind() {
            api.define(group, version, kind, "Namespaced");
        }
    }

    /// Removes the source's CRD, and with it every figure.
    pub fn undefine(self, api: &Api) {
        let (group, _, kind) = self.custom_kind().expect("a source with a CRD");
        let path = format!("{DEFINITIONS}/{}s.{group}", kind.to_lowercase());
        api.delete(&path);
        wait_until("the CRD to go", || api.find(&path).is_none());
    }

    /// The collection with one object a node, named after it, that carries the figures.
    pub fn collection(self) -> &'static str {
        match self {
            Self::TopoLvm => NODES,
            Self::OpenEbsLvm => "/apis/local.openebs.io/v1alpha1/namespaces/default/lvmnodes",
            Self::OpenEbsZfs => "/apis/zfs.openebs.io/v1/namespaces/default/zfsnodes",
            Self::StorageCapacity { .. } => "/apis/storage.k8s.io/v1/namespaces/default/csistoragecapacities",
        }
    }

    pub(super) fn publish(self, api: &Api, class: &str, node: &str, groups: &[Group]) -> Result<(), ApiError> {
        let mut object = self.figures(class, node, groups);
        match api.call("PATCH", &format!("{}/{node}", self.collection()), Some(&object)) {
            Err(error) if error.status() == Some(404) && self != Self::TopoLvm => {
                object["metadata"]["name"] = node.into();
                if let Some((group, version, kind)) = self.custom_kind() {
                    object["apiVersion"] = format!("{group}/{version}").into();
                    object["kind"] = kind.into();
                }
                api.call("POST", self.collection(), Some(&object)).map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    fn figures(self, class: &str, node: &str, groups: &[Group]) -> Value {
        let free = groups[0].free();
        match self {
            Self::TopoLvm => json!({"metadata": {"annotations": {
                "capacity.topolvm.io/ssd": free.to_string(),
                "capacity.topolvm.io/00default": free.to_string(),
            }}}),
            Self::OpenEbsLvm => {
                let describe = |(index, group): (usize, &Group)| json!({"name": group_name(index), "size": quantity(group.size), "free": quantity(group.free())});
                json!({"volumeGroups": groups.iter().enumerate().map(describe).collect::<Value>()})
            }
            Self::OpenEbsZfs => {
                json!({"pools": [{"name": group_name(0), "free": quantity(free), "used": quantity(groups[0].used)}]})
            }
            Self::StorageCapacity { .. } => json!({
                "storageClassName": class,
                "nodeTopology": {"matchLabels": {self.topology_key(): node}},
                "capacity": quantity(free),
            }),
        }
    }

    fn custom_kind(self) -> Option<CustomKind> {
        match self {
            Self::OpenEbsLvm => Some(("local.openebs.io", "v1alpha1", "LVMNode")),
            Self::OpenEbsZfs => Some(("zfs.openebs.io", "v1", "ZFSNode")),
            Self::TopoLvm | Self::StorageCapacity { .. } => None,
        }
    }
}

fn group_name(index: usize) -> String {
    format!("data{index}")
}

fn quantity(bytes: u64) -> String {
    format!("{}Mi", bytes >> 20)
}
