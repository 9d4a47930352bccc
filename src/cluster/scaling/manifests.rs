//! The JSON of scale-up requests, which are placeholder pods, and of the marks against scale-down.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::autoscaling::{Marking, PlaceholderSpec};
use crate::cluster::idle_pods::{GATE, idle_spec, with_fields};
use crate::cluster::objects::{ASK_ANNOTATION, KEPT_ANNOTATION};
use crate::placement::index::HOSTNAME;
use crate::placement::model::{Autoscaler, NO_SCHEDULER, Operator, POD_COUNT, ScaleUpNote, Toleration};

/// The metadata and the spec of a scale-up request's placeholder pod.
pub fn ask_pod(note: &ScaleUpNote, placeholder: &PlaceholderSpec) -> (Value, Value) {
    let PlaceholderSpec { requests, priority_class, tolerations, node_selector, node_affinity } = placeholder;
    let label = json!({ASK_ANNOTATION: "true"});
    let terms = node_affinity.terms().iter().map(|term| json!({"matchExpressions": term}));
    let selected = node_selector.lists().filter_map(|it| Some((it.key.to_string(), json!(it.values.first()?))));
    let own = json!({
        "schedulerName": NO_SCHEDULER,
        "schedulingGates": [{"name": GATE}],
        "priorityClassName": priority_class,
        "tolerations": tolerations.iter().map(toleration).collect_vec(),
        "nodeSelector": Map::from_iter(selected),
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms.collect_vec()}},
            // Each request is for a node of its own, however little CPU it needs.
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": *HOSTNAME, "labelSelector": {"matchLabels": label}},
            ]},
        },
    });
    let spec = idle_spec(requests.amounts.iter().filter(|(resource, _)| *resource != POD_COUNT), [].into_iter());
    (json!({"labels": label, "annotations": {ASK_ANNOTATION: note.to_json()}}), with_fields(spec, own))
}

fn toleration(Toleration { key, operator, value, effect }: &Toleration) -> Value {
    let operator = if *operator == Operator::In { json!("Equal") } else { json!(operator) };
    json!({"key": key, "operator": operator, "value": value, "effect": effect})
}

/// The status patch that opens or closes a scale-up request. Both autoscalers go by the reason alone, and neither looks
/// at the gate.
pub fn ask_status(note: &ScaleUpNote, version: Option<u64>) -> Value {
    let (reason, message) = if note.open {
        ("Unschedulable", format!("Pod {} needs a node with local space.", note.asker()))
    } else {
        ("SchedulingGated", format!("No node is asked for pod {} now.", note.asker()))
    };
    json!({
        "metadata": {"annotations": {ASK_ANNOTATION: note.to_json()}, "resourceVersion": version.map(|it| it.to_string())},
        "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}]},
    })
}

/// The patch that sets and removes a node's marks against scale-down, and lists Berth's own.
pub fn node_patch(Marking { remove, set, own, .. }: &Marking) -> Value {
    let mut annotations = Map::new();
    annotations.extend(remove.iter().map(|it| (it.mark().into(), Value::Null)));
    annotations.extend(set.iter().map(|it| (it.mark().into(), json!("true"))));
    let kept = own.iter().map(Autoscaler::mark).join(",");
    annotations.insert(KEPT_ANNOTATION.into(), if kept.is_empty() { Value::Null } else { json!(kept) });
    json!({"metadata": {"annotations": annotations}})
}
