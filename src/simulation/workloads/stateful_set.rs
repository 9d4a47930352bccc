//! StatefulSets: the replicas that they lack, and what a new manifest does to those that they have.

use itertools::Itertools;

use super::pending_pods::{MAX_PODS, PendingPods};
use super::running::{is_alike, number_of, running, running_in, starting_with};
use crate::placement::model::{ControllerRef, Key, Selector, SetUpdate, StatefulSet, Unknown};
use crate::simulation::ClusterSnapshot;
use crate::simulation::admission::{refusal_of_selector, refusal_of_set_update};

impl PendingPods {
    pub(super) fn add_missing_replicas(&mut self, snapshot: &mut ClusterSnapshot) {
        let mut left = MAX_PODS;
        let lacks = |snapshot: &ClusterSnapshot, set: &StatefulSet, ordinal: u64| {
            snapshot.index().pods().any(&set.key_of(ordinal)).is_none_or(|pod| !pod.is_active())
        };
        let sets = snapshot.index().stateful_sets().values();
        let incomplete = sets.filter(|set| set.ordinals.clone().any(|ordinal| lacks(snapshot, set, ordinal)));
        for set in incomplete.cloned().sorted_by(|a, b| a.key().cmp(b.key())) {
            let is_missing = |ordinal: &u64| lacks(snapshot, &set, *ordinal);
            // One set with a mistyped count must leave the others their turn.
            let most = left / 2;
            let mut missing = set.ordinals.clone().filter(is_missing);
            let ordinals = missing.by_ref().take(most).collect_vec();
            if missing.next().is_some() {
                let reason = format!("StatefulSet {} lacks more replicas than the {most} that were tried.", set.key());
                self.unknowns.insert(Unknown::new("TooManyPods", set.key(), reason));
            }
            left -= ordinals.len();
            let template = self.admitted(snapshot, &set.template);
            let set = StatefulSet { template, ..set };
            for ordinal in ordinals {
                self.add_replica(snapshot, &set, ordinal);
            }
        }
    }

    /// Applies a StatefulSet's manifest: scales it down, replaces the pods that change, and adds the missing replicas.
    /// An autoscaler keeps it at `least` replicas or more.
    pub(super) fn apply_set(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        mut set: StatefulSet,
        update: SetUpdate,
        least: u32,
    ) {
        let key = set.key().clone();
        let old = snapshot.index().stateful_sets().find(&key).cloned();
        let invalid = set.fixed.selector.as_ref().and_then(|it| refusal_of_selector(it, &set.template, [].into_iter()));
        if let Some(reason) = invalid.or_else(|| refusal_of_set_update(old.as_ref()?, &set)) {
            return self.refuse(ControllerRef::STATEFUL_SET, &key, reason);
        }
        if update.keeps_count
            && let Some(old) = &old
        {
            set.ordinals.end = set.ordinals.start + (old.ordinals.end - old.ordinals.start);
        }
        set.ordinals.end = set.ordinals.end.max(set.ordinals.start + u64::from(least));
        let is_same = old.as_ref().map(|old| old.template == set.template);
        let set = StatefulSet { template: self.admitted_update(snapshot, &set.template), ..set };
        let old_set = old.map(|old| StatefulSet { template: self.admitted(snapshot, &old.template), ..old });
        let is_held_back = |set: &StatefulSet, ordinal: u64| ordinal < set.ordinals.start + u64::from(set.partition);

        let ordinal_of = |pod: &Key| number_of(&key, pod);
        self.pods.extract_if(starting_with(&key), |pod, _| ordinal_of(pod).is_some()).for_each(drop);
        for old in running_in(snapshot, &key.namespace, &Selector::default(), |pod| ordinal_of(&pod.key).is_some()) {
            let Some(ordinal) = ordinal_of(&old.key) else { continue };
            // The set in the cluster does not show the template of a pod that its partition holds back.
            let was_held_back = old_set.as_ref().is_some_and(|set| is_held_back(set, ordinal));
            let by_set = if was_held_back { None } else { is_same };
            let is_unchanged = || by_set.unwrap_or_else(|| is_alike(snapshot, &old, &set.replica(ordinal)));
            if !set.ordinals.contains(&ordinal) {
                snapshot.scale_away(&old.key);
                if update.erases_scaled {
                    for (claim, _) in set.claims_of(ordinal) {
                        snapshot.erase(claim);
                    }
                }
            } else if !is_held_back(&set, ordinal) && !is_unchanged() {
                snapshot.remove(&old.key);
            }
        }
        for ordinal in set.ordinals.clone().take(MAX_PODS) {
            if set
                .claims_of(ordinal)
                .any(|(claim, spec)| snapshot.spec_of(&claim).is_some_and(|it| it.bytes < spec.bytes))
            {
                self.notes.insert(format!(
                    "StatefulSet {key} resizes no claim that exists. To try that, add the claims to the manifests."
                ));
            }
            if running(snapshot, &set.key_of(ordinal)).is_none() {
                let model = match &old_set {
                    Some(old_set) if is_held_back(&set, ordinal) => old_set,
                    _ => &set,
                };
                self.add_replica(snapshot, model, ordinal);
            }
        }
    }

    /// Makes one replica pending, and creates the claims that it lacks.
    fn add_replica(&mut self, snapshot: &mut ClusterSnapshot, set: &StatefulSet, ordinal: u64) {
        for (claim, spec) in set.claims_of(ordinal) {
            snapshot.ensure_claim(claim, spec);
        }
        self.create(set.replica(ordinal));
    }
}
