//! Findings about volumes that have outlived their claims, or their PVs.

use itertools::Itertools;

use super::{Finding, finding};
use crate::placement::filters::Facts;
use crate::placement::index::{Index, Locality, VolumeEntry};
use crate::placement::model::ReleaseReason;
use crate::quantity::human;

/// The PVs that `berth release` has kept, and any other retained PV on a node that is gone. No pool shows the latter.
pub fn retained(Facts { index, .. }: Facts<'_>) -> Vec<Finding> {
    let describe = |entry: &VolumeEntry| {
        Some(finding(
            "VolumeRetained",
            format!("volume {}", entry.volume.name),
            describe_retained(index, entry)?,
            "Nothing needs doing while the data may be wanted. docs/operations.md shows how to put it back or let it go.",
        ))
    };
    let released = index.volumes().values().filter(|entry| entry.volume.is_released() && entry.volume.retained);
    released.filter_map(describe).sorted_by(|a, b| a.id.cmp(&b.id)).collect()
}

/// Says whose data a Released PV has, and what became of its node. `None` if the PV is not worth a finding.
fn describe_retained(index: &Index, entry: &VolumeEntry) -> Option<String> {
    let size = human(entry.volume.bytes.into());
    let Some(note) = entry.volume.kept_by_release() else {
        if entry.locality != Locality::Local || !entry.is_out_of_reach() {
            return None;
        }
        let claim = entry.volume.claim.as_ref()?;
        let affinity = entry.volume.node_selector.as_ref()?;
        return Some(format!("It has the {size} of the former claim {claim}, and no node has {affinity}."));
    };
    let node = entry.home().and_then(|id| index.nodes().get(id)).or_else(|| index.nodes().find(&note.node));
    let state_of_node = match (node.map(|entry| &entry.node), note.reason) {
        (None, _) => format!("Its node {} is gone.", note.node),
        (Some(node), _) if node.unreachable => format!("Its node {} does not answer.", node.name),
        (Some(node), ReleaseReason::Reimaged) => format!("Its node {} was said to be re-imaged.", node.name),
        (Some(node), ReleaseReason::Evacuated) => format!("It still takes its space on {}.", node.name),
        (Some(node), _) => format!("Its node {} is back, so its data may be intact.", node.name),
    };
    let what = if note.last_copy { "the last copy" } else { "the data" };
    let command = if note.reason == ReleaseReason::Evacuated { "evacuate" } else { "release" };
    Some(format!(
        "`berth {command}` kept it at {}, with {what} of claim {} ({size}). {state_of_node}",
        note.time,
        note.claim_key()
    ))
}

/// The drivers' own volumes that take space, although no PV, claim or snapshot refers to them.
pub fn leaked(Facts { index, now, .. }: Facts<'_>) -> Vec<Finding> {
    let leaked = index.nodes().values().flat_map(|entry| index.leaked_volumes_on(&entry.node.name, now));
    let findings = leaked.map(|leaked| {
        let size = human(leaked.volume.bytes.into());
        finding(
            "VolumeLeaked",
            format!("{} {}", leaked.kind, leaked.name),
            format!("It takes {size} on {}, and no PV, claim or snapshot refers to it.", leaked.volume.node),
            "It may still have data. Once you know that nobody needs that, deleting the object frees its space.",
        )
    });
    findings.sorted_by(|a, b| a.id.cmp(&b.id)).collect()
}
