//! The trait that each storage driver implements.

use crate::manifest::{Meta, Resource, TextMap};
use crate::placement::model::{Name, Profile, Report};

/// A driver gives reports, says how it allocates, and tells whether its volumes are local.
pub trait Driver: Sync {
    /// The kinds of object to read for this driver, where the cluster serves them.
    fn resources(&self) -> &'static [Resource] {
        &[]
    }

    /// How a StorageClass with this provisioner and these parameters allocates. `None` if it is another driver's.
    fn profile(&self, _provisioner: &str, _parameters: &Parameters<'_>) -> Option<Profile> {
        None
    }

    /// The capacity that the driver reports on the Node object itself.
    fn node_reports(&self, _node: &Meta) -> Vec<Report> {
        Vec::new()
    }

    /// What a PV's annotations and volume attributes say. `None` if the PV is another driver's.
    fn volume_facts(&self, _driver: &str, _volume: &Meta, _attributes: &TextMap) -> Option<VolumeFacts> {
        None
    }

    /// Whether the provisioner is this driver's, and makes every volume on one node's own disks.
    fn is_local(&self, _provisioner: &str) -> bool {
        false
    }
}

/// What a driver has noted on one of its PVs.
#[derive(Default, PartialEq)]
pub struct VolumeFacts {
    /// The pool that the driver took.
    pub pool: Option<Name>,
    /// The node that has a PV without node affinity.
    pub node: Option<Name>,
    /// Once that node is gone, the driver gives the pod an empty volume on any other.
    pub fails_over: bool,
    /// The driver found no disk for a replica.
    pub lacks_replicas: bool,
}

/// A StorageClass's parameters.
pub struct Parameters<'a> {
    pub values: &'a TextMap,
    /// Some drivers take parameters in an annotation.
    pub class: &'a Meta,
}

impl Parameters<'_> {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|value| &**value)
    }

    /// The parameters whose key starts with `prefix`.
    pub(super) fn under<'p>(&'p self, prefix: &'p str) -> impl Iterator<Item = (&'p str, &'p str)> {
        self.values.iter().filter(move |(key, _)| key.starts_with(prefix)).map(|(key, value)| (&**key, &**value))
    }

    /// The file system that the class names.
    pub(super) fn filesystem(&self) -> Option<&str> {
        self.get("csi.storage.k8s.io/fstype").or(self.get_in_any_case("fstype"))
    }

    pub(super) fn get_in_any_case(&self, key: &str) -> Option<&str> {
        self.values.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }
}
