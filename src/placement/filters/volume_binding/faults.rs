//! Why a claim can never get a volume, by the rules of the PV controller and of the CSI provisioner.

use super::copies;
use super::resolve::{ClaimState, ResolvedClaim};
use crate::placement::filters::view::{ClusterView, WhatIf};
use crate::placement::index::{ClaimEntry, Index, VolumeEntry};
use crate::placement::model::durations::PROVISIONING;
use crate::placement::model::{Claim, ClaimSpec, ClaimUse, Key, Name, Pod, ReplicaHealth, Time, Volume};
use crate::quantity::human;

/// What keeps a claim from getting a volume on any node, and what the user can do about it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClaimFault {
    pub claim: Name,
    /// Completes "claim NAME".
    pub problem: String,
    pub fix: String,
}

impl ClaimFault {
    pub fn new(claim: &Key, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { claim: claim.name.clone(), problem: problem.into(), fix: fix.into() }
    }
}

/// The faults that need no look at how the claim would be provisioned.
pub(super) fn of_claim_itself(
    view: ClusterView<'_>,
    what_if: &dyn WhatIf,
    pod: &Pod,
    resolved: &ResolvedClaim<'_>,
) -> Result<(), ClaimFault> {
    let name = &resolved.key.name;
    if let ClaimState::Missing = resolved.state {
        let fix = format!("Create claim {name}, or correct its name in the pod.");
        return Err(ClaimFault::new(&resolved.key, "does not exist", fix));
    }
    let Some(entry) = resolved.entry else { return Ok(()) };
    if entry.claim.terminating && pod.node.is_none() {
        let fix = format!("Look at claim {name}: its data is safe only if its volume's policy is Retain.");
        return Err(ClaimFault::new(&resolved.key, "is being deleted", fix));
    }
    match what_if.fault_of_loss(&entry.claim) {
        Some(fault) => Err(fault),
        None => of_progress(view, entry).and_then(|()| of_replicas(view.facts.index, &entry.claim)),
    }
}

/// Whether another claim has the name that the pod's ephemeral volume needs. One that an earlier pod of the same name
/// has left behind is about to be deleted.
pub(super) fn of_ephemeral_name(view: ClusterView<'_>, pod: &Pod, claim: &ClaimUse) -> Result<(), ClaimFault> {
    let key = pod.key.sibling(&claim.name);
    if claim.template.is_none() || view.assumed_claim(&key).is_some() {
        return Ok(());
    }
    let Some(ClaimEntry { claim: existing, .. }) = view.facts.index.claims().find(&key) else { return Ok(()) };
    let is_namesakes = existing.controller_ref.as_ref().is_some_and(|it| it.is("Pod") && it.name == pod.key.name);
    if is_namesakes || existing.is_owned_by(pod.uid) || existing.terminating {
        return Ok(());
    }
    let fix = format!("Give the pod or its ephemeral volume another name, as claim {} exists already.", key.name);
    Err(ClaimFault::new(&key, "is not the pod's own, but has the name of its ephemeral volume", fix))
}

/// For a volume whose driver keeps replicas: whether it has one that it could be attached with.
fn of_replicas(index: &Index, claim: &Claim) -> Result<(), ClaimFault> {
    let Some((_, VolumeEntry { volume, .. })) = index.volumes().of_claim(claim) else { return Ok(()) };
    let (Some(attached), Some(class)) = (volume.attached(), index.class_of(claim)) else { return Ok(()) };
    let rules = &class.class.replicas;
    let (unplaced, placed): (Vec<_>, Vec<_>) =
        index.replicas_of(attached.handle).partition(|(node, _)| node.is_empty());
    let has_data = placed.iter().any(|(_, health)| *health != ReplicaHealth::Empty);
    let is_short = !unplaced.is_empty() && (placed.is_empty() || !rules.starts_degraded);
    if volume.lacks_replicas && is_short && !has_data && !rules.wait_for_attach {
        let fix = format!("Add a disk with space for the replicas of claim {}.", claim.key.name);
        return Err(ClaimFault::new(&claim.key, "has a volume, but its driver finds no disk for its replicas", fix));
    }
    let answers = |node: &Name| index.nodes().find(node).is_some_and(|entry| !entry.node.is_down());
    if has_data && !placed.iter().any(|(node, health)| *health == ReplicaHealth::Healthy && answers(node)) {
        let fix = format!("Bring back a node with a replica of claim {}. Its data may be intact.", claim.key.name);
        return Err(ClaimFault::new(&claim.key, "has no healthy replica on a node that answers", fix));
    }
    Ok(())
}

/// For a claim that exists: whether the PV or the node that it names will ever give it a volume.
fn of_progress(view: ClusterView<'_>, entry: &ClaimEntry) -> Result<(), ClaimFault> {
    let index = view.facts.index;
    let claim = &entry.claim;
    let name = &claim.key.name;
    let fault = |problem: String, fix: String| Err(ClaimFault::new(&claim.key, problem, fix));
    let is_pinned = entry.location.pin.is_some();
    match (index.volumes().of_claim(claim), &claim.volume, &claim.selected) {
        (Some((_, bound)), Some(_), _) if !claim.lost => of_binding(claim, &bound.volume).map_or(Ok(()), Err),
        (Some(_), None, _) => Ok(()),
        (_, Some(volume), _) if !is_pinned => {
            let problem = if claim.lost {
                format!("is Lost: it no longer has volume {volume}")
            } else {
                format!("names volume {volume}, which does not exist")
            };
            fault(problem, format!("Create PersistentVolume {volume} for claim {name}. Its data may be intact."))
        }
        (_, _, Some(node)) if !is_pinned => fault(
            format!("was to get its volume on node {node}, which is gone"),
            format!(
                "Take the annotation volume.kubernetes.io/selected-node off claim {name}, which has no volume yet."
            ),
        ),
        (_, None, Some(node)) => {
            of_provisioning(view, &claim.key, &claim.spec)?;
            let Some(since) = index.overdue_since(entry, view.facts.now) else { return Ok(()) };
            fault(
                format!("has waited for its volume on node {node} since {since}"),
                format!("Check the driver on {node}."),
            )
        }
        _ => Ok(()),
    }
}

/// For an unbound claim: whether anything will start to bind it. `waits_for_pod` stands for `WaitForFirstConsumer`.
pub(super) fn of_binding_mode(
    pod: &Pod,
    claim: &Key,
    waits_for_pod: bool,
    entry: Option<&ClaimEntry>,
    now: Time,
) -> Result<(), ClaimFault> {
    if waits_for_pod && pod.node.is_some() {
        let problem = "waits for a scheduler to choose its node, which spec.nodeName bypasses";
        return Err(ClaimFault::new(claim, problem, "Give the pod a node selector in place of spec.nodeName."));
    }
    let is_overdue = entry.is_some_and(|entry| entry.claim.created.is_none_or(|at| now >= at + PROVISIONING));
    if !waits_for_pod && is_overdue {
        let problem = "binds immediately but has no volume, and no scheduler takes its pod until it has";
        let fix = format!("Look at the events of claim {}, and at the log of its provisioner.", claim.name);
        return Err(ClaimFault::new(claim, problem, fix));
    }
    Ok(())
}

pub(super) fn of_lost_source(claim: &Key) -> ClaimFault {
    let fix = format!("Bring back the node that has the source of claim {}.", claim.name);
    ClaimFault::new(claim, "has its source on a node that is gone", fix)
}

/// Why a claim cannot bind to the PV that it names. If the PV names the claim too, they are bound in any case.
fn of_binding(claim: &Claim, volume: &Volume) -> Option<ClaimFault> {
    let stated = |class: &Option<Name>| class.clone().unwrap_or_default();
    let problem = match &volume.claim {
        Some(owner) if *owner != claim.key => format!("belongs to claim {owner}"),
        _ if volume.is_released() => "was released by an earlier claim".into(),
        Some(_) => return None,
        None if volume.terminating => "is being deleted".into(),
        None if volume.bytes < claim.spec.bytes => format!("has only {}", human(volume.bytes.into())),
        None if !volume.suits(&claim.spec) => "has other modes or attributes".into(),
        None if claim.spec.class.is_some() && stated(&volume.class) != stated(&claim.spec.class) => {
            "is of another class".into()
        }
        None => return None,
    };
    let fix = format!("Give the pod a claim that names a volume it can have, in place of {}.", claim.key.name);
    Some(ClaimFault::new(&claim.key, format!("names volume {}, which {problem}", volume.name), fix))
}

/// Why no provisioner would make a volume for the claim.
pub(super) fn of_provisioning(view: ClusterView<'_>, claim: &Key, spec: &ClaimSpec) -> Result<(), ClaimFault> {
    let fault = |problem: String, fix: String| Err(ClaimFault::new(claim, problem, fix));
    let entry = match (view.facts.index.class_named(spec.class.as_ref()), &spec.class) {
        (Some(entry), _) => entry,
        (None, Some(name)) if !name.is_empty() => {
            let fix = format!("Create StorageClass {name}, or give the pod a claim of a class that exists.");
            return fault(format!("is of class {name}, which does not exist"), fix);
        }
        (None, stated) => {
            let problem = if stated.is_none() { "has no class, and none is the default" } else { "has no class" };
            return fault(
                format!("{problem}, and no Available volume matches it"),
                format!("Give claim {} a class.", claim.name),
            );
        }
    };
    let class = &entry.class.name;
    let size = human(spec.bytes.into());
    let add_volume =
        || format!("Add a volume of class {class} with at least {size} that matches claim {}.", claim.name);
    if !entry.class.provisions() {
        return fault(format!("matches no Available volume, and class {class} has no provisioner"), add_volume());
    }
    if spec.selector.is_some() {
        return fault(
            "matches no Available volume, and provisioners refuse a claim with a selector".into(),
            add_volume(),
        );
    }
    if let Some(what) = entry.refusal_of(spec) {
        let fix = format!("Give the pod a claim that the driver of class {class} accepts, in place of {}.", claim.name);
        return fault(format!("is of class {class}, whose driver refuses {what}"), fix);
    }
    match copies::problem_of(view, spec, entry) {
        Some(problem) => fault(
            format!("is to be filled from {problem}"),
            format!("Correct the dataSource of claim {}, or its spec.", claim.name),
        ),
        None => Ok(()),
    }
}
