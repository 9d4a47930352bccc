//! A Node, reduced to the fields that placement reads, and the signs that its machine still exists.

use super::Names;
use super::durations::CLOCK_SKEW;
use super::labels::Labels;
use super::names::Name;
use super::requests::Amounts;
use super::scaling::NodeMarks;
use super::time::Time;
use super::version::MinorVersion;

/// Where each kubelet renews the Lease that has its node's name.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

/// A Node from the cluster, or one that a simulation has added.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Name,
    /// Includes the name, under [`super::NODE_NAME`].
    pub labels: Labels,
    /// Only the taints that keep pods away: `NoSchedule` and `NoExecute`.
    pub taints: Box<[Taint]>,
    /// The taints with the effect `PreferNoSchedule`.
    pub soft_taints: Box<[Taint]>,
    pub cordoned: bool,
    /// The control plane has stopped hearing from it.
    pub unreachable: bool,
    /// Since when its condition `Ready` has not been true. [`Time::NEVER`] if the condition gives no time.
    pub not_ready_since: Option<Time>,
    pub created: Time,
    pub marks: NodeMarks,
    pub allocatable: Amounts,
    /// The resources whose allocatable is stated as 0. A hand-written Node may say nothing of one.
    pub zero_allocatable: Names,
    /// `status.declaredFeatures`.
    pub features: Names,
    pub kubelet_version: Option<MinorVersion>,
}

impl Node {
    /// Whether it says what it has. A hand-written Node may not.
    pub fn states_allocatable(&self) -> bool {
        !self.allocatable.is_empty() || !self.zero_allocatable.is_empty()
    }

    /// Whether nothing on it can be relied on to serve.
    pub fn is_down(&self) -> bool {
        self.unreachable || self.not_ready_since.is_some()
    }
}

/// Shows that a machine is still there, whatever has become of its Node object.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum SignOfLife {
    #[display("its kubelet still renews its Lease")]
    Lease { renewed: Time, expires: Time },
    /// This and `RunningPod` count only in a dump, which may have left the Node out. In a cluster, both outlive the
    /// Node for a while.
    #[display("the dump has its CSINode")]
    CsiNode,
    #[display("the dump has a pod that runs there")]
    RunningPod,
}

impl SignOfLife {
    /// Whether the sign still counts at this time. Only a Lease expires.
    pub fn holds_at(self, now: Time) -> bool {
        match self {
            Self::Lease { expires, .. } => now < expires + CLOCK_SKEW,
            Self::CsiNode | Self::RunningPod => true,
        }
    }
}

/// An entry of a Node's `spec.taints`.
#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

impl Taint {
    /// Whether it tells of a cordon, a reboot or pressure, or of an agent that has yet to start.
    pub fn is_transient(&self) -> bool {
        let (domain, name) = self.key.split_once('/').unwrap_or_default();
        matches!(domain, "node.kubernetes.io" | "node.cloudprovider.kubernetes.io") || name == "agent-not-ready"
    }
}
