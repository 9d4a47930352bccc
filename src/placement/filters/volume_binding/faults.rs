//! Why a claim can never get a volume, by the rules of the PV controller and of the CSI provisioner.

use super::assumed::AssumedClaim;
use super::resolve::{ClaimState, ResolvedClaim};
use crate::placement::filters::view::{ClusterView, WhatIf};
use crate::placement::index::{ClaimEntry, ClassEntry, Index};
use crate::placement::model::durations::PROVISIONING;
use crate::placement::model::{
    Backing, Claim, ClaimSpec, Clones, Key, Lineage, Name, Origin, Pod, Time, Volume, kinds,
};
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
        None => of_progress(view, entry),
    }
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
            format!("is pinned to node {node}, which is gone"),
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
    let problem = match &spec.origin {
        Some(Origin::Claim(source)) => {
            of_clone(view, source, spec, entry).map(|it| format!("claim {}, which {it}", source.name))
        }
        Some(Origin::Snapshot(source)) => {
            of_restore(view, source, spec, entry).map(|it| format!("snapshot {}, which {it}", source.name))
        }
        None => None,
    };
    match problem {
        Some(problem) => fault(
            format!("is to be filled from {problem}"),
            format!("Correct the dataSource of claim {}, or its spec.", claim.name),
        ),
        None => Ok(()),
    }
}

/// Why the source claim cannot be cloned. The words complete "claim NAME, which".
fn of_clone(view: ClusterView<'_>, source: &Key, spec: &ClaimSpec, class: &ClassEntry) -> Option<String> {
    let index = view.facts.index;
    let original = match (view.assumed_claim(source), index.claims().find(source).map(|it| &it.claim)) {
        (Some(AssumedClaim::Bound(original, _)), _) => original,
        (None | Some(AssumedClaim::Resized(_)), Some(claim)) if claim.terminating => {
            return Some("is being deleted".into());
        }
        (None | Some(AssumedClaim::Resized(_)), Some(claim)) if index.is_placed(claim) && !claim.lost => &claim.spec,
        (None, None) => return Some("does not exist".into()),
        _ => return Some("has no volume".into()),
    };
    if let Some(problem) = of_size(original.bytes, spec, class) {
        return Some(problem);
    }
    if spec.modes.block != original.modes.block {
        return Some("has another volumeMode".into());
    }
    let volume = &index.volumes().of_claim(&index.claims().find(source)?.claim)?.1.volume;
    let is_foreign = match &volume.backing {
        Backing::Csi { driver, .. } => *driver != class.class.provisioner,
        backing => *backing != Backing::Unstated,
    };
    is_foreign.then(|| "is another driver's".into())
}

/// Why the snapshot cannot be restored. The words complete "snapshot NAME, which".
fn of_restore(view: ClusterView<'_>, source: &Key, spec: &ClaimSpec, class: &ClassEntry) -> Option<String> {
    let index = view.facts.index;
    let Some(Lineage::Snapshot { content, bytes, broken, .. }) = index.lineage(kinds::SNAPSHOTS, source) else {
        return index.views().has_all_of(kinds::SNAPSHOTS, view.facts.now).then(|| "does not exist".into());
    };
    if *broken {
        return Some("has failed or is being deleted".into());
    }
    if let Some(problem) = of_size(*bytes, spec, class) {
        return Some(problem);
    }
    let driver = driver_of(index, content.as_ref()?)?;
    if *driver == class.class.provisioner { None } else { Some("is another driver's".into()) }
}

/// Why a source of so many bytes does not suit the claim. A size of 0 is not known.
fn of_size(source: u64, spec: &ClaimSpec, class: &ClassEntry) -> Option<String> {
    let round = |bytes| class.round(bytes, spec.modes.block);
    let must_equal = source > 0 && matches!(class.clones(), Clones::OfSameSize { .. });
    let size = human(source.into());
    if spec.bytes < source {
        Some(format!("is larger, at {size}"))
    } else if must_equal && round(spec.bytes) != round(source) {
        Some(format!("has {size}, and no copy of it may differ"))
    } else {
        None
    }
}

/// The CSI driver of a VolumeSnapshotContent.
fn driver_of<'a>(index: &'a Index, content: &Name) -> Option<&'a Name> {
    let content = index.lineage(kinds::SNAPSHOT_CONTENTS, &Key::global(content.clone()))?;
    if let Lineage::Content { driver, .. } = content { driver.as_ref() } else { None }
}
