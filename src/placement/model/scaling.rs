//! What Berth keeps in the cluster for a node autoscaler.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::names::{Key, Name, Uid};
use super::time::Time;

const VERSION: u8 = 1;

/// A node autoscaler that Berth can work with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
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

/// A set of autoscalers, or of their marks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Autoscalers {
    cluster_autoscaler: bool,
    karpenter: bool,
}

impl Autoscalers {
    pub const ALL: Self = Self { cluster_autoscaler: true, karpenter: true };
    pub const NONE: Self = Self { cluster_autoscaler: false, karpenter: false };

    /// The autoscalers that pass the test.
    pub fn matching(test: impl Fn(Autoscaler) -> bool) -> Self {
        Self { cluster_autoscaler: test(Autoscaler::ClusterAutoscaler), karpenter: test(Autoscaler::Karpenter) }
    }

    pub fn contains(self, autoscaler: Autoscaler) -> bool {
        match autoscaler {
            Autoscaler::ClusterAutoscaler => self.cluster_autoscaler,
            Autoscaler::Karpenter => self.karpenter,
        }
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = Autoscaler> {
        Autoscaler::ALL.into_iter().filter(move |autoscaler| self.contains(*autoscaler))
    }
}

/// A node's marks against scale-down.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeMarks {
    pub present: Autoscalers,
    /// The marks that the annotation `berth.scheduler/kept` lists as Berth's.
    pub own: Autoscalers,
}

/// What a Karpenter NodePool or NodeClaim says about the removal of nodes that Karpenter's mark does not prevent.
#[derive(Clone, Debug, PartialEq)]
pub enum KarpenterObject {
    NodePool {
        /// It has `spec.replicas`.
        is_static: bool,
        /// Absent for `expireAfter: Never`.
        expire_after: Option<Duration>,
    },
    NodeClaim {
        node: Option<Name>,
        expires: Option<Time>,
    },
}

/// The annotation `berth.scheduler/ask` on a scale-up request: a pod that never runs, by which an autoscaler sees that
/// a node is needed. It is all that Berth remembers of the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaleUpNote {
    pub version: u8,
    pub autoscaler: Autoscaler,
    pub namespace: Name,
    /// The first of the pods that the node is for.
    pub pod: Name,
    /// A pod's spec cannot change, so a request is replaced by one of the next generation.
    pub generation: u32,
    /// Identifies the sort of node that would do. Requests with the same value share a cap, and their count of failed
    /// scale-ups.
    pub kind: Uid,
    /// A hash of the request's pod spec.
    pub digest: Uid,
    /// Whether the autoscaler sees the request.
    pub open: bool,
    /// When the youngest node that the request knows of was created.
    pub newest_node: Time,
    /// The node that was added for the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Name>,
    /// How often in a row nodes have come and all stayed empty.
    #[serde(rename = "inVain")]
    pub failed_scale_ups: u32,
}

impl ScaleUpNote {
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
            failed_scale_ups: 0,
        }
    }

    /// `None` for text that is unreadable or of another version.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|note: &Self| note.version == VERSION)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The pending pod for which the node is requested.
    pub fn asker(&self) -> Key {
        Key::new(self.namespace.clone(), self.pod.clone())
    }
}
