use crate::manifest::{Meta, Resource, TextMap};
use crate::placement::model::{Name, Profile, Report};

/// A driver gives reports, says how it allocates, and tells whether its volumes are local.
pub trait Driver: Sync {
    /// The kinds of object to read for it, where the cluster serves them.
    fn resources(&self) -> &'static [Resource] {
        &[]
    }

    /// `None` if the class is another driver's.
    fn profile(&self, _provisioner: &str, _parameters: &Parameters<'_>) -> Option<Profile> {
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

    /// The same for the node of a PV that has no node affinity.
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

    /// Those whose key has the prefix.
    pub(super) fn under<'p>(&'p self, prefix: &'p str) -> impl Iterator<Item = (&'p str, &'p str)> {
        self.0.iter().filter(move |(key, _)| key.starts_with(prefix)).map(|(key, value)| (&**key, &**value))
    }

    pub(super) fn get_in_any_case(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }
}
