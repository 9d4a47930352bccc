//! Finds the claim that a pod's volume refers to, and whether that has a PV or a node yet.

use super::assumed::{AssumedClaim, VolumeReach, without_source};
use crate::placement::filters::view::ClusterView;
use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::{ClaimSpec, ClaimUse, Key, Pod, Shared};

/// One of a pod's claims, as the cluster or a simulation has it.
pub struct ResolvedClaim<'a> {
    pub key: Key,
    /// Absent if the claim does not exist yet, or a simulation has replaced it.
    pub entry: Option<&'a ClaimEntry>,
    pub state: ClaimState,
}

/// How far a claim has come towards its volume.
pub enum ClaimState {
    Missing,
    Unbound(Shared<ClaimSpec>),
    /// It has its PV, or the scheduler has selected its node. `place` is absent if every node can use it.
    Bound {
        spec: Shared<ClaimSpec>,
        place: Option<VolumeReach>,
        is_local: bool,
    },
}

impl<'a> ResolvedClaim<'a> {
    pub fn new(view: ClusterView<'a>, pod: &Pod, ClaimUse { name, template }: &ClaimUse) -> Self {
        let index = view.facts.index;
        let key = pod.key.sibling(name);
        // An earlier pod of the same name may have left its ephemeral claim behind.
        let is_own = |it: &&ClaimEntry| template.is_none() || it.claim.owner.is_none() || it.claim.is_owned_by(pod.uid);
        let existing = index.claims().find(&key).filter(is_own);
        let (entry, state) = match (view.assumed_claim(&key), existing) {
            (Some(AssumedClaim::Bound(spec, place)), _) => {
                let is_local = matches!(place, Some(VolumeReach::Node(_)));
                (None, ClaimState::Bound { spec: spec.clone(), place: place.clone(), is_local })
            }
            (Some(AssumedClaim::Resized(spec)), Some(entry)) => (existing, ClaimState::of(index, entry, spec)),
            (Some(assumed), _) => (None, ClaimState::Unbound(assumed.spec().clone())),
            (None, Some(entry)) => (existing, ClaimState::of(index, entry, &entry.claim.spec)),
            (None, None) => (None, template.clone().map_or(ClaimState::Missing, ClaimState::Unbound)),
        };
        if let ClaimState::Bound { spec, place, .. } = &state
            && let Some(what_if) = view.what_if
            && (matches!(place, Some(VolumeReach::Node(node)) if view.is_out(*node)) || what_if.has_lost_volume(&key))
        {
            return Self { key, entry: None, state: ClaimState::Unbound(without_source(spec)) };
        }
        if let ClaimState::Bound { spec, place: Some(VolumeReach::Gone), .. } = &state
            && entry.is_some_and(|entry| index.fails_over(&entry.claim))
        {
            // The claim keeps its PV, but needs the space of a new volume.
            return Self { key, entry: None, state: ClaimState::Unbound(without_source(spec)) };
        }
        Self { key, entry, state }
    }

    /// Why one pod alone can use the claim, if that is so.
    pub fn exclusivity(&self, index: &Index) -> Option<Exclusivity> {
        let spec = self.state.spec()?;
        if spec.modes.has_mode("ReadWriteOncePod") {
            return Some(Exclusivity::ByAccessMode);
        }
        let class = index.class_named(spec.class.as_ref())?;
        if class.class.mounts_for_one_pod && !spec.modes.block { Some(Exclusivity::ByDriver) } else { None }
    }
}

/// Why one pod alone can use a claim.
pub enum Exclusivity {
    ByAccessMode,
    ByDriver,
}

impl ClaimState {
    pub fn spec(&self) -> Option<&Shared<ClaimSpec>> {
        match self {
            Self::Missing => None,
            Self::Unbound(spec) | Self::Bound { spec, .. } => Some(spec),
        }
    }

    fn of(index: &Index, entry: &ClaimEntry, spec: &Shared<ClaimSpec>) -> Self {
        let spec = spec.clone();
        if !index.is_placed(&entry.claim) {
            return Self::Unbound(spec);
        }
        if let Some(home) = entry.home() {
            return Self::Bound { spec, place: Some(VolumeReach::Node(home)), is_local: true };
        }
        if index.lost_volume(&entry.claim).is_some() {
            return Self::Bound { spec, place: Some(VolumeReach::Gone), is_local: true };
        }
        let place = match index.volumes().of_claim(&entry.claim) {
            Some((_, volume)) => VolumeReach::of_volume(volume),
            None => entry.location.pin.map(VolumeReach::Node),
        };
        Self::Bound { spec, place, is_local: false }
    }
}
