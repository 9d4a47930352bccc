use serde::{Deserialize, Serialize};

use super::names::{Name, Shared};

/// The entry of `ownerReferences` that names an object's controller, which is in the object's own namespace.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ControllerRef {
    pub kind: Name,
    pub name: Name,
}

impl ControllerRef {
    pub const STATEFUL_SET: &str = "StatefulSet";

    pub fn new(kind: &str, name: impl Into<Name>) -> Shared<Self> {
        Shared::new(Self { kind: kind.into(), name: name.into() })
    }
}

/// What makes a pod again when it has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Controller {
    /// Its name is the set's, followed by its ordinal.
    StatefulSet,
    /// A DaemonSet or the kubelet, so it stays for as long as its node does.
    Node,
    #[default]
    #[serde(other)]
    Other,
}
