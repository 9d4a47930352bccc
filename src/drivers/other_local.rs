//! Provisioners that are known to use a node's own disks, and that have no source of figures of their own here.
//!
//! Any other class is judged by its volumes and its CSIDriver. Knowing these covers their first claims too.

use super::driver::Driver;

const PROVISIONERS: [&str; 5] = [
    "directpv-min-io",
    "kubevirt.io.hostpath-provisioner",
    "localdisk.csi.acstor.io",
    "openebs.io/local",
    "rancher.io/local-path",
];

pub struct Source;

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        // Rancher's chart names its provisioner after the release.
        PROVISIONERS.contains(&provisioner) || provisioner.ends_with("local-path-provisioner")
    }
}
