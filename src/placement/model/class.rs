use derive_more::Deref;

use super::labels::NodeSelector;
use super::names::Name;
use super::node::Node;
use super::profile::Profile;
use super::time::Time;

#[derive(Clone, Debug, PartialEq, Deref)]
pub struct Class {
    pub name: Name,
    pub provisioner: Name,
    /// `WaitForFirstConsumer`, as opposed to `Immediate`.
    pub waits_for_pod: bool,
    pub is_default: bool,
    pub expands: bool,
    pub created: Time,
    pub topologies: Option<NodeSelector>,
    #[deref]
    pub profile: Profile,
}

impl Class {
    pub fn provisions(&self) -> bool {
        !matches!(&*self.provisioner, "" | "kubernetes.io/no-provisioner")
    }

    pub fn allows(&self, node: &Node) -> bool {
        self.topologies.as_ref().is_none_or(|site| site.contains(&node.labels))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CsiDriver {
    /// `attachRequired`, as network disks have it.
    pub attaches: bool,
    /// It turns the scheduler's own capacity check on.
    pub checks_capacity: bool,
}
