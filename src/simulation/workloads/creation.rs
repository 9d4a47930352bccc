//! Puts each new pod and claim through admission, and takes those that it refuses out of the queue.

use itertools::Itertools;

use super::pending_pods::PendingPods;
use crate::placement::filters::AssumedClaim;
use crate::placement::model::{ClaimSpec, ClaimUse, Key, Map, Pod, Shared, kinds};
use crate::simulation::ClusterSnapshot;
use crate::simulation::admission::{Quotas, Refusal, admit_claim, admit_pod};

impl PendingPods {
    /// The quotas before any new pod or claim is charged.
    pub(super) fn quotas(&self, snapshot: &ClusterSnapshot) -> Quotas {
        Quotas::new(snapshot, |pod| {
            if self.pods.contains_key(&pod.key) {
                return !self.to_create.contains(&pod.key); // It waits, or a loss has it made again as it was.
            }
            match &pod.node {
                Some(node) if snapshot.index().nodes().id(node).is_some() => {
                    snapshot.pods.find(&pod.key).is_some_and(|it| it.pod.uid == pod.uid)
                }
                _ => !pod.is_queued(),
            }
        })
    }

    /// Returns the quotas with all that was admitted. The pods that were due come first, as they do not wait for a change.
    pub fn admit(&mut self, snapshot: &ClusterSnapshot) -> Quotas {
        let index = snapshot.index();
        let mut quotas = self.quotas(snapshot);
        let mut claims = Map::<Key, Result<(), String>>::default();
        let mut refused = Vec::new();
        let in_order = self.pods.values().sorted_by_key(|pod| (!self.untouched.contains(&pod.key), pod.key.natural()));
        for pod in in_order {
            let mut verdict = Ok(());
            for (claim, spec) in new_claims(snapshot, pod) {
                let of_claim =
                    claims.entry(claim.clone()).or_insert_with(|| admit_claim(index, &mut quotas, &claim, spec));
                verdict = verdict.and(of_claim.clone().map_err(|reason| format!("its claim is refused: {reason}")));
            }
            if self.to_create.contains(&pod.key) {
                verdict = verdict.and_then(|()| admit_pod(&mut quotas, pod));
            }
            refused.extend(verdict.err().map(|reason| (reason, pod.key.clone())));
        }
        if !claims.is_empty() || self.pods.keys().any(|pod| self.to_create.contains(pod)) {
            let kinds = [kinds::RESOURCE_QUOTAS, kinds::LIMIT_RANGES];
            self.unread.extend(kinds.into_iter().filter(|kind| !index.views().has_all_of(kind, snapshot.now)));
        }
        for (_, pod) in &refused {
            self.pods.remove(pod);
        }
        let by_cause = refused.into_iter().chunk_by(|(reason, pod)| (reason.clone(), self.untouched.contains(pod)));
        let refusals = by_cause.into_iter().map(|((reason, _), pods)| Refusal {
            kind: "Pod",
            keys: pods.map(|(_, pod)| pod).collect(),
            reason,
        });
        self.refusals.extend(refusals.collect_vec());
        quotas
    }

    /// Why the claims of a pod's ephemeral volumes are not created, if admission refuses one.
    pub fn refusal_of_claims(snapshot: &ClusterSnapshot, pod: &Pod) -> Option<String> {
        let claims = new_claims(snapshot, pod).collect_vec();
        if claims.is_empty() {
            return None;
        }
        let mut quotas = Quotas::new(snapshot, |_| true);
        claims.into_iter().find_map(|(claim, spec)| {
            let reason = admit_claim(snapshot.index(), &mut quotas, &claim, spec).err()?;
            Some(format!("claim {} is refused: {reason}", claim.name))
        })
    }
}

/// The pod's claims that have yet to be created.
fn new_claims<'a>(snapshot: &'a ClusterSnapshot, pod: &'a Pod) -> impl Iterator<Item = (Key, &'a Shared<ClaimSpec>)> {
    pod.claims.iter().filter_map(|ClaimUse { name, template }| {
        let key = pod.key.sibling(name);
        let spec = match snapshot.claims.get(&key) {
            Some(AssumedClaim::Unbound(spec)) => spec,
            None if snapshot.created_claims.contains(&key) => &snapshot.index().claims().find(&key)?.claim.spec,
            None if snapshot.index().claims().find(&key).is_none() => template.as_ref()?,
            _ => return None,
        };
        Some((key, spec))
    })
}
