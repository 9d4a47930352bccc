//! The pods that would ask for a node: those that wait, those that a StatefulSet lacks, and those of new manifests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::check::Check;
use super::outcome::{Stuck, Verdict};
use super::scene::Scene;
use super::wants::Supposed;
use crate::placement::State;
use crate::placement::model::{
    Claim, ClaimSpec, ClaimUse, Key, Kind, Map, Name, Object, Operator, Pod, Rollout, Rules, Selector, Shared,
    StatefulSet, Template, Time, Toleration, Workload, kinds,
};

/// Of those that do not exist yet.
pub const MOST_PODS: usize = 20_000;

/// What some manifests would apply.
#[derive(Default)]
pub struct Proposal {
    /// By kind and key, so that a later manifest replaces an earlier one.
    pub workloads: BTreeMap<(Name, Key), Workload>,
    pub claims: BTreeMap<Key, Claim>,
    /// The values of PriorityClasses.
    pub priorities: Map<Name, i32>,
    /// Classes, volumes and namespaces, which the pods may depend on.
    pub objects: Vec<(Kind, Key, Object)>,
}

impl Proposal {
    /// Creates what needs no scheduler. It must come before the scene.
    pub fn create_objects(&mut self, state: &mut State, now: Time) {
        let naming_a_volume = self.claims.values().filter(|claim| claim.volume.is_some());
        let claims = naming_a_volume.map(|claim| (kinds::CLAIMS, claim.key.clone(), Object::Claim(claim.clone())));
        for (kind, key, object) in self.objects.drain(..).chain(claims) {
            // The manifest of a claim or a volume that exists does not say what it is bound to.
            let exists = match kind {
                kinds::VOLUMES => state.index().volumes().find(&key.name).is_some(),
                kinds::CLAIMS => state.index().claims().find(&key).is_some(),
                _ => false,
            };
            if !exists {
                state.put(kind, key, object, now);
            }
        }
    }
}

#[derive(Default)]
pub struct Arrivals {
    pods: BTreeMap<Key, Pod>,
    /// Rollouts that cannot start, because no old pod goes before a new one runs.
    pub stalled: Vec<Stuck>,
    pub doubts: BTreeSet<String>,
    pub notes: BTreeSet<String>,
}

impl Arrivals {
    /// Those that need no change to come.
    pub fn due(scene: &mut Scene) -> Self {
        let queued = scene.index().pods().values().filter(|pod| pod.is_queued());
        let mut arrivals = Self { pods: queued.map(|pod| (pod.key.clone(), pod.clone())).collect(), ..Self::default() };
        let mut left = MOST_PODS;
        for set in Vec::from_iter(scene.index().stateful_sets().map(Arc::clone)) {
            let is_missing =
                |ordinal: &u64| scene.index().pods().any(&set.key_of(*ordinal)).is_none_or(|pod| !pod.is_active());
            // One set with a mistyped count must leave the others their turn.
            let (most, mut missing) = (left / 2, set.ordinals.clone().filter(is_missing));
            let (ordinals, has_more) = (missing.by_ref().take(most).collect_vec(), missing.next().is_some());
            arrivals
                .doubts
                .extend(has_more.then(|| {
                    format!("StatefulSet {} lacks more replicas than the {most} that were tried.", set.key())
                }));
            left -= ordinals.len();
            let template = arrivals.with_priority(scene, &set.template, &Map::default(), !ordinals.is_empty());
            let set = StatefulSet { template, ..(*set).clone() };
            ordinals.into_iter().for_each(|ordinal| arrivals.add_replica(scene, &set, ordinal));
        }
        arrivals
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.pods.values().cloned().collect()
    }

    pub fn apply(&mut self, scene: &mut Scene, Proposal { workloads, claims, priorities, .. }: Proposal) {
        let mut new_claims = Vec::new();
        for (key, claim) in claims {
            let existing =
                scene.index().claims().find(&key).map(|it| &it.claim).filter(|it| scene.index().is_placed(it));
            match existing {
                // Nothing else of a claim can be changed.
                Some(old) => scene.suppose_claim(
                    key,
                    Supposed::Resized(Shared::new(ClaimSpec { bytes: claim.spec.bytes, ..(*old.spec).clone() })),
                ),
                None => {
                    scene.suppose_claim(key.clone(), Supposed::Unmade(claim.spec));
                    new_claims.push(key);
                }
            }
        }
        for workload in workloads.into_values() {
            match workload {
                Workload::Set { set, keeps_count } => self.apply_set(scene, set, keeps_count, &priorities),
                Workload::Herd { template, selector, count, rollout } => {
                    let template = self.with_priority(scene, &template, &priorities, true);
                    self.apply_herd(scene, &template, &selector, count, rollout);
                }
                Workload::Pod(pod) => {
                    let new = self.with_priority(scene, &Template(pod.clone()), &priorities, true).pod(&pod.key.name);
                    if !running(scene, &pod.key).is_some_and(|old| is_alike(scene, old, &new)) {
                        scene.remove(&pod.key);
                        self.pods.insert(pod.key, new);
                    }
                }
            }
        }
        let used = BTreeSet::from_iter(self.pods.values().flat_map(Pod::claim_keys));
        for claim in new_claims.into_iter().filter(|claim| !used.contains(claim)) {
            let pod = bearer_of(&claim);
            self.pods.insert(pod.key.clone(), pod);
        }
    }

    fn apply_set(&mut self, scene: &mut Scene, mut set: StatefulSet, keeps_count: bool, priorities: &Map<Name, i32>) {
        let (key, old) = (set.key().clone(), scene.index().stateful_set(set.key()).cloned());
        if let Some(old) = old.as_ref().filter(|_| keeps_count) {
            set.ordinals.end = set.ordinals.start + (old.ordinals.end - old.ordinals.start);
        }
        let is_same = old.map(|old| {
            old.template == set.template && old.claims.iter().map(|it| &it.0).eq(set.claims.iter().map(|it| &it.0))
        });
        set.template = self.with_priority(scene, &set.template, priorities, true);
        let ordinal_of = |pod: &Key| {
            pod.name
                .strip_prefix(&*key.name)?
                .strip_prefix('-')?
                .parse::<u64>()
                .ok()
                .filter(|_| pod.namespace == key.namespace)
        };
        self.pods.retain(|pod, _| ordinal_of(pod).is_none());
        for old in running_in(scene, &key.namespace, &Selector::default(), |pod| ordinal_of(&pod.key).is_some()) {
            let new = ordinal_of(&old.key).filter(|it| set.ordinals.contains(it)).map(|it| set.replica(it));
            if !new.is_some_and(|new| is_same.unwrap_or_else(|| is_alike(scene, &old, &new))) {
                scene.remove(&old.key);
            }
        }
        for ordinal in set.ordinals.clone().take(MOST_PODS) {
            if set.claims_of(ordinal).any(|(claim, spec)| scene.spec_of(&claim).is_some_and(|it| it.bytes < spec.bytes))
            {
                self.notes.insert(format!(
                    "StatefulSet {key} resizes no claim that exists. To try that, add the claims to the manifests."
                ));
            }
            if running(scene, &set.key_of(ordinal)).is_none() {
                self.add_replica(scene, &set, ordinal);
            }
        }
    }

    fn add_replica(&mut self, scene: &mut Scene, set: &StatefulSet, ordinal: u64) {
        for (claim, spec) in set.claims_of(ordinal) {
            let is_kept = scene.index().claims().find(&claim).is_some_and(|it| !it.claim.terminating);
            if !is_kept && !scene.claims.contains_key(&claim) {
                scene.suppose_claim(claim, Supposed::Unmade(spec.clone()));
            }
        }
        self.pods.insert(set.key_of(ordinal), set.replica(ordinal));
    }

    fn apply_herd(
        &mut self,
        scene: &mut Scene,
        template: &Template,
        selector: &Selector,
        count: Option<u32>,
        rollout: Rollout,
    ) {
        let Key { namespace, name } = &template.0.key;
        let is_its = |pod: &Pod| {
            let is_named = pod.key.name.strip_prefix(&**name).is_some_and(|rest| rest.starts_with('-'));
            is_named && pod.key.namespace == *namespace && selector.matches(&pod.labels) && pod.membership().is_none()
        };
        let (waiting, old) =
            (self.pods.extract_if(.., |_, pod| is_its(pod)).count(), running_in(scene, namespace, selector, is_its));
        let count = count.unwrap_or(((waiting + old.len()) as u32).max(1));
        let new = |number: usize| template.pod(&format!("{name}#{number}"));
        let (mut kept, mut replaced): (Vec<_>, Vec<_>) =
            old.into_iter().partition(|old| is_alike(scene, old, &template.pod(&old.key.name)));
        if kept.is_empty() && replaced.len() >= count as usize && count > 0 && rollout.needs_surge(count) {
            let first = new(1);
            scene.expect(&first);
            let check = Check::new(scene, &first);
            if check.best(&mut 0).is_none() {
                self.notes
                    .insert(format!("The rollout of {namespace}/{name} takes no old pod down before a new one runs."));
                self.stalled.push(Stuck {
                    obstacles: check.obstacles(),
                    pods: vec![first.clone()],
                    verdict: Verdict::No,
                });
                return;
            }
        }
        replaced.extend(kept.drain(kept.len().min(count as usize)..));
        replaced.iter().for_each(|pod| scene.remove(&pod.key));
        self.pods.extend((kept.len() + 1..=count as usize).map(new).map(|pod| (pod.key.clone(), pod)));
    }

    /// The API server looks the priority up when a pod is made. Berth learns it from any pod that has the class.
    fn with_priority(&mut self, scene: &Scene, template: &Template, given: &Map<Name, i32>, is_used: bool) -> Template {
        let Some(class) = template.0.priority_class.as_ref().filter(|_| is_used && template.0.priority == 0) else {
            return template.clone();
        };
        let example = || scene.index().pods().values().find(|pod| pod.priority_class.as_ref() == Some(class));
        let priority = given.get(class).copied().or_else(|| example().map(|pod| pod.priority));
        self.notes.extend(
            priority
                .is_none()
                .then(|| format!("The value of PriorityClass {class} is not known, so it was taken for 0.")),
        );
        Template(Pod { priority: priority.unwrap_or(0), ..template.0.clone() })
    }
}

fn running<'a>(scene: &'a Scene, key: &Key) -> Option<&'a Pod> {
    scene.neighbours.find(key).filter(|it| it.role.is_none()).map(|it| &it.pod)
}

fn running_in(scene: &Scene, namespace: &Name, selector: &Selector, test: impl Fn(&Pod) -> bool) -> Vec<Pod> {
    let members = scene.neighbours.selected_by(namespace, selector).into_iter();
    members
        .filter(|it| it.role.is_none() && test(&it.pod))
        .map(|it| it.pod.clone())
        .sorted_by(|a, b| a.key.cmp(&b.key))
        .collect()
}

/// Whether a running pod may stay as it is. Admission adds tolerations to a pod, so those are tried on its node.
fn is_alike(scene: &Scene, old: &Pod, new: &Pod) -> bool {
    let node = old.node.as_ref().and_then(|name| scene.index().nodes().find(name)).map(|entry| &entry.node);
    let tolerates = node.is_some_and(|node| {
        node.taints.iter().all(|it| it.is_passing() || new.rules.tolerates(it) || !old.rules.tolerates(it))
    });
    (old.requests == new.requests
        && old.claims.iter().sorted_by_key(|it| &it.name).eq(new.claims.iter().sorted_by_key(|it| &it.name)))
        && *old.rules == Rules { tolerations: old.rules.tolerations.clone(), ..(*new.rules).clone() }
        && new.labels.iter().all(|(key, value)| old.labels.get(key) == Some(value))
        && new.node.as_ref().is_none_or(|node| old.node.as_ref() == Some(node))
        && tolerates
}

/// Stands for whichever pod will use a claim that comes without one.
fn bearer_of(claim: &Key) -> Pod {
    let any_taint = Toleration { key: None, operator: Operator::Exists, value: Name::default(), effect: None };
    Pod {
        claims: [ClaimUse { name: claim.name.clone(), template: None }].into(),
        rules: Shared::new(Rules { tolerations: [any_taint].into(), ..Rules::default() }),
        ..Pod::new(claim.sibling(&format!("(claim {})", claim.name).as_str().into()))
    }
}
