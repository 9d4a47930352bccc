//! Provisioners that make a folder on the node. They publish no figure, but rules still follow their volumes.
//!
//! Any other class counts as local once one of its PVs is tied to one node. Knowing these covers their first claims too.

use super::Driver;

pub struct Source;

impl Driver for Source {
    fn is_local_without_figures(&self, provisioner: &str) -> bool {
        // Rancher's chart names its provisioner after the release.
        matches!(provisioner, "rancher.io/local-path" | "openebs.io/local")
            || provisioner.ends_with("local-path-provisioner")
    }
}
