//! How each storage driver publishes capacity, picks a pool and rounds a size.

use crate::manifest::{Meta, Resource, TextMap};
use crate::placement::{Layout, Name, Report, Rounding};

macro_rules! drivers {
    ($($module:ident,)*) => {
        $(mod $module;)*

        pub static ALL: &[&dyn Driver] = &[$(&$module::Source,)*];
    };
}

// A new driver is a file with a unit struct `Source` that implements `Driver`, and a line here.
drivers! {
    capacity_objects,
    hostpath,
    openebs_lvm,
    openebs_zfs,
    other_local,
    topolvm,
}

pub trait Driver: Sync {
    /// The kinds of object to read for it, where the cluster serves them.
    fn resources(&self) -> &'static [Resource] {
        &[]
    }

    /// `None` if the class is another driver's.
    fn layout(&self, _provisioner: &str, _parameters: &Parameters<'_>) -> Option<Layout> {
        None
    }

    /// Figures that it publishes on the Node itself.
    fn node_reports(&self, _node: &Meta) -> Vec<Report> {
        Vec::new()
    }

    /// The pool that a PV's volume attributes say it is in, and the attribute that says so.
    fn pool_taken(&self, _attributes: &TextMap) -> Option<(&'static str, Name)> {
        None
    }

    /// Whether the provisioner is this driver's, and makes volumes on a node's own disks.
    fn is_local(&self, provisioner: &str) -> bool;

    /// The store behind a class's CSIStorageCapacity objects, if its parameters name one.
    fn store(&self, _provisioner: &str, _parameters: &Parameters<'_>) -> Option<Name> {
        None
    }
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
    if is_network { Some(false) } else { ALL.iter().any(|driver| driver.is_local(provisioner)).then_some(true) }
}

/// A StorageClass's parameters.
pub struct Parameters<'a>(pub &'a TextMap);

impl Parameters<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| &**value)
    }

    fn get_in_any_case(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }
}

const MI: u64 = 1 << 20;
/// LVM's default.
const EXTENT: u64 = 4 * MI;

/// Whole MiB up to 1Gi, and whole GiB above.
const OPENEBS_ROUNDING: Rounding =
    Rounding { least_block: 0, least_filesystem: 0, step: MI, large_step: 1 << 30, extent: 1 };
const OPENEBS_LAG: std::time::Duration = std::time::Duration::from_secs(90);
