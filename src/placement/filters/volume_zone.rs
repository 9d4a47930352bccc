//! kube-scheduler's VolumeZone, as of 1.37: a PV may name its zone and its region by labels, without node affinity.
//!
//! That comes to the same as node affinity, so `volume_binding` checks it as one more tie.

use itertools::Itertools;

use crate::placement::model::{Name, NodeSelector, Operator, Requirement, Selector, Volume};

/// Each label, and for a deprecated one the label that a node may have in its place.
const LABELS: [(&str, Option<&str>); 4] = [
    (ZONE, None),
    (REGION, None),
    ("failure-domain.beta.kubernetes.io/zone", Some(ZONE)),
    ("failure-domain.beta.kubernetes.io/region", Some(REGION)),
];
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";

/// The nodes that a PV's labels allow. `None` if it has no such label.
pub(super) fn nodes_for(volume: &Volume) -> Option<NodeSelector> {
    let absent = |key: &str| Requirement { key: key.into(), operator: Operator::DoesNotExist, values: Vec::new() };
    // For each of the PV's labels, the ways in which a node can match it.
    let mut choices = Vec::new();
    for (key, value) in volume.labels.iter() {
        let Some((key, successor)) = LABELS.into_iter().find(|(label, _)| **label == **key) else { continue };
        // A regional disk lists its zones, with two underscores between them.
        let values = value.split("__").map(|zone| Name::from(zone.trim())).collect_vec();
        if values.iter().any(|value| value.is_empty()) {
            continue;
        }
        let among = |key: &str| Requirement { key: key.into(), operator: Operator::In, values: values.clone() };
        let mut ways = vec![vec![among(key)]];
        ways.extend(successor.map(|successor| vec![absent(key), among(successor)]));
        choices.push(ways);
    }
    if choices.is_empty() {
        return None;
    }
    let matching = choices.into_iter().multi_cartesian_product().map(|ways| Selector::from_iter(ways.concat()));
    let without_any_label = LABELS.into_iter().map(|(key, _)| absent(key)).collect();
    Some(matching.chain([without_any_label]).collect())
}
