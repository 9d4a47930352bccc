//! Deployments, ReplicaSets and Jobs: which of their pods stay, and whether a rollout can start.

use itertools::Itertools;

use super::pending_pods::{PendingPods, Surge, is_alike, running_in, starting_with};
use crate::placement::model::{Controller, Key, Name, Pod, REVISION, ReplicatedWorkload};
use crate::simulation::pod_check::PodCheck;
use crate::simulation::preemption::preemptions;
use crate::simulation::snapshot::ClusterSnapshot;

/// The API server cuts the stem of a generated name to this.
const LONGEST_STEM: usize = 58;

impl PendingPods {
    /// Applies a workload's manifest. Running pods that match it stay, the rest go, and missing ones become pending.
    /// If no pod may be unavailable, the replacement waits for [`Self::start_rollouts`].
    pub(super) fn apply_replicated(&mut self, snapshot: &mut ClusterSnapshot, workload: ReplicatedWorkload) {
        let ReplicatedWorkload { template, selector, count, max_unavailable } = &workload;
        let revision = Name::from(REVISION);
        let Key { namespace, name } = &template.0.key;
        let stem = Key::new(namespace.clone(), name.get(..LONGEST_STEM).unwrap_or(name));
        let waiting = self.pods.extract_if(starting_with(&stem), |_, pod| belongs_to(&workload, pod)).count();
        let running = running_in(snapshot, namespace, selector, |pod| belongs_to(&workload, pod));
        let count = count.unwrap_or(((waiting + running.len()) as u32).max(1));
        let template_of = |old: &Pod| {
            let mut template =
                old.labels.get(&revision).map_or_else(|| template.clone(), |it| template.of_revision(it));
            // A hand-written pod has no revision.
            let labels = template.0.labels.iter().filter(|(key, _)| **key != revision || old.labels.get(key).is_some());
            template.0.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
            template
        };
        let (mut kept, mut old): (Vec<_>, Vec<_>) =
            running.into_iter().partition(|old| is_alike(snapshot, old, &template_of(old).pod(&old.key.name)));
        let needs_surge = count > 0 && max_unavailable.rounded_down(count.into()) == 0;
        let count = count as usize;
        old.extend(kept.drain(kept.len().min(count)..));
        let current = kept.first().map_or_else(|| template.clone(), template_of);
        let name_of = |number: usize| format!("{name}#{number}");
        let mut new = (kept.len() + 1..=count).map(|number| current.pod(&name_of(number))).collect_vec();
        let controller = template.0.key.clone();
        let first = template.pod(&name_of(kept.len() + 1));
        if needs_surge && kept.is_empty() && old.len() >= count {
            let old = old.drain(..count).collect();
            let new = std::mem::take(&mut new);
            self.rollouts.push(Surge { controller, first, old, new });
        } else if needs_surge && kept.len() == count {
            self.rollouts.push(Surge { controller, first, old: Vec::new(), new: Vec::new() });
        }
        self.replace(snapshot, old, new);
    }

    /// Starts the rollouts that need room for one more pod. It comes last, as other changes make room or take it.
    ///
    /// If a rollout cannot start, only its first pod becomes pending. Returns whether any rollout stalls so.
    pub fn start_rollouts(&mut self, snapshot: &mut ClusterSnapshot) -> bool {
        let has_room = |Surge { first, .. }: &Surge| {
            snapshot.register_pod(first);
            PodCheck::new(snapshot, first).best(&mut 0).possible().is_some() || !preemptions(snapshot, first).is_empty()
        };
        let starting = self.rollouts.iter().map(has_room).collect_vec();
        let mut stalls = false;
        for (Surge { controller, first, old, new }, starts) in
            std::mem::take(&mut self.rollouts).into_iter().zip(starting)
        {
            let rule = format!("The rollout of {controller} takes no old pod down before a new one runs");
            if starts {
                self.replace(snapshot, old, new);
            } else if old.is_empty() {
                self.notes.insert(format!("{rule}, and no node would take one. A new image would never roll out."));
            } else {
                self.doubts.insert(format!("{rule}, so only its first pod was tried."));
                self.pods.insert(first.key.clone(), first);
                stalls = true;
            }
        }
        stalls
    }

    /// Takes the old pods away for good, and makes the new ones pending.
    fn replace(&mut self, snapshot: &mut ClusterSnapshot, old: Vec<Pod>, new: Vec<Pod>) {
        for pod in old {
            snapshot.scale_away(&pod.key);
            self.pods.remove(&pod.key);
        }
        self.pods.extend(new.into_iter().map(|pod| (pod.key.clone(), pod)));
    }
}

/// Whether the pod belongs to the workload. Selectors may overlap, so it goes by the name too: a Deployment's pods are
/// named after it and their revision.
fn belongs_to(ReplicatedWorkload { template, selector, .. }: &ReplicatedWorkload, pod: &Pod) -> bool {
    let Key { namespace, name } = &template.0.key;
    let revision = Name::from(REVISION);
    if pod.key.namespace != *namespace || pod.controller != Controller::Other || !selector.matches(&pod.labels) {
        return false;
    }
    let hash = pod.labels.get(&revision).filter(|hash| !name.ends_with(&***hash));
    let stem = hash.map_or_else(|| format!("{name}-"), |hash| format!("{name}-{hash}-"));
    pod.key.name.starts_with(stem.get(..LONGEST_STEM).unwrap_or(&stem))
}
