//! Findings about nodes that an autoscaler may remove with their data.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Checked, Observation, Subject, some_of};
use crate::autoscaling::{NODE_GROUPS, NODE_POOL, asked_autoscaler, nodes_with_data};
use crate::placement::filters::Facts;
use crate::placement::index::Index;
use crate::placement::model::{Autoscaler, KarpenterObject, Labels, Map, Name, Node, Time};
use crate::text::in_shell;

/// The chart sets this label of Berth's pods to [`MARKS_ARE_OFF`] if it cannot confine the right to patch nodes.
const MARKS_LABEL: &str = "berth.scheduler/node-marks";
const MARKS_ARE_OFF: &str = "no-admission-policy";
/// The labels by which cluster-autoscaler's manifests and its chart name its pod.
const APP_LABELS: [&str; 3] = ["app", "app.kubernetes.io/name", "k8s-app"];

/// Reports nodes with local data that lack a mark against scale-down, or that Karpenter would remove despite one.
pub fn scale_down_risks(facts: Facts<'_>) -> Checked {
    let index = facts.index;
    let with_data = nodes_with_data(facts).into_iter().filter_map(|id| Some(&index.nodes().get(id)?.node));
    let with_data = with_data.sorted_by_key(|node| &node.name).collect_vec();
    let mut observations = Vec::from_iter(marks_are_off(index));
    observations.extend(missing_marks(index, &with_data));
    let of_karpenter = karpenter_removals(index, &with_data);
    observations.extend(of_karpenter.observations);
    Checked { observations, unchecked: of_karpenter.unchecked }
}

fn marks_are_off(index: &Index) -> Option<Observation> {
    let key = Name::from(MARKS_LABEL);
    let value = Name::from(MARKS_ARE_OFF);
    if !index.pods().active_labels().any(|labels| labels.get(&key) == Some(&value)) {
        return None;
    }
    Some(Observation::new(
        "NodeMarksOff",
        Subject::other("chart", "kubectl api-resources --api-group=admissionregistration.k8s.io"),
        "Berth marks no node against scale-down, as the cluster has no ValidatingAdmissionPolicy to confine that right.",
        "On Kubernetes 1.30 or later, upgrade the release. Until then set nodeAutoscaler, which grants the right \
         unconfined, or markNodes=false if no autoscaler runs.",
    ))
}

/// One observation for each autoscaler that manages nodes with data which lack its mark.
fn missing_marks(index: &Index, with_data: &[&Node]) -> Vec<Observation> {
    // No Node says that cluster-autoscaler manages it. A provider's node group may be scaled by a hidden one.
    let app_labels = APP_LABELS.map(Name::from);
    let is_its_pod = |labels: &Labels| {
        app_labels.iter().filter_map(|key| labels.get(key)).any(|name| name.ends_with("cluster-autoscaler"))
    };
    let runs_cluster_autoscaler =
        asked_autoscaler(index) == Some(Autoscaler::ClusterAutoscaler) || index.pods().active_labels().any(is_its_pod);
    let autoscaler_of = |node: &Node| {
        let has_label = |key: &str| node.labels.get(&key.into()).is_some();
        if has_label(NODE_POOL) {
            Some(Autoscaler::Karpenter)
        } else if runs_cluster_autoscaler || NODE_GROUPS.into_iter().any(has_label) {
            Some(Autoscaler::ClusterAutoscaler)
        } else {
            None
        }
    };
    let mut observations = Vec::new();
    for autoscaler in Autoscaler::ALL {
        let is_exposed =
            |node: &&&Node| autoscaler_of(node) == Some(autoscaler) && !node.marks.present.contains(autoscaler);
        let names = with_data.iter().filter(is_exposed).map(|node| &node.name).collect_vec();
        if !names.is_empty() {
            observations.push(Observation::new(
                "NodeNotMarked",
                Subject::other(format!("autoscaler {autoscaler}"), "helm get values berth -n berth-system --all"),
                format!("These nodes hold local data, and {autoscaler} may scale them away: {}.", some_of(&names)),
                format!("Install the chart with markNodes=true, or annotate them with {}=true.", autoscaler.mark()),
            ));
        }
    }
    observations
}

/// Reports nodes with data that expire, or that are in a static NodePool.
///
/// Karpenter's `nodeclaim/expiration` and `static/deprovisioning` controllers do not look at a Node's mark.
fn karpenter_removals(index: &Index, with_data: &[&Node]) -> Checked {
    let mut pools = Map::default();
    let mut expiries = Map::default();
    for (name, object) in index.karpenter_objects() {
        match object {
            KarpenterObject::NodePool { is_static, expire_after } => {
                pools.insert(name, (*is_static, *expire_after));
            }
            KarpenterObject::NodeClaim { node: Some(node), expires } => {
                expiries.insert(node, *expires);
            }
            KarpenterObject::NodeClaim { node: None, .. } => {}
        }
    }
    let pool_label = Name::from(NODE_POOL);
    let mut by_pool = BTreeMap::<_, Vec<&Node>>::new();
    for node in with_data {
        if let Some(pool) = node.labels.get(&pool_label) {
            by_pool.entry(pool).or_default().push(node);
        }
    }

    let mut observations = Vec::new();
    let mut unread = Vec::new();
    for (name, nodes) in by_pool {
        let subject =
            Subject::other(format!("nodepool {name}"), format!("kubectl get nodepool {} -o yaml", in_shell(name)));
        let (is_static, expire_after) = pools.get(name).copied().unwrap_or_else(|| {
            unread.push(name);
            (false, None)
        });
        // A NodeClaim keeps the expiry that its pool had when it was made.
        let expiry_of = |node: &Node| match expiries.get(&node.name) {
            Some(own) => *own,
            None => expire_after.map(|lifetime| node.created + lifetime),
        };
        let expiring: Vec<(Time, &Name)> =
            nodes.iter().filter_map(|it| Some((expiry_of(it)?, &it.name))).sorted().collect();
        if !expiring.is_empty() {
            let named = expiring.iter().map(|(time, node)| format!("{node} at {time}")).collect_vec();
            observations.push(Observation::new(
                "NodeExpires",
                subject.clone(),
                format!(
                    "Karpenter's expireAfter takes these nodes with their local data, marked or not: {}.",
                    some_of(&named)
                ),
                "Set expireAfter: Never in the NodePool. Nodes that exist keep their expiry, so move their data first.",
            ));
        }
        if is_static {
            let names = nodes.iter().map(|node| &node.name).collect_vec();
            observations.push(Observation::new(
                "StaticNodePool",
                subject.clone(),
                format!("It is a static pool. If its replicas are lowered, Karpenter may take {}, marked or not.", some_of(&names)),
                "Lower its replicas only once its data has been moved, or keep the data in a pool without spec.replicas.",
            ));
        }
    }
    let mut unchecked = Vec::new();
    if !unread.is_empty() {
        let names = some_of(&unread);
        unchecked.push(format!("Whether Karpenter takes nodes despite their marks: NodePool {names} was not read."));
    }
    Checked { observations, unchecked }
}
