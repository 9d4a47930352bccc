//! Why a claim cannot be filled from its data source, by the rules of the CSI provisioner and of the driver.

use super::AssumedClaim;
use crate::placement::filters::view::ClusterView;
use crate::placement::index::{ClassEntry, Index};
use crate::placement::model::{Backing, ClaimSpec, Clones, Key, Lineage, Name, Origin, Time, Unknown, kinds};
use crate::quantity::human;

/// Why the clone or the restore is refused. The words complete "is to be filled from".
pub(super) fn problem_of(view: ClusterView<'_>, spec: &ClaimSpec, class: &ClassEntry) -> Option<String> {
    let origin = spec.origin.as_ref()?;
    let (source, of_provisioner) = match origin {
        Origin::Claim(source) => (format!("claim {}", source.name), of_clone(view, source, spec, class)),
        Origin::Snapshot(source) => (format!("snapshot {}", source.name), of_restore(view, source, spec, class)),
    };
    let problem = of_provisioner.or_else(|| of_driver(view.facts.index, origin, spec, class))?;
    Some(format!("{source}, which {problem}"))
}

/// What decides whether the claim can be filled, and cannot be checked.
pub(super) fn unknown_of(
    index: &Index,
    claim: &Name,
    spec: &ClaimSpec,
    class: &ClassEntry,
    now: Time,
) -> Option<Unknown> {
    if let Some(kind) = &spec.populator {
        let reason = format!("Claim {claim} is to be filled from a {kind}, which is up to a populator.");
        return Some(Unknown::new("Populator", kind, reason));
    }
    let ClassEntry { class, .. } = class;
    match spec.origin.as_ref()? {
        Origin::Snapshot(source) if !index.views().has_all_of(kinds::SNAPSHOTS, now) => {
            let reason = format!(
                "Claim {claim} is to be filled from snapshot {}, and snapshots could not be read.",
                source.name
            );
            Some(Unknown::new("NotRead", kinds::SNAPSHOTS, reason))
        }
        // A snapshot that exists shows that its source is thin.
        Origin::Claim(_) if class.copies.needs_thin && class.copies.is_thin.is_none() => {
            let reason =
                format!("Claim {claim} is a clone, and nothing shows that class {} has thin volumes.", class.name);
            Some(Unknown::new("CloneNeedsThin", &class.name, reason))
        }
        _ => None,
    }
}

/// Why the driver makes no such copy. The words complete "the source, which".
fn of_driver(
    index: &Index,
    origin: &Origin,
    spec: &ClaimSpec,
    ClassEntry { class, .. }: &ClassEntry,
) -> Option<String> {
    let own = &class.copies;
    if own.refuses_clones && matches!(origin, Origin::Claim(_)) {
        return Some("its driver cannot clone".into());
    }
    if own.needs_thin && own.is_thin == Some(false) {
        return Some(format!("cannot be copied to the thick volumes of class {}", class.name));
    }
    let of_source = &index.source_class(origin)?.class.copies;
    if own.needs_thin && of_source.is_thin == Some(false) {
        return Some("is thick, and only thin volumes can be copied".into());
    }
    if let (Some(pool), Some(other)) = (&of_source.pool, &own.pool)
        && pool != other
    {
        return Some(format!("is in pool {pool}, and cannot be copied to {other}"));
    }
    if let (Some(filesystem), Some(other)) = (&of_source.filesystem, &own.filesystem)
        && filesystem != other
        && !spec.modes.block
    {
        return Some(format!("has the file system {filesystem}, and would not mount as {other}"));
    }
    None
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
    let is_clone = matches!(spec.origin, Some(Origin::Claim(_)));
    let keeps_size =
        matches!(class.clones(), Clones::OfSameSize { .. }) || (is_clone && class.class.copies.clones_keep_size);
    let must_equal = source > 0 && keeps_size;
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
