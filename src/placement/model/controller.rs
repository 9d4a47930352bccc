//! Which controller owns an object, and so what replaces a pod that has gone.

use serde::{Deserialize, Serialize};

use super::names::{Name, Shared};

/// The entry of `ownerReferences` that names an object's controller, which is in the object's own namespace.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ControllerRef {
    /// The API group of a custom resource. Empty for Kubernetes' own kinds.
    pub group: Name,
    pub kind: Name,
    pub name: Name,
}

impl ControllerRef {
    pub const STATEFUL_SET: &str = "StatefulSet";
    pub const JOB: &str = "Job";

    /// A reference to a controller of one of Kubernetes' own kinds.
    pub fn new(kind: &str, name: impl Into<Name>) -> Shared<Self> {
        Shared::new(Self { group: Name::default(), kind: kind.into(), name: name.into() })
    }

    /// Whether the controller is of this built-in kind. Custom resources may use the same names.
    pub fn is(&self, kind: &str) -> bool {
        self.group.is_empty() && *self.kind == *kind
    }
}

/// What makes a pod again when it has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Controller {
    /// The pod's name is the set's, followed by its ordinal.
    StatefulSet,
    /// A DaemonSet or the kubelet, so the pod stays for as long as its node does.
    Node,
    #[default]
    #[serde(other)]
    Other,
}
