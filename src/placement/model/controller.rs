use serde::{Deserialize, Serialize};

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
