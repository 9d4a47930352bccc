use crate::manifest::{Meta, Resource, TextMap};
use crate::placement::model::{Layout, Name, Report};

/// A driver gives reports, says how it allocates, and tells whether its volumes are local.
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

/// A StorageClass's parameters.
pub struct Parameters<'a>(pub &'a TextMap);

impl Parameters<'_> {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| &**value)
    }

    pub(super) fn get_in_any_case(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }
}
