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

    /// The volume attribute that names a PV's pool, and that pool.
    fn pool_taken(&self, _attributes: &TextMap) -> Option<(&'static str, Name)> {
        None
    }

    /// For a PV without node affinity: the volume attribute that a snapshot must keep, and the node that the PV is on.
    fn node_taken(&self, _volume: &Meta, _attributes: &TextMap) -> Option<(&'static str, Name)> {
        None
    }

    /// Whether the provisioner is this driver's, and makes every volume on one node's own disks.
    fn is_local(&self, _provisioner: &str) -> bool {
        false
    }
}

/// A StorageClass's parameters.
pub struct Parameters<'a>(pub &'a TextMap);

impl Parameters<'_> {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| &**value)
    }

    /// The parameters whose key starts with `prefix`.
    pub(super) fn under<'p>(&'p self, prefix: &'p str) -> impl Iterator<Item = (&'p str, &'p str)> {
        self.0.iter().filter(move |(key, _)| key.starts_with(prefix)).map(|(key, value)| (&**key, &**value))
    }

    pub(super) fn get_in_any_case(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }
}
