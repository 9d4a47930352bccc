//! What some manifests would apply.

use std::collections::{BTreeMap, BTreeSet};

use crate::placement::State;
use crate::placement::model::{Claim, Key, Kind, Name, Object, Time, Workload, kinds};
use crate::simulation::admission::{Refusal, refusal_of_object_update};

#[derive(Default)]
pub struct Proposal {
    /// By kind and key, so that a later manifest replaces an earlier one.
    pub workloads: BTreeMap<(Name, Key), Workload>,
    /// By the same key, the `minReplicas` of a workload's HorizontalPodAutoscaler.
    pub min_replicas: BTreeMap<(Name, Key), u32>,
    pub claims: BTreeMap<Key, Claim>,
    /// The new claims that name their PV, once [`Self::create_objects`] has taken them out of `claims`.
    pub bound_claims: BTreeSet<Key>,
    /// Classes, volumes, quotas and the like, which the pods may depend on.
    pub objects: Vec<ProposedObject>,
}

pub struct ProposedObject {
    pub kind: Kind,
    /// Its `kind`, such as `StorageClass`.
    pub object_kind: &'static str,
    pub key: Key,
    pub object: Object,
}

impl Proposal {
    /// Creates what needs no scheduler, and returns the updates that are refused. It must come before the snapshot.
    pub fn create_objects(&mut self, state: &mut State, now: Time) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        for ProposedObject { kind, object_kind, key, mut object } in self.objects.drain(..) {
            let index = state.index();
            if let Some(reason) = refusal_of_object_update(index, &key, &object) {
                refusals.push(Refusal { kind: object_kind, keys: vec![key], reason });
                continue;
            }
            // The manifest of an object that exists has none of its status.
            let exists = match &mut object {
                Object::Volume(_) => index.volumes().find(&key.name).is_some(),
                Object::Lineage(_) => index.lineage(kind, &key).is_some(),
                Object::ResourceQuota(new) => {
                    let old = index.resource_quotas().find(|(other, old)| **other == key && old.scopes == new.scopes);
                    new.used = old.map(|(_, old)| old.used.clone()).unwrap_or_default();
                    false
                }
                _ => false,
            };
            if !exists {
                state.put(kind, key, object, now);
            }
        }
        for (key, claim) in self.claims.clone().into_iter().filter(|(_, claim)| claim.volume.is_some()) {
            if state.index().claims().find(&key).is_none() {
                self.claims.remove(&key);
                self.bound_claims.insert(key.clone());
                state.put(kinds::CLAIMS, key, Object::Claim(claim), now);
            }
        }
        refusals
    }
}
