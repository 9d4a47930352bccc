//! The pods that topology spread counts: bound, and neither terminating nor finished.

use super::State;
use super::bystanders::Bystander;
use super::label_index::{LabelIndex, UsedKeys};
use crate::placement::{Labels, Name, Pod, Selector, Uid};

/// Set in the index's ids for bystanders, which have a table of their own.
const BYSTANDER: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub struct BoundPod<'a> {
    pub uid: Uid,
    /// Known only for a pod with claims.
    pub name: Option<&'a Name>,
    pub node: &'a Name,
    id: u32,
    namespace: &'a Name,
    labels: &'a Labels,
}

impl<'a> BoundPod<'a> {
    pub(super) fn of_pod((id, pod): (u32, &'a Pod)) -> Option<Self> {
        let node = pod.node.as_ref().filter(|_| pod.is_active())?;
        Some(Self {
            uid: pod.uid,
            name: Some(&pod.key.name),
            node,
            id,
            namespace: &pod.key.namespace,
            labels: &pod.labels,
        })
    }

    pub(super) fn of_bystander((id, pod): (u32, &'a Bystander)) -> Option<Self> {
        let Bystander { uid, node, namespace, labels, .. } = pod;
        (!pod.terminating && !pod.finished).then_some(Self {
            uid: *uid,
            name: None,
            node,
            id: id | BYSTANDER,
            namespace,
            labels,
        })
    }
}

#[derive(Debug, Default)]
pub struct BoundPods {
    index: LabelIndex,
    keys: UsedKeys,
}

impl BoundPods {
    /// Returns whether the index lacked anything.
    pub(super) fn insert(&mut self, pod: Option<BoundPod<'_>>) -> bool {
        pod.is_some_and(|pod| self.index.insert(self.keys.tags(pod.namespace, pod.labels), pod.id))
    }

    pub(super) fn remove(&mut self, pod: Option<BoundPod<'_>>) {
        if let Some(pod) = pod {
            self.index.remove(self.keys.tags(pod.namespace, pod.labels), pod.id);
        }
    }
}

impl State {
    pub(in crate::placement) fn bound_pods_matching(&self, namespace: &Name, selector: &Selector) -> Vec<BoundPod<'_>> {
        let BoundPods { index, keys } = &self.bound_pods;
        let indexed = keys.part_of(selector);
        let matches = |pod: &BoundPod<'_>| pod.namespace == namespace && selector.matches(pod.labels);
        let by_id = |id: u32| match id & BYSTANDER {
            0 => BoundPod::of_pod((id, self.pods.get(id)?)),
            _ => BoundPod::of_bystander((id, self.bystanders.get(id & !BYSTANDER)?)),
        };
        match indexed.requirements() {
            [] => self.all_bound_pods().filter(matches).collect(),
            _ => index.candidates(Some(namespace), &indexed).into_iter().filter_map(by_id).filter(matches).collect(),
        }
    }

    fn all_bound_pods(&self) -> impl Iterator<Item = BoundPod<'_>> {
        self.pods.iter().filter_map(BoundPod::of_pod).chain(self.bystanders.iter().filter_map(BoundPod::of_bystander))
    }

    /// Starts to index the labels that a pod's spread constraints select by.
    pub(super) fn index_spread_keys(&mut self, pod: &Pod) {
        let selectors = pod.rules.spread.iter().filter(|it| it.required).filter_map(|it| it.selector.as_ref());
        if self.bound_pods.keys.learn(selectors) {
            let mut bound_pods = std::mem::take(&mut self.bound_pods);
            for pod in self.all_bound_pods() {
                bound_pods.insert(Some(pod));
            }
            self.bound_pods = bound_pods;
        }
    }
}
