//! The pods that would ask for a node: those that wait, those that a StatefulSet lacks, and those of new manifests.

use std::collections::{BTreeMap, BTreeSet};

use super::proposal::Proposal;
use super::replicated::Surge;
use super::running::{is_alike, running, running_in};
use crate::placement::filters::AssumedClaim;
use crate::placement::index::{ClaimEntry, NodeId};
use crate::placement::model::{
    Claim, ClaimSpec, ClaimUse, ControllerRef, Key, Kind, Pod, Rules, Selector, SetUpdate, Shared, Template, Unknown,
    Workload,
};
use crate::simulation::ClusterSnapshot;
use crate::simulation::admission::{Admitted, Refusal, admit_template, refusal_of_claim_update, unknown_of_successor};

/// How many pods that do not exist yet a simulation makes at most.
pub const MAX_PODS: usize = 20_000;
/// Caps pending pods times nodes: 1,000 pods in the largest cluster, and 20,000 on 250 nodes.
const MAX_FILTER_CALLS: usize = 5_000_000;

/// The pods to simulate, and what was noticed in collecting them.
#[derive(Clone, Default)]
pub struct PendingPods {
    pub pods: BTreeMap<Key, Pod>,
    /// Those of `pods` that the API server has yet to admit.
    pub(super) to_create: BTreeSet<Key>,
    /// Those of `pods` that were due before any change, and that no manifest concerns.
    pub untouched: BTreeSet<Key>,
    /// The rollouts that wait for [`Self::start_rollouts`].
    pub(super) rollouts: Vec<Surge>,
    pub refusals: Vec<Refusal>,
    /// Why a simulation of `pods` does not tell the whole story.
    pub unknowns: BTreeSet<Unknown>,
    /// The kinds that admission goes by, and that could not be read.
    pub unread: BTreeSet<Kind>,
    /// Remarks that do not affect the verdict.
    pub notes: BTreeSet<String>,
}

impl PendingPods {
    /// The pods that come without any manifest: those in the queue, and the replicas that StatefulSets lack.
    pub fn due(snapshot: &mut ClusterSnapshot) -> Self {
        let queued = snapshot.index().pods().values().filter(|pod| pod.is_queued());
        let mut pending_pods =
            Self { pods: queued.map(|pod| (pod.key.clone(), pod.clone())).collect(), ..Self::default() };
        pending_pods.add_missing_replicas(snapshot);
        pending_pods.untouched = pending_pods.pods.keys().cloned().collect();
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
    pub fn apply(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        Proposal { workloads, mut min_replicas, claims, bound_claims, .. }: Proposal,
    ) {
        self.untouched
            .retain(|key| self.pods.get(key).is_some_and(|pod| !pod.claim_keys().any(|it| claims.contains_key(&it))));
        let mut unbound = Vec::from_iter(bound_claims.iter().cloned());
        snapshot.created_claims = bound_claims;
        for (key, Claim { spec, .. }) in claims {
            if self.apply_claim(snapshot, &key, spec) {
                unbound.push(key);
            }
        }
        for (id, workload) in workloads {
            let least = min_replicas.remove(&id).unwrap_or(0);
            match workload {
                Workload::Set(set, update) => self.apply_set(snapshot, set, update, least),
                Workload::ReplicatedWorkload(workload) => self.apply_replicated(snapshot, workload, least),
                Workload::DaemonSet { template, selector, surges } => {
                    self.apply_daemon_set(snapshot, &template, &selector, surges)
                }
                Workload::Instances(instances) => self.apply_instances(snapshot, &instances),
                Workload::Pod(template) => self.apply_pod(snapshot, &template),
            }
        }
        for ((kind, key), least) in min_replicas {
            self.apply_autoscaler(snapshot, &kind, &key, least);
        }
        let coming = self.pods.values().chain(self.rollouts.iter().flat_map(|it| &it.new));
        let used = BTreeSet::from_iter(coming.flat_map(Pod::claim_keys));
        for claim in unbound.into_iter().filter(|claim| !used.contains(claim)) {
            let pod = made_up_user_of(&claim);
            self.pods.insert(pod.key.clone(), pod);
        }
    }

    /// Creates or resizes a claim. Returns whether it has yet to get a volume.
    fn apply_claim(&mut self, snapshot: &mut ClusterSnapshot, key: &Key, spec: Shared<ClaimSpec>) -> bool {
        let Some(ClaimEntry { claim: old, .. }) = snapshot.index().claims().find(key) else {
            snapshot.assume_claim(key.clone(), AssumedClaim::Unbound(spec));
            return true;
        };
        if let Some(reason) = refusal_of_claim_update(old, &spec) {
            self.refuse("PersistentVolumeClaim", key, reason);
            return false;
        }
        if snapshot.index().is_placed(old) {
            snapshot.resize_claim(key, spec.bytes);
            return false;
        }
        // A claim that has no class may still be given one.
        if old.spec.class.is_none() && spec.class.is_some() {
            snapshot.assume_claim(key.clone(), AssumedClaim::Unbound(spec));
        }
        true
    }

    /// Applies a HorizontalPodAutoscaler whose workload is not in the manifests.
    fn apply_autoscaler(&mut self, snapshot: &mut ClusterSnapshot, kind: &str, target: &Key, least: u32) {
        if kind == ControllerRef::STATEFUL_SET
            && let Some(set) = snapshot.index().stateful_sets().find(target).cloned()
        {
            return self.apply_set(snapshot, set, SetUpdate { keeps_count: true, erases_scaled: false }, least);
        }
        let is_own = |pod: &Pod| pod.key.name.starts_with(&*target.name);
        if least > 1 && running_in(snapshot, &target.namespace, &Selector::default(), is_own).len() < least as usize {
            let reason =
                format!("An autoscaler raises {kind} {target} to {least} pods, and that is not in the manifests.");
            self.unknowns.insert(Unknown::new("Autoscaler", target, reason));
        }
    }

    fn apply_pod(&mut self, snapshot: &mut ClusterSnapshot, template: &Template) {
        let key = &template.prototype.key;
        let new = self.admitted(snapshot, template).pod(&key.name);
        let stays = |old: &Pod| is_alike(snapshot, old, &new) || is_alike(snapshot, old, &template.pod(&key.name));
        match running(snapshot, key) {
            Some(old) if stays(old) => return,
            Some(_) => {
                _ = self.notes.insert(format!("Pod {key} cannot be changed, so it was taken to be deleted first."))
            }
            None => {}
        }
        snapshot.remove(key);
        self.create(new);
    }

    /// Turns what is unknown of the due pods into notes, as it is no doubt about a change.
    pub fn excuse_doubts(&mut self) {
        self.notes.extend(std::mem::take(&mut self.unknowns).into_iter().map(|unknown| unknown.reason));
        self.unread.clear();
    }

    /// Loses the nodes, and makes the pods that this displaces pending.
    pub fn lose(&mut self, snapshot: &mut ClusterSnapshot, nodes: &[NodeId]) {
        self.pods.extend(snapshot.lose(nodes).into_iter().map(|pod| (pod.key.clone(), pod)));
        self.pods.retain(|_, pod| snapshot.still_needs_node(pod));
    }

    /// Makes a pod pending that a controller would create.
    pub(super) fn create(&mut self, pod: Pod) {
        self.untouched.remove(&pod.key);
        self.to_create.insert(pod.key.clone());
        self.pods.insert(pod.key.clone(), pod);
    }

    pub(super) fn refuse(&mut self, kind: &'static str, key: &Key, reason: String) {
        self.refusals.push(Refusal { kind, keys: vec![key.clone()], reason });
    }

    /// Like [`Self::admitted`], for a workload whose running pods may seem to stay. A new image would replace them.
    pub(super) fn admitted_update(&mut self, snapshot: &ClusterSnapshot, template: &Template) -> Template {
        let template = self.admitted(snapshot, template);
        let Pod { key, pending, .. } = &template.prototype;
        if let Some(refusal) = pending.as_ref().and_then(|pending| pending.refusal.as_deref()) {
            self.unknowns.insert(unknown_of_successor(key, refusal));
        }
        template
    }

    /// The template as admission completes its pods.
    pub(super) fn admitted(&mut self, snapshot: &ClusterSnapshot, template: &Template) -> Template {
        let Admitted { template, unread } = admit_template(snapshot.facts(), template);
        self.unread.extend(unread);
        let pod = &template.prototype;
        if pod.pending.as_ref().is_some_and(|pending| pending.gated) {
            let reason = format!("The pods of {} have a scheduling gate, which something else must lift.", pod.key);
            self.unknowns.insert(Unknown::new("SchedulingGate", &pod.key, reason));
        }
        template
    }
}

/// A pod that stands for whichever will use a claim that comes without one.
fn made_up_user_of(claim: &Key) -> Pod {
    Pod {
        claims: [ClaimUse { name: claim.name.clone(), template: None }].into(),
        rules: Shared::new(Rules::tolerating_all()),
        ..Pod::unknown_user_of(claim)
    }
}
