//! What Berth keeps in the cluster for a node autoscaler.

use serde::{Deserialize, Serialize};

use super::names::{Key, Name, Uid};
use super::time::Time;

const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Autoscaler {
    ClusterAutoscaler,
    Karpenter,
}

impl Autoscaler {
    pub const ALL: [Self; 2] = [Self::ClusterAutoscaler, Self::Karpenter];

    /// The annotation that keeps it from removing a node, while its value is `true`.
    pub fn mark(self) -> &'static str {
        match self {
            Self::ClusterAutoscaler => "cluster-autoscaler.kubernetes.io/scale-down-disabled",
            Self::Karpenter => "karpenter.sh/do-not-disrupt",
        }
    }
}

/// A node's marks against scale-down.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Protection {
    /// In the order of [`Autoscaler::ALL`].
    pub marks: [bool; 2],
    /// The one that Berth has set.
    pub own: Option<Autoscaler>,
}

impl Protection {
    pub fn is_against(self, autoscaler: Autoscaler) -> bool {
        Autoscaler::ALL.into_iter().zip(self.marks).any(|it| it == (autoscaler, true))
    }
}

/// The annotation `berth.scheduler/ask` on a pod that asks for a node. It is all that Berth remembers of the ask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AskNote {
    pub version: u8,
    pub autoscaler: Autoscaler,
    pub namespace: Name,
    /// The first of the pods that the node is for.
    pub pod: Name,
    /// A pod's spec cannot change, so an ask is replaced by one of the next generation.
    pub generation: u32,
    /// Of the nodes that would do. Asks of one kind share a cap, and their count of nodes that came in vain.
    pub kind: Uid,
    /// Of its spec.
    pub digest: Uid,
    /// Whether the autoscaler sees it.
    pub open: bool,
    /// When the youngest node that it knows of was made.
    pub newest_node: Time,
    /// The node that has come for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Name>,
    /// How often in a row nodes have come and all stayed empty.
    pub in_vain: u32,
}

impl AskNote {
    pub fn new(autoscaler: Autoscaler, pod: &Key, kind: Uid, digest: Uid, newest_node: Time) -> Self {
        let Key { namespace, name: pod } = pod.clone();
        Self {
            version: VERSION,
            autoscaler,
            namespace,
            pod,
            generation: 0,
            kind,
            digest,
            open: false,
            newest_node,
            answer: None,
            in_vain: 0,
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|note: &Self| note.version == VERSION)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn asker(&self) -> Key {
        Key::new(self.namespace.clone(), self.pod.clone())
    }
}
