//! Finds the pods that a workload has now, and says which of them may stay as they are.

use std::ops::Range;

use itertools::Itertools;

use crate::placement::model::{Key, Name, Pod, Rules, Selector};
use crate::simulation::ClusterSnapshot;

/// The range of keys in the stem's namespace whose names start with the stem's name.
pub(super) fn starting_with(stem: &Key) -> Range<Key> {
    stem.clone()..stem.sibling(&format!("{}{}", stem.name, char::MAX).as_str().into())
}

/// The pod with this key, if it is on a node and is no stand-in.
pub(super) fn running<'a>(snapshot: &'a ClusterSnapshot, key: &Key) -> Option<&'a Pod> {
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
    asks_the_same(old, new)
        && *old.rules == Rules { tolerations: old.rules.tolerations.clone(), ..(*new.rules).clone() }
        && new.labels.iter().all(|(key, value)| old.labels.get(key) == Some(value))
        && new.node.as_ref().is_none_or(|node| old.node.as_ref() == Some(node))
        && tolerates
}

/// Compares all that the scheduler reads of two pods, but for their labels and rules.
pub(super) fn asks_the_same(old: &Pod, new: &Pod) -> bool {
    old.requests == new.requests
        && old.limits == new.limits
        && old.scheduler == new.scheduler
        && (new.priority_class.is_none() || old.priority_class == new.priority_class)
        && old.claims.iter().sorted_by_key(|it| &it.name).eq(new.claims.iter().sorted_by_key(|it| &it.name))
}

/// The number in the name of a pod that is called `STEM-NUMBER`.
pub(super) fn number_of(stem: &Key, pod: &Key) -> Option<u64> {
    if pod.namespace != stem.namespace {
        return None;
    }
    pod.name.strip_prefix(&*stem.name)?.strip_prefix('-')?.parse().ok()
}
