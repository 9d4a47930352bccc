//! The pods that would ask for a node: those that wait, those that a StatefulSet lacks, and those of new manifests.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::Itertools;

use crate::placement::State;
use crate::placement::filters::AssumedClaim;
use crate::placement::index::NodeId;
use crate::placement::model::{
    Claim, ClaimSpec, ClaimUse, Key, Kind, Map, Name, Object, Pod, ReplicatedWorkload, Rules, Selector, SetUpdate,
    Shared, StatefulSet, Template, Time, Workload, kinds,
};
use crate::simulation::snapshot::ClusterSnapshot;

/// How many pods that do not exist yet a simulation makes at most.
pub const MAX_PODS: usize = 20_000;
/// Caps pending pods times nodes: 1,000 pods in the largest cluster, and 20,000 on 250 nodes.
const MAX_FILTER_CALLS: usize = 5_000_000;

/// By PriorityClass, its value and whether its pods may evict others.
type Priorities = Map<Name, (i32, bool)>;

/// What some manifests would apply.
#[derive(Default)]
pub struct Proposal {
    /// By kind and key, so that a later manifest replaces an earlier one.
    pub workloads: BTreeMap<(Name, Key), Workload>,
    pub claims: BTreeMap<Key, Claim>,
    pub priorities: Priorities,
    /// Classes, volumes and namespaces, which the pods may depend on.
    pub objects: Vec<(Kind, Key, Object)>,
}

impl Proposal {
    /// Creates what needs no scheduler. It must come before the snapshot.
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

/// A rollout in which no old pod goes before a new one runs.
pub(super) struct Surge {
    /// The workload that rolls out.
    pub controller: Key,
    /// The new pod that must find a node while all old ones run.
    pub first: Pod,
    /// The pods to replace. This and `new` are empty if nothing that the scheduler reads has changed, although
    /// something like an image still may have.
    pub old: Vec<Pod>,
    pub new: Vec<Pod>,
}

/// The pods to simulate, and what was noticed in collecting them.
#[derive(Default)]
pub struct PendingPods {
    pub pods: BTreeMap<Key, Pod>,
    /// The rollouts that wait for [`Self::start_rollouts`].
    pub(super) rollouts: Vec<Surge>,
    /// Why a simulation of `pods` does not tell the whole story.
    pub doubts: BTreeSet<String>,
    /// Remarks that do not affect the verdict.
    pub notes: BTreeSet<String>,
    /// The PriorityClasses that the cluster's pods show.
    learnt_priorities: OnceCell<Priorities>,
}

impl PendingPods {
    /// The pods that come without any manifest: those in the queue, and the replicas that StatefulSets lack.
    pub fn due(snapshot: &mut ClusterSnapshot) -> Self {
        let queued = snapshot.index().pods().values().filter(|pod| pod.is_queued());
        let mut pending_pods =
            Self { pods: queued.map(|pod| (pod.key.clone(), pod.clone())).collect(), ..Self::default() };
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
                let doubt = format!("StatefulSet {} lacks more replicas than the {most} that were tried.", set.key());
                pending_pods.doubts.insert(doubt);
            }
            left -= ordinals.len();
            let template = pending_pods.with_priority(snapshot, &set.template, &Map::default());
            let set = StatefulSet { template, ..set };
            for ordinal in ordinals {
                pending_pods.add_replica(snapshot, &set, ordinal);
            }
        }
        pending_pods
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.pods.values().cloned().collect()
    }

    /// All pods that are tied to a node, and as many others as can be filtered quickly. Also counts the rest.
    pub fn worth_simulating(&self, snapshot: &ClusterSnapshot) -> (Vec<Pod>, usize) {
        let is_tied = |pod: &Pod| snapshot.index().claims_of(pod).any(|entry| entry.home().is_some());
        let (tied, mut free): (Vec<_>, Vec<_>) = self.pods().into_iter().partition(is_tied);
        let most = MAX_FILTER_CALLS / snapshot.nodes().count().max(1);
        let left_out = free.len().saturating_sub(most);
        free.truncate(most);
        ([tied, free].concat(), left_out)
    }

    /// Applies the manifests' claims and workloads. A new claim that no pod uses gets a made-up pod.
    pub fn apply(&mut self, snapshot: &mut ClusterSnapshot, Proposal { workloads, claims, priorities, .. }: Proposal) {
        let mut new_claims = Vec::new();
        for (key, Claim { spec, .. }) in claims {
            let is_same =
                |old: &Claim| old.spec.bytes == spec.bytes && (spec.class.is_none() || spec.class == old.spec.class);
            match snapshot.index().claims().find(&key).map(|it| &it.claim) {
                // Nothing else of a claim can be changed.
                Some(old) if snapshot.index().is_placed(old) => {
                    let resized = Shared::new(ClaimSpec { bytes: spec.bytes, ..(*old.spec).clone() });
                    snapshot.assume_claim(key, AssumedClaim::Resized(resized));
                    continue;
                }
                Some(old) if is_same(old) => {}
                _ => snapshot.assume_claim(key.clone(), AssumedClaim::Unbound(spec)),
            }
            new_claims.push(key);
        }
        for workload in workloads.into_values() {
            match workload {
                Workload::Set(set, update) => self.apply_set(snapshot, set, update, &priorities),
                Workload::ReplicatedWorkload(workload) => {
                    let template = self.with_priority(snapshot, &workload.template, &priorities);
                    self.apply_replicated(snapshot, ReplicatedWorkload { template, ..workload });
                }
                Workload::Pod(pod) => {
                    let new = self.with_priority(snapshot, &Template(pod.clone()), &priorities).pod(&pod.key.name);
                    if !running(snapshot, &pod.key).is_some_and(|old| is_alike(snapshot, old, &new)) {
                        snapshot.remove(&pod.key);
                        self.pods.insert(pod.key, new);
                    }
                }
            }
        }
        let coming = self.pods.values().chain(self.rollouts.iter().flat_map(|it| &it.new));
        let used = BTreeSet::from_iter(coming.flat_map(Pod::claim_keys));
        for claim in new_claims.into_iter().filter(|claim| !used.contains(claim)) {
            let pod = made_up_user_of(&claim);
            self.pods.insert(pod.key.clone(), pod);
        }
    }

    /// Loses the nodes, and makes the pods that this displaces pending.
    pub fn lose(&mut self, snapshot: &mut ClusterSnapshot, nodes: &[NodeId]) {
        self.pods.extend(snapshot.lose(nodes).into_iter().map(|pod| (pod.key.clone(), pod)));
        self.pods.retain(|_, pod| snapshot.still_needs_node(pod));
    }

    /// Applies a StatefulSet's manifest: scales it down, replaces the pods that change, and adds the missing replicas.
    fn apply_set(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        mut set: StatefulSet,
        update: SetUpdate,
        priorities: &Priorities,
    ) {
        let key = set.key().clone();
        let old = snapshot.index().stateful_sets().find(&key).cloned();
        if update.keeps_count
            && let Some(old) = &old
        {
            set.ordinals.end = set.ordinals.start + (old.ordinals.end - old.ordinals.start);
        }
        let is_same = old.map(|old| {
            old.template == set.template && old.claims.iter().map(|it| &it.0).eq(set.claims.iter().map(|it| &it.0))
        });
        set.template = self.with_priority(snapshot, &set.template, priorities);
        let ordinal_of = |pod: &Key| {
            if pod.namespace != key.namespace {
                return None;
            }
            pod.name.strip_prefix(&*key.name)?.strip_prefix('-')?.parse::<u64>().ok()
        };
        self.pods.extract_if(starting_with(&key), |pod, _| ordinal_of(pod).is_some()).for_each(drop);
        for old in running_in(snapshot, &key.namespace, &Selector::default(), |pod| ordinal_of(&pod.key).is_some()) {
            let Some(ordinal) = ordinal_of(&old.key) else { continue };
            let is_unchanged = || is_same.unwrap_or_else(|| is_alike(snapshot, &old, &set.replica(ordinal)));
            if !set.ordinals.contains(&ordinal) {
                snapshot.scale_away(&old.key);
                if update.erases_scaled {
                    for (claim, _) in set.claims_of(ordinal) {
                        snapshot.erase(claim);
                    }
                }
            } else if ordinal - set.ordinals.start >= update.partition && !is_unchanged() {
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
                self.add_replica(snapshot, &set, ordinal);
            }
        }
    }

    /// Makes one replica pending, and creates the claims that it lacks.
    fn add_replica(&mut self, snapshot: &mut ClusterSnapshot, set: &StatefulSet, ordinal: u64) {
        for (claim, spec) in set.claims_of(ordinal) {
            let is_kept = snapshot.index().claims().find(&claim).is_some_and(|it| !it.claim.terminating);
            if !is_kept && !snapshot.claims.contains_key(&claim) {
                snapshot.assume_claim(claim, AssumedClaim::Unbound(spec.clone()));
            }
        }
        self.pods.insert(set.key_of(ordinal), set.replica(ordinal));
    }

    /// Fills in the template's priority, as the API server does when a pod is made. The value comes from the manifests
    /// (`given`), or else from any pod that has the PriorityClass.
    fn with_priority(&mut self, snapshot: &ClusterSnapshot, Template(pod): &Template, given: &Priorities) -> Template {
        let class = match &pod.priority_class {
            Some(class) if pod.priority == 0 => class,
            _ => return Template(pod.clone()),
        };
        let learnt_priorities =
            || self.learnt_priorities.get_or_init(|| snapshot.index().pods().priorities().collect()).get(class);
        let known = given.get(class).or_else(learnt_priorities).copied();
        let (priority, may_preempt) = known.unwrap_or_else(|| {
            self.notes.insert(format!("The value of PriorityClass {class} is not known, so it was taken for 0."));
            (0, true)
        });
        Template(Pod { priority, may_preempt: may_preempt && pod.may_preempt, ..pod.clone() })
    }
}

/// The range of keys in the stem's namespace whose names start with the stem's name.
pub(super) fn starting_with(stem: &Key) -> Range<Key> {
    stem.clone()..stem.sibling(&format!("{}{}", stem.name, char::MAX).as_str().into())
}

/// The pod with this key, if it is on a node and is no stand-in.
fn running<'a>(snapshot: &'a ClusterSnapshot, key: &Key) -> Option<&'a Pod> {
    snapshot.pods.find(key).filter(|it| it.stand_in.is_none()).map(|it| &it.pod)
}

/// The running pods that match the selector and pass the test, in order of key.
pub(super) fn running_in(
    snapshot: &ClusterSnapshot,
    namespace: &Name,
    selector: &Selector,
    test: impl Fn(&Pod) -> bool,
) -> Vec<Pod> {
    let members = snapshot.pods.matching(namespace, selector);
    members
        .filter(|it| it.stand_in.is_none() && test(&it.pod))
        .map(|it| it.pod.clone())
        .sorted_by(|a, b| a.key.cmp(&b.key))
        .collect()
}

/// Whether a running pod may stay as it is. Admission adds tolerations to a pod, so those are tried on its node.
pub(super) fn is_alike(snapshot: &ClusterSnapshot, old: &Pod, new: &Pod) -> bool {
    let node = old.node.as_ref().and_then(|name| snapshot.index().nodes().find(name)).map(|entry| &entry.node);
    let tolerates = node.is_some_and(|node| {
        node.taints.iter().all(|it| it.is_transient() || new.rules.tolerates(it) || !old.rules.tolerates(it))
    });
    (old.requests == new.requests
        && old.claims.iter().sorted_by_key(|it| &it.name).eq(new.claims.iter().sorted_by_key(|it| &it.name)))
        && *old.rules == Rules { tolerations: old.rules.tolerations.clone(), ..(*new.rules).clone() }
        && new.labels.iter().all(|(key, value)| old.labels.get(key) == Some(value))
        && new.node.as_ref().is_none_or(|node| old.node.as_ref() == Some(node))
        && tolerates
}

/// A pod that stands for whichever will use a claim that comes without one.
fn made_up_user_of(claim: &Key) -> Pod {
    Pod {
        claims: [ClaimUse { name: claim.name.clone(), template: None }].into(),
        rules: Shared::new(Rules::tolerating_all()),
        ..Pod::unknown_user_of(claim)
    }
}
