//! The pods that are in trouble before a change. A plan mentions them, and is judged by the others.

use std::collections::BTreeSet;

use super::pending_pods::PendingPods;
use crate::placement::model::{Key, Pod, Set};
use crate::simulation::{ClusterSnapshot, Effort, PodCheck, Stuck, Verdict, simulate};

pub struct Bystanders {
    pub keys: BTreeSet<Key>,
    /// Those that were taken out of the simulation, and that admission would not refuse.
    pods: Vec<Pod>,
}

impl Bystanders {
    /// The due pods that may not run as things are, or of which that is not known. It leaves the snapshot as it was.
    pub fn find(snapshot: &mut ClusterSnapshot, mut baseline: PendingPods) -> Self {
        baseline.admit(snapshot);
        let mut keys = BTreeSet::from_iter(baseline.refusals.iter().flat_map(|refusal| refusal.keys.iter().cloned()));
        let pods = baseline.pods();
        let simulated = snapshot.with_fork(|snapshot| simulate(snapshot, pods.clone(), Effort::FULL));
        keys.extend(simulated.stuck.iter().flat_map(|stuck| &stuck.pods).map(|pod| pod.key.clone()));
        if !simulated.unknowns.is_empty() {
            let unknown = pods.iter().filter(|pod| !PodCheck::new(snapshot, pod).unknowns().is_empty());
            keys.extend(unknown.map(|pod| pod.key.clone()));
        }
        Self { keys, pods: Vec::new() }
    }

    /// Takes them out of the pending pods, except for those that the change concerns. It comes after admission.
    pub fn set_aside(&mut self, pending: &mut PendingPods) {
        let refused = Set::from_iter(pending.refusals.iter().flat_map(|refusal| &refusal.keys));
        self.keys
            .retain(|key| pending.untouched.contains(key) && (pending.pods.contains_key(key) || refused.contains(key)));
        self.pods = self.keys.iter().filter_map(|key| pending.pods.remove(key)).collect();
        for refusal in pending.refusals.iter_mut().filter(|refusal| refusal.kind == "Pod") {
            refusal.keys.retain(|key| !self.keys.contains(key));
        }
        pending.refusals.retain(|refusal| !refusal.keys.is_empty());
    }

    /// Leaves out those that no loss could let run, which spares each loss a look at every node for them.
    pub fn keep_those_that_a_loss_could_help(&mut self, snapshot: &mut ClusterSnapshot) {
        for pod in &self.pods {
            snapshot.register_pod(pod);
        }
        self.pods.retain(|pod| PodCheck::new(snapshot, pod).could_run_after_a_loss());
    }

    /// Pods of the change that would be stuck if every pod that waits now came first. A bystander may take a new node, or
    /// the room that the change frees. It leaves the snapshot as it was.
    pub fn crowded_out(&self, snapshot: &mut ClusterSnapshot, waiting: &[Pod], own: &[Pod]) -> Option<Stuck> {
        if self.pods.is_empty() || own.is_empty() {
            return None;
        }
        snapshot.with_fork(|snapshot| {
            simulate(snapshot, [waiting, &self.pods].concat(), Effort::FULL);
            let stuck = simulate(snapshot, own.to_vec(), Effort::FULL).stuck.into_iter().next()?;
            Some(Stuck { verdict: Verdict::Depends, ..stuck })
        })
    }
}
