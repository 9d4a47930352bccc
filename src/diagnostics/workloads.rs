//! Which controller a pod or a claim belongs to.

use std::fmt;

use crate::placement::index::Index;
use crate::placement::model::{Claim, ControllerRef, Key, Name, Pod, Shared, StatefulSet};

/// A StatefulSet, a ReplicaSet, an operator's own resource or any other controller of pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadId {
    pub namespace: Name,
    pub controller: Shared<ControllerRef>,
}

impl WorkloadId {
    /// The pod's controller, or else the StatefulSet that would make this pod and one of its claims.
    pub fn of_pod(index: &Index, pod: &Pod) -> Option<Self> {
        match &pod.controller_ref {
            Some(controller) => Some(Self { namespace: pod.key.namespace.clone(), controller: controller.clone() }),
            // A hand-written dump may leave the owners out.
            None => pod.claim_keys().find_map(|claim| {
                let (set, ordinal) = replica_of(index, &claim)?;
                if set.key_of(ordinal) == pod.key { Some(Self::of_set(set)) } else { None }
            }),
        }
    }

    /// The workload that uses the claim, or else the claim's own controller.
    pub fn of_claim(index: &Index, claim: &Claim) -> Option<Self> {
        Self::using(index, claim).or_else(|| Self::owning(claim))
    }

    /// The StatefulSet that gives a claim this name, or else the controller of its pod.
    pub fn using(index: &Index, claim: &Claim) -> Option<Self> {
        if let Some((set, _)) = replica_of(index, &claim.key) {
            return Some(Self::of_set(set));
        }
        // A Job that mounts the claim, as a backup does, is not what it belongs to.
        let users = index.pods().users_of(&claim.key).filter(|pod| !pod.runs_once);
        let controller = users.min_by_key(|pod| (!pod.is_active(), &pod.key))?.controller_ref.clone()?;
        Some(Self { namespace: claim.key.namespace.clone(), controller })
    }

    /// The controller in the claim's own `ownerReferences`.
    pub fn owning(claim: &Claim) -> Option<Self> {
        Some(Self { namespace: claim.key.namespace.clone(), controller: claim.controller_ref.clone()? })
    }

    fn of_set(set: &StatefulSet) -> Self {
        let Key { namespace, name } = set.key().clone();
        Self { namespace, controller: ControllerRef::new(ControllerRef::STATEFUL_SET, name) }
    }

    /// Whether its controller is a custom resource.
    pub fn is_operators(&self) -> bool {
        !self.controller.group.is_empty()
    }

    /// The controller's namespace and name.
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.controller.name.clone())
    }

    /// `None` if the workload is of another kind, or its StatefulSet is not known.
    pub fn stateful_set<'a>(&self, index: &'a Index) -> Option<&'a StatefulSet> {
        if !self.controller.is(ControllerRef::STATEFUL_SET) {
            return None;
        }
        index.stateful_sets().find(&self.key())
    }
}

/// Such as `StatefulSet shop/db`.
impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.controller.kind, self.namespace, self.controller.name)
    }
}

/// The StatefulSet that would make a claim of this name, and for which ordinal.
pub fn replica_of<'a>(index: &'a Index, claim: &Key) -> Option<(&'a StatefulSet, u64)> {
    let (stem, ordinal) = claim.name.rsplit_once('-')?;
    let ordinal = ordinal.parse().ok()?;
    // The stem is `TEMPLATE-SET`, and either part may have dashes. So try what follows each dash as the set's name.
    let names = stem.match_indices('-').filter_map(|(at, _)| stem.get(at + 1..));
    let mut sets = names.filter_map(|name| index.stateful_sets().find(&claim.sibling(&name.into())));
    Some((sets.find(|set| set.claims_of(ordinal).any(|(own, _)| own == *claim))?, ordinal))
}
