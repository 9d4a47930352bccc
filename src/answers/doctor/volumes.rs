//! Findings about volumes that have outlived their claims, or their PVs.

use itertools::Itertools;

use super::{Observation, Subject};
use crate::placement::filters::Facts;
use crate::placement::index::{Index, Locality, VolumeEntry};
use crate::placement::model::ReleaseReason;
use crate::quantity::human;
use crate::text::{counted, in_shell};

/// The PVs that a command has kept, under their node, and any other retained PV on a node that is gone. No pool shows
/// the latter.
pub fn retained(Facts { index, .. }: Facts<'_>) -> Vec<Observation> {
    let code = "VolumeRetained";
    let fix = "Nothing needs doing while the data may be wanted. docs/operations.md shows how to put it back or free its space.";
    let released = index.volumes().values().filter(|entry| entry.volume.is_released() && entry.volume.retained);
    let node_of = |entry: &VolumeEntry| Some(Subject::Node(entry.volume.kept_by_release()?.node.clone()));
    let mut observations = Vec::new();
    for (node, entries) in released.into_group_map_by(|entry| node_of(entry)) {
        for entry in &entries {
            let Some(problem) = describe_retained(index, entry) else { continue };
            let volume = Subject::Volume(entry.volume.name.clone());
            observations.push(Observation::new(code, volume, problem, fix).following(node.clone()));
        }
        if let Some(node) = node {
            let problem = format!(
                "It has {} of replicas that have been rebuilt elsewhere.",
                counted(entries.len(), "old volume")
            );
            let names = entries.iter().map(|entry| in_shell(&entry.volume.name)).sorted().join(" ");
            observations
                .push(Observation::heading(code, node, problem, fix).with_command(format!("kubectl get pv {names}")));
        }
    }
    observations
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
pub fn leaked(Facts { index, now, .. }: Facts<'_>) -> Vec<Observation> {
    let leaked = index.nodes().values().flat_map(|entry| index.leaked_volumes_on(&entry.node.name, now));
    let observations = leaked.map(|leaked| {
        let size = human(leaked.volume.bytes.into());
        let command = format!("kubectl describe {} {}", leaked.kind, in_shell(&leaked.name));
        Observation::new(
            "VolumeLeaked",
            Subject::other(format!("{} {}", leaked.kind, leaked.name), command),
            format!("It takes {size} on {}, and no PV, claim or snapshot refers to it.", leaked.volume.node),
            "It may still have data. Once you know that nobody needs that, deleting the object frees its space.",
        )
    });
    observations.collect()
}
