//! A pod that fits on no node there is, and on a new one of the right kind.

use itertools::Itertools;

use crate::placement::index::{HOSTNAME, Index};
use crate::placement::model::{
    Autoscaler, NODE_NAME, Name, NodeSelector, Operator, Requests, Requirement, Selector, Shared, Toleration,
};
use crate::simulation::{NewNode, NodeKinds};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
/// cluster-autoscaler has no label of its own for a group, so these are the providers'.
pub const NODE_GROUPS: [&str; 4] = [
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
];

pub(super) fn node_kinds(index: &Index, autoscaler: Autoscaler) -> NodeKinds {
    let is_karpenter = autoscaler == Autoscaler::Karpenter;
    let groups = if is_karpenter { &[NODE_POOL][..] } else { &NODE_GROUPS };
    NodeKinds {
        group_keys: groups.iter().chain([&INSTANCE_TYPE]).map(|key| Name::from(*key)).collect(),
        made_with: Some(NODE_POOL.into()).filter(|key| is_karpenter && index.nodes().have_label(key)),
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
        NewNode { lead, requests, like, site, .. }: &NewNode<'_>,
    ) -> Option<Self> {
        let (nodes, model) = (index.nodes(), &index.nodes().find(like)?.node);
        let only_new = |kind: &Selector| match autoscaler {
            // Its template has every label of a real node, but for this one.
            Autoscaler::ClusterAutoscaler => {
                let alike = nodes.values().map(|it| &it.node.labels).filter(|it| kind.matches(it));
                let values = alike.filter_map(|labels| labels.get(&HOSTNAME)).cloned().sorted().collect_vec();
                Vec::from_iter((!values.is_empty()).then(|| Requirement {
                    key: HOSTNAME.clone(),
                    operator: Operator::NotIn,
                    values,
                }))
            }
            // It ignores a pod that names a host. A node gets the driver's label only once it has started.
            Autoscaler::Karpenter => {
                let keys = model
                    .labels
                    .iter()
                    .map(|(key, _)| key)
                    .filter(|key| ![&*HOSTNAME, &*NODE_NAME].contains(key) && nodes.is_node_key(key));
                keys.map(|key| Requirement { key: key.clone(), operator: Operator::DoesNotExist, values: Vec::new() })
                    .collect()
            }
        };
        let term = |kind: &Selector| {
            let bars = Some(only_new(kind)).filter(|bars| !bars.is_empty())?;
            Some(Selector::from_iter(kind.requirements().iter().cloned().chain(bars)))
        };
        Some(Self {
            // TopoLVM's webhook adds a resource that no node has.
            requests: Requests { amounts: requests.amounts.offered_by(&model.allocatable), ..Requests::default() },
            priority_class: lead.priority_class.clone(),
            tolerations: lead.rules.tolerations.clone(),
            node_selector: lead.rules.node_selector.clone(),
            node_affinity: site.terms().iter().map(term).collect::<Option<_>>()?,
        })
    }
}
