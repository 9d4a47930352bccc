//! Why a claim can never get a volume, by the rules of the PV controller and of the CSI provisioner.

use super::scene::Scene;
use super::supposed::Supposed;
use crate::placement::index::{ClassEntry, Index};
use crate::placement::model::{Backing, Claim, ClaimSpec, Clones, Key, Lineage, Name, Origin, Volume, kinds};
use crate::quantity::human;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    pub claim: Name,
    /// Completes "claim NAME".
    pub problem: String,
    pub fix: String,
}

impl Fault {
    pub(super) fn new(claim: &Key, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { claim: claim.name.clone(), problem: problem.into(), fix: fix.into() }
    }
}

/// For a claim that names its volume. One that the volume names too is bound, whatever else they say.
pub(super) fn of_binding(claim: &Claim, volume: &Volume) -> Option<Fault> {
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
    Some(Fault::new(&claim.key, format!("names volume {}, which {problem}", volume.name), fix))
}

/// The class that would make a volume for the claim, if no Available one matches.
pub(super) fn maker<'a>(scene: &'a Scene, claim: &Key, spec: &ClaimSpec) -> Result<&'a ClassEntry, Fault> {
    let fault = |problem: String, fix: String| Err(Fault::new(claim, problem, fix));
    let entry = match (scene.index().class_named(spec.class.as_ref()), &spec.class) {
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
    let (class, size) = (&entry.class.name, human(spec.bytes.into()));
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
            of_clone(scene, source, spec, entry).map(|it| format!("claim {}, which {it}", source.name))
        }
        Some(Origin::Snapshot(source)) => {
            of_restore(scene, source, spec, entry).map(|it| format!("snapshot {}, which {it}", source.name))
        }
        None => None,
    };
    match problem {
        Some(problem) => fault(
            format!("is to be filled from {problem}"),
            format!("Correct the dataSource of claim {}, or its spec.", claim.name),
        ),
        None => Ok(entry),
    }
}

fn of_clone(scene: &Scene, source: &Key, spec: &ClaimSpec, class: &ClassEntry) -> Option<String> {
    let index = scene.index();
    let original = match (scene.claims.get(source), index.claims().find(source).map(|it| &it.claim)) {
        (Some(Supposed::Made(original, _)), _) => original,
        (None | Some(Supposed::Resized(_)), Some(claim)) if claim.terminating => {
            return Some("is being deleted".into());
        }
        (None | Some(Supposed::Resized(_)), Some(claim)) if index.is_placed(claim) && !claim.lost => &claim.spec,
        (None, None) => return Some("does not exist".into()),
        _ => return Some("has no volume".into()),
    };
    if let Some(problem) = of_size(original.bytes, spec, class) {
        return Some(problem);
    }
    if spec.shape.block != original.shape.block {
        return Some("has another volumeMode".into());
    }
    let volume = &index.volumes().of_claim(&index.claims().find(source)?.claim)?.1.volume;
    let is_foreign = match &volume.backing {
        Backing::Csi { driver, .. } => *driver != class.class.provisioner,
        backing => *backing != Backing::Unstated,
    };
    is_foreign.then(|| "is another driver's".into())
}

fn of_restore(scene: &Scene, source: &Key, spec: &ClaimSpec, class: &ClassEntry) -> Option<String> {
    let index = scene.index();
    let Some(Lineage::Snapshot { content, bytes, broken, .. }) = index.lineage(kinds::SNAPSHOTS, source) else {
        return index.views().has_all_of(kinds::SNAPSHOTS, scene.now).then(|| "does not exist".into());
    };
    if *broken {
        return Some("has failed or is being deleted".into());
    }
    if let Some(problem) = of_size(*bytes, spec, class) {
        return Some(problem);
    }
    driver_of(index, content.as_ref()?)
        .filter(|driver| **driver != class.class.provisioner)
        .map(|_| "is another driver's".into())
}

/// A size of 0 is not known.
fn of_size(source: u64, spec: &ClaimSpec, class: &ClassEntry) -> Option<String> {
    let round = |bytes| class.round(bytes, spec.shape.block);
    let must_equal = source > 0 && matches!(class.clones(), Clones::OfSameSize { .. });
    match human(source.into()) {
        size if spec.bytes < source => Some(format!("is larger, at {size}")),
        size if must_equal && round(spec.bytes) != round(source) => {
            Some(format!("has {size}, and no copy of it may differ"))
        }
        _ => None,
    }
}

fn driver_of<'a>(index: &'a Index, content: &Name) -> Option<&'a Name> {
    let content = index.lineage(kinds::SNAPSHOT_CONTENTS, &Key::global(content.clone()))?;
    if let Lineage::Content { driver, .. } = content { driver.as_ref() } else { None }
}
