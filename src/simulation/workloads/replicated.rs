//! Deployments, ReplicaSets and Jobs: which of their pods stay, and whether a rollout can start.

use itertools::Itertools;

use super::pending_pods::PendingPods;
use super::running::{is_alike, number_of, running_in, starting_with};
use crate::placement::model::{
    Controller, ControllerRef, JobRun, Key, Name, Pod, REVISION, ReplicatedWorkload, Selector, Template, Unknown,
};
use crate::simulation::admission::{admit_pod, refusal_of_selector};
use crate::simulation::pod_check::PodCheck;
use crate::simulation::preemption::preemptions;
use crate::simulation::snapshot::ClusterSnapshot;

/// The API server cuts the stem of a generated name to this.
const LONGEST_STEM: usize = 58;
const DEPLOYMENT: &str = "Deployment";

/// A rollout in which no old pod goes before a new one runs.
#[derive(Clone)]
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

impl PendingPods {
    /// Applies a workload's manifest. Running pods that match it stay, the rest go, and missing ones become pending.
    /// If no pod may be unavailable, the replacement waits for [`Self::start_rollouts`].
    /// An autoscaler keeps it at `least` pods or more.
    pub(super) fn apply_replicated(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        workload: ReplicatedWorkload,
        least: u32,
    ) {
        let ReplicatedWorkload { template: stated, selector, count, max_unavailable, run } = &workload;
        if stated.prototype.controller_ref.as_ref().is_some_and(|controller| controller.is(DEPLOYMENT)) {
            let key = &stated.prototype.key;
            let own = running_in(snapshot, &key.namespace, &Selector::default(), |pod| is_of_deployment(key, pod));
            if let Some(reason) = refusal_of_selector(selector, stated, own.iter()) {
                return self.refuse(DEPLOYMENT, key, reason);
            }
        }
        if *run == Some(JobRun::AfterTheLast) {
            self.end_runs_of(snapshot, &stated.prototype.key);
        }
        let template = &self.admitted_update(snapshot, stated);
        let revision = Name::from(REVISION);
        let Key { namespace, name } = &template.prototype.key;
        let stem = Key::new(namespace.clone(), name.get(..LONGEST_STEM).unwrap_or(name));
        let waiting = self.pods.extract_if(starting_with(&stem), |_, pod| belongs_to(&workload, pod)).count();
        let running = running_in(snapshot, namespace, selector, |pod| belongs_to(&workload, pod));
        let count = count.unwrap_or(((waiting + running.len()) as u32).max(1)).max(least);
        let in_revision_of = |template: &Template, old: &Pod| {
            let mut template =
                old.labels.get(&revision).map_or_else(|| template.clone(), |it| template.of_revision(it));
            // A hand-written pod has no revision.
            let labels =
                template.prototype.labels.iter().filter(|(key, _)| **key != revision || old.labels.get(key).is_some());
            template.prototype.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
            template
        };
        // A pod that is older than a LimitRange lacks its defaults, and is not replaced for that.
        let stays = |old: &Pod| {
            [template, stated].iter().any(|it| is_alike(snapshot, old, &in_revision_of(it, old).pod(&old.key.name)))
        };
        let (mut kept, mut old): (Vec<_>, Vec<_>) = running.into_iter().partition(stays);
        if *run == Some(JobRun::Once) {
            let key = &template.prototype.key;
            if !old.is_empty() {
                return self.refuse(ControllerRef::JOB, key, "its template cannot be changed".into());
            }
            let is_done = |pod: Pod| pod.finished && belongs_to(&workload, &pod);
            if waiting == 0 && kept.is_empty() && snapshot.index().pods().all().any(is_done) {
                return;
            }
        }
        let needs_surge = count > 0 && max_unavailable.rounded_down(count.into()) == 0;
        let count = count as usize;
        old.extend(kept.drain(kept.len().min(count)..));
        let current = kept.first().map_or_else(|| template.clone(), |old| in_revision_of(template, old));
        let name_of = |number: usize| format!("{name}#{number}");
        let mut new = (kept.len() + 1..=count).map(|number| current.pod(&name_of(number))).collect_vec();
        let controller = template.prototype.key.clone();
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
        if self.rollouts.is_empty() {
            return false;
        }
        let quotas = self.quotas(snapshot);
        let has_room = |Surge { first, .. }: &Surge| {
            if admit_pod(&mut quotas.clone(), first).is_err() {
                return false;
            }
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
                self.notes.insert(format!(
                    "{rule}, and no node or no quota is left for one more. A new image would never roll out."
                ));
            } else {
                let reason = format!("{rule}, so only its first pod was tried.");
                self.unknowns.insert(Unknown::new("RolloutStalls", &controller, reason));
                self.create(first);
                stalls = true;
            }
        }
        stalls
    }

    /// Takes away the pods of a CronJob's Jobs, which are named after it and their time.
    fn end_runs_of(&mut self, snapshot: &mut ClusterSnapshot, cron_job: &Key) {
        let is_own = |pod: &Pod| {
            let job = pod.controller_ref.as_ref().filter(|controller| controller.is(ControllerRef::JOB));
            job.is_some_and(|job| number_of(cron_job, &pod.key.sibling(&job.name)).is_some())
        };
        self.pods.retain(|_, pod| !is_own(pod));
        let running = running_in(snapshot, &cron_job.namespace, &Selector::default(), is_own);
        self.replace(snapshot, running, Vec::new());
    }

    /// Takes the old pods away for good, and makes the new ones pending.
    fn replace(&mut self, snapshot: &mut ClusterSnapshot, old: Vec<Pod>, new: Vec<Pod>) {
        for pod in old {
            snapshot.scale_away(&pod.key);
            self.pods.remove(&pod.key);
        }
        for pod in new {
            self.create(pod);
        }
    }
}

/// Whether the pod belongs to the workload. Selectors may overlap, so it goes by the name too: a Deployment's pods are
/// named after it and their revision.
fn belongs_to(ReplicatedWorkload { template, selector, .. }: &ReplicatedWorkload, pod: &Pod) -> bool {
    let Key { namespace, name } = &template.prototype.key;
    let revision = Name::from(REVISION);
    if pod.key.namespace != *namespace || pod.controller != Controller::Other || !selector.matches(&pod.labels) {
        return false;
    }
    let hash = pod.labels.get(&revision).filter(|hash| !name.ends_with(&***hash));
    let stem = hash.map_or_else(|| format!("{name}-"), |hash| format!("{name}-{hash}-"));
    pod.key.name.starts_with(stem.get(..LONGEST_STEM).unwrap_or(&stem))
}

/// Whether the pod's ReplicaSet is named after the Deployment, whatever that selects now.
fn is_of_deployment(deployment: &Key, pod: &Pod) -> bool {
    let Some(set) = pod.controller_ref.as_ref().filter(|controller| controller.is("ReplicaSet")) else { return false };
    let revision = set.name.strip_prefix(&*deployment.name).and_then(|rest| rest.strip_prefix('-'));
    revision.is_some() && revision == pod.labels.get(&REVISION.into()).map(|hash| &**hash)
}
