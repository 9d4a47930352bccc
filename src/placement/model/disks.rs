//! Volumes as a node sees them: what is attached there, and which disks two pods cannot share.

use super::{Name, Uid};

/// Built-in provisioners whose volumes count against the limit of the CSI driver that has replaced them.
const MIGRATED: [(&str, &str); 5] = [
    ("kubernetes.io/aws-ebs", AWS_EBS),
    ("kubernetes.io/azure-disk", AZURE_DISK),
    ("kubernetes.io/cinder", CINDER),
    ("kubernetes.io/gce-pd", GCE_PD),
    ("kubernetes.io/portworx-volume", PORTWORX),
];
pub const AWS_EBS: &str = "ebs.csi.aws.com";
pub const AZURE_DISK: &str = "disk.csi.azure.com";
pub const CINDER: &str = "cinder.csi.openstack.org";
pub const GCE_PD: &str = "pd.csi.storage.gke.io";
pub const PORTWORX: &str = "pxd.portworx.com";

/// One volume that counts against a CSI driver's limit on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttachedVolume {
    pub driver: Name,
    pub handle: Uid,
}

/// The CSI driver that serves a StorageClass with this provisioner.
pub fn csi_driver_of(provisioner: &Name) -> Name {
    let migrated = MIGRATED.iter().find(|(built_in, _)| **built_in == **provisioner);
    migrated.map_or_else(|| provisioner.clone(), |(_, driver)| (*driver).into())
}

/// A VolumeAttachment of a PV.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeAttachment {
    pub node: Name,
    pub volume: Name,
}

/// A network disk that a pod names itself, without a PVC.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InlineDisk {
    /// Its kind and its identity, such as `iscsi iqn.2020-01.example:one`.
    pub name: Name,
    /// The Ceph monitors of an RBD image. Images of the same name are one disk only if they share a monitor.
    pub monitors: Box<[Name]>,
    /// Other pods on the node may use it too, if they say the same.
    pub is_shareable: bool,
    pub attached: Option<AttachedVolume>,
}

impl InlineDisk {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let is_same_store = self.monitors.is_empty() || self.monitors.iter().any(|it| other.monitors.contains(it));
        self.name == other.name && is_same_store && !(self.is_shareable && other.is_shareable)
    }
}
