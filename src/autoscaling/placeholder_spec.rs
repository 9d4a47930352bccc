//! The spec of an ask: a placeholder pod that fits on no existing node, but on a new one of the right kind.

use itertools::Itertools;

use crate::placement::index::{HOSTNAME, Index};
use crate::placement::model::{
    Autoscaler, NODE_NAME, Name, Node, NodeSelector, Operator, Requests, Requirement, Selector, Shared, Toleration,
};
use crate::simulation::{NewNode, NodeKinds};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// The label by which Karpenter names a node's NodePool.
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
/// cluster-autoscaler has no label of its own for a group, so these are the providers'.
pub const NODE_GROUPS: [&str; 4] = [
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
];

/// The labels that tell this autoscaler's kinds of node apart.
pub(super) fn node_kinds(index: &Index, autoscaler: Autoscaler) -> NodeKinds {
    let is_karpenter = autoscaler == Autoscaler::Karpenter;
    let groups = if is_karpenter { &[NODE_POOL][..] } else { &NODE_GROUPS };
    let node_pool = Name::from(NODE_POOL);
    NodeKinds {
        group_keys: groups.iter().chain([&INSTANCE_TYPE]).map(|key| Name::from(*key)).collect(),
        made_with: if is_karpenter && index.nodes().have_label(&node_pool) { Some(node_pool) } else { None },
    }
}

/// The part of an ask's spec that says which node it wants.
#[derive(Clone, Debug)]
pub struct PlaceholderSpec {
    pub requests: Requests,
    pub priority_class: Option<Name>,
    pub tolerations: Shared<Box<[Toleration]>>,
    pub node_selector: Selector,
    pub node_affinity: NodeSelector,
}

impl PlaceholderSpec {
    /// `None` if the nodes that exist cannot be ruled out.
    pub(super) fn of(
        index: &Index,
        autoscaler: Autoscaler,
        NewNode { lead, requests, like, node_selector, .. }: &NewNode<'_>,
    ) -> Option<Self> {
        let model = &index.nodes().find(like)?.node;
        let term = |kind: &Selector| {
            let only_new = match autoscaler {
                Autoscaler::ClusterAutoscaler => exclude_by_hostname(index, kind),
                Autoscaler::Karpenter => exclude_by_driver_label(index, model),
            };
            if only_new.is_empty() {
                return None;
            }
            Some(Selector::from_iter(kind.requirements().iter().cloned().chain(only_new)))
        };
        Some(Self {
            // TopoLVM's webhook adds a resource that no node has.
            requests: Requests { amounts: requests.amounts.offered_by(&model.allocatable), ..Requests::default() },
            priority_class: lead.priority_class.clone(),
            tolerations: lead.rules.tolerations.clone(),
            node_selector: lead.rules.node_selector.clone(),
            node_affinity: node_selector.terms().iter().map(term).collect::<Option<_>>()?,
        })
    }
}

/// Rules out the existing nodes of a kind for cluster-autoscaler, whose template has a real node's labels but not its hostname.
fn exclude_by_hostname(index: &Index, kind: &Selector) -> Vec<Requirement> {
    let alike = index.nodes().values().map(|entry| &entry.node.labels).filter(|labels| kind.matches(labels));
    let values = alike.filter_map(|labels| labels.get(&HOSTNAME)).cloned().sorted().collect_vec();
    if values.is_empty() {
        return Vec::new();
    }
    vec![Requirement { key: HOSTNAME.clone(), operator: Operator::NotIn, values }]
}

/// Rules out the existing nodes for Karpenter, which ignores a pod that names a host. A node gets the driver's label only
/// once it has started, so the ask requires that label to be absent.
fn exclude_by_driver_label(index: &Index, model: &Node) -> Vec<Requirement> {
    let keys = model.labels.iter().map(|(key, _)| key);
    keys.filter(|key| ![&*HOSTNAME, &*NODE_NAME].contains(key) && index.nodes().is_node_key(key))
        .map(|key| Requirement { key: key.clone(), operator: Operator::DoesNotExist, values: Vec::new() })
        .collect()
}
