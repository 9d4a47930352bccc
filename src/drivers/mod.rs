//! How each storage driver publishes capacity, picks a pool and rounds a size.

mod allocator;
mod driver;

use driver::Driver;
pub use driver::{Parameters, VolumeFacts};

use crate::manifest::{Meta, TextMap};
use crate::placement::model::Replication;

macro_rules! drivers {
    ($($module:ident,)*) => {
        $(mod $module;)*

        pub static ALL: &[&dyn Driver] = &[$(&$module::Source,)*];
    };
}

// A new driver is a file with a unit struct `Source` that implements `Driver`, and a line here.
drivers! {
    azure,
    capacity_objects,
    declared,
    democratic,
    directpv,
    hostpath,
    kubevirt,
    linstor,
    local_path,
    longhorn,
    mayastor,
    metal_stack,
    openebs_hostpath,
    openebs_lvm,
    openebs_zfs,
    topolvm,
}

/// File systems on a network need no attachment, and so look like local disks if they are held to one host. Operators
/// may put a prefix before these names.
const NETWORK_FILE_SYSTEMS: [&str; 7] = [
    "cephfs.csi.ceph.com",
    "csi.juicefs.com",
    "efs.csi.aws.com",
    "file.csi.azure.com",
    "filestore.csi.storage.gke.io",
    "nfs.csi.k8s.io",
    "smb.csi.k8s.io",
];

/// Whether a provisioner makes volumes on a node's own disks, if that is known.
pub fn locality_of(provisioner: &str) -> Option<bool> {
    let is_network = NETWORK_FILE_SYSTEMS.iter().any(|name| provisioner.ends_with(name));
    if is_network {
        Some(false)
    } else if ALL.iter().any(|driver| driver.is_local(provisioner)) {
        Some(true)
    } else {
        None
    }
}

/// What the CSI driver of this name has noted on a PV.
pub fn facts_of(driver: &str, volume: &Meta, attributes: &TextMap) -> VolumeFacts {
    ALL.iter().find_map(|known| known.volume_facts(driver, volume, attributes)).unwrap_or_default()
}

/// Whether a provisioner spreads the replicas of its volumes over the nodes' own disks, whatever the class says.
pub fn keeps_replicas(provisioner: &str) -> bool {
    let no_parameters = Parameters { values: &TextMap::default(), class: &Meta::default() };
    let profile = ALL.iter().find_map(|driver| driver.profile(provisioner, &no_parameters));
    profile.is_some_and(|profile| profile.replication != Replication::None)
}
