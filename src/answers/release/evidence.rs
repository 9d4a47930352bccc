//! What has become of a node, and which of its claims may therefore be released.

use super::{Fate, ReleaseOptions};
use crate::diagnostics::Loss;
use crate::placement::index::{ClaimEntry, Index, Locality};
use crate::placement::model::{Claim, Name, Node, NodeSelector, ReleaseReason, SignOfLife, Time, Volume};
use crate::simulation::ClusterSnapshot;

/// A claim that may be released, and why.
pub(super) struct LostClaim<'a> {
    pub claim: &'a Claim,
    pub volume: &'a Volume,
    pub node: &'a Name,
    pub reason: ReleaseReason,
}

/// The claims of the node `name` that may be released. Only a missing Node is evidence by itself. For a Node that exists,
/// it takes the user's `--dead` or `--reimaged`.
pub(super) fn lost_claims<'a>(
    snapshot: &'a ClusterSnapshot,
    name: &str,
    options: &ReleaseOptions,
) -> Vec<LostClaim<'a>> {
    let index = snapshot.index();
    let Some(node) = index.nodes().find(name).map(|entry| &entry.node) else {
        let is_here = |loss: &Loss<'_>| loss.reimage_sign.is_none() && loss.node_names().any(|it| **it == *name);
        let losses = snapshot.losses().filter(is_here);
        let reason = ReleaseReason::Gone;
        return losses.map(|Loss { claim, volume, node, .. }| LostClaim { claim, volume, node, reason }).collect();
    };
    if node.unreachable && options.dead && index.sign_of_life(name).is_none() {
        local_claims(index, node, ReleaseReason::Dead)
    } else if !node.unreachable && options.reimaged {
        wiped_claims(snapshot, node)
    } else {
        Vec::new()
    }
}

/// The claims whose volume is proved to be on the node's own disks.
fn local_claims<'a>(index: &'a Index, node: &'a Node, reason: ReleaseReason) -> Vec<LostClaim<'a>> {
    let as_local = |entry: &'a ClaimEntry| {
        if index.home_of(entry)?.name != node.name {
            return None;
        }
        let (_, volume) = index.volumes().of_claim(&entry.claim)?;
        let class_is_local = index.class_of(&entry.claim).is_some_and(|class| class.class.known_local);
        let is_local = volume.locality == Locality::Local || (volume.volume.node_selector.is_none() && class_is_local);
        is_local.then_some(LostClaim { claim: &entry.claim, volume: &volume.volume, node: &node.name, reason })
    };
    index.claims().values().filter_map(as_local).collect()
}

/// The claims whose volumes can have been on the node when it was wiped.
fn wiped_claims<'a>(snapshot: &'a ClusterSnapshot, node: &'a Node) -> Vec<LostClaim<'a>> {
    let mut claims = local_claims(snapshot.index(), node, ReleaseReason::Reimaged);
    // A Node object may outlive a re-image. If it is younger than a volume, it came with the new disks.
    let has_registered_again = claims.iter().any(|lost| lost.volume.created < node.created);
    let registered = if has_registered_again { node.created } else { Time::NEVER };
    // A volume that a pod has mounted is intact, and then so is every volume that was made after it.
    let is_mounted = |lost: &&LostClaim<'_>| snapshot.index().pods().users_of(&lost.claim.key).any(|pod| pod.started);
    let wiped_before = claims.iter().filter(is_mounted).map(|lost| lost.volume.created).fold(registered, Time::min);
    // One disk of several may have been replaced, which only its own reported capacity shows.
    claims.retain(|lost| lost.volume.created < wiped_before || snapshot.loss_of(lost.claim).is_some());
    claims
}

fn names_node(node_selector: &NodeSelector, name: &str) -> bool {
    node_selector.requirements().any(|it| it.values.iter().any(|value| **value == *name))
}

/// Whether a Node, a PV or a claim has this node name.
pub(super) fn is_known(index: &Index, name: &str) -> bool {
    index.nodes().id(name).is_some()
        || index
            .volumes()
            .values()
            .any(|it| it.volume.node_selector.as_ref().is_some_and(|node_selector| names_node(node_selector, name)))
        || !claims_on(index, name).is_empty()
}

/// All claims that have the node, or whose volume names it.
pub(super) fn claims_on<'a>(index: &'a Index, name: &str) -> Vec<&'a Claim> {
    let is_here = |entry: &&ClaimEntry| match index.home_of(entry) {
        Some(node) => *node.name == *name,
        None => {
            let was_made_here = entry.location.adrift && entry.claim.selected.as_deref() == Some(name);
            index
                .node_selector_of(&entry.claim)
                .is_some_and(|node_selector| was_made_here || names_node(node_selector, name))
        }
    };
    index.claims().values().filter(is_here).map(|entry| &entry.claim).collect()
}

/// What shows that the machine still runs, if its Node is missing or does not answer.
pub(super) fn sign_of_life(index: &Index, name: &str, claims: &[&Claim]) -> Option<SignOfLife> {
    if index.nodes().find(name).is_some_and(|entry| !entry.node.unreachable) {
        return None;
    }
    // A volume may know the node by another name than its kubelet does.
    let by_volume =
        |claim: &&Claim| Some(index.unregistered_node(&index.volumes().of_claim(claim)?.1.volume, claim)?.1);
    index.sign_of_life(name).or_else(|| claims.iter().find_map(by_volume))
}

/// What has become of the node. `claims` are all of its claims, and `is_releasable` says that some may be released.
pub(super) fn fate_of(snapshot: &ClusterSnapshot, name: &str, claims: &[&Claim], is_releasable: bool) -> Fate {
    let Some(node) = snapshot.index().nodes().find(name).map(|entry| &entry.node) else {
        let is_alive = !is_releasable && sign_of_life(snapshot.index(), name, claims).is_some();
        return if is_alive { Fate::Unregistered } else { Fate::Gone };
    };
    if node.unreachable {
        Fate::Unreachable
    } else if is_releasable || claims.iter().any(|claim| snapshot.loss_of(claim).is_some()) {
        Fate::ReImaged
    } else if claims.iter().any(|claim| claim.created.is_some_and(|created| created < node.created)) {
        Fate::RegisteredAgain
    } else {
        Fate::Present
    }
}
