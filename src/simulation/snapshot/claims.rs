//! Assumed changes to claims: one is created, resized, made again or deleted.

use itertools::Itertools;

use super::{ClusterSnapshot, Undo};
use crate::placement::capacity::{AllocationOwner, PoolChange};
use crate::placement::filters::{AssumedClaim, Facts, without_source};
use crate::placement::model::{ClaimSpec, Key, Provisioning, Shared};

impl ClusterSnapshot {
    /// The claim's assumed spec, or else its real one.
    pub(in crate::simulation) fn spec_of(&self, claim: &Key) -> Option<&Shared<ClaimSpec>> {
        self.claims.get(claim).map(AssumedClaim::spec).or_else(|| Some(&self.index().claims().find(claim)?.claim.spec))
    }

    /// Replaces a claim with an unbound one without a data source. It will get its data from its pod's peers.
    pub fn recreate_claim(&mut self, claim: &Key) {
        if let Some(spec) = self.spec_of(claim).map(|spec| without_source(spec)) {
            self.assume_claim(claim.clone(), AssumedClaim::Unbound(spec));
        }
    }

    /// Asks for another size for a claim that has its volume.
    pub(in crate::simulation) fn resize_claim(&mut self, claim: &Key, bytes: u64) {
        if let Some(spec) = self.spec_of(claim).map(|spec| ClaimSpec { bytes, ..ClaimSpec::clone(spec) }) {
            self.assume_claim(claim.clone(), AssumedClaim::Resized(Shared::new(spec)));
        }
    }

    /// Creates a claim for a pod, unless one of that name exists and stays.
    pub(in crate::simulation) fn ensure_claim(&mut self, claim: Key, spec: &Shared<ClaimSpec>) {
        let is_kept = self.index().claims().find(&claim).is_some_and(|it| !it.claim.terminating);
        if !is_kept && !self.claims.contains_key(&claim) {
            self.assume_claim(claim, AssumedClaim::Unbound(spec.clone()));
        }
    }

    /// Deletes a claim. A pod that asks for it later gets a new one.
    pub(in crate::simulation) fn erase(&mut self, key: Key) {
        let Facts { index, capacity, .. } = self.facts();
        let is_erased = matches!(self.claims.get(&key), Some(AssumedClaim::Unbound(_) | AssumedClaim::Bound(..)));
        if is_erased {
            return;
        }
        let Some(claim) = index.claims().find(&key).map(|entry| &entry.claim) else { return };
        let volume = index.volumes().of_claim(claim).filter(|(_, it)| !it.volume.retained);
        let freed =
            volume.into_iter().flat_map(|(id, _)| capacity.shares_of(AllocationOwner::Volume(id))).collect_vec();
        let thin = self.is_thin(&claim.spec);
        self.assume_claim(key, AssumedClaim::Unbound(claim.spec.clone()));
        for (pool, bytes) in freed {
            self.change_pool(pool, PoolChange::volume(-bytes, thin));
        }
    }

    pub(in crate::simulation) fn is_thin(&self, spec: &ClaimSpec) -> bool {
        self.index().class_named(spec.class.as_ref()).is_some_and(|class| class.provisioning() == Provisioning::Thin)
    }

    pub(in crate::simulation) fn assume_claim(&mut self, key: Key, claim: AssumedClaim) {
        self.journal.push(Undo::Claim(key.clone(), self.claims.insert(key, claim)));
    }
}
