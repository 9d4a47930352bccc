use super::label_index::{LabelIndex, Tag};
use super::{PodId, State};
use crate::placement::{Key, Name, Operator, Pod, Selector, Time};

/// Each new key costs one pass over all pods.
const MAX_INDEXED_KEYS: usize = 64;

/// The pods that topology spread counts: bound, and neither terminating nor finished.
#[derive(Debug, Default)]
pub struct BoundPods {
    index: LabelIndex,
    /// Most labels are in no spread constraint, and are left out of the index.
    keys: Vec<Name>,
}

fn is_counted(pod: &Pod) -> bool {
    pod.node.is_some() && pod.is_active()
}

fn spread_tags<'a>(pod: &'a Pod, keys: &'a [Name]) -> impl Iterator<Item = Tag> {
    let labels = pod.labels.iter().filter(|(key, _)| is_counted(pod) && keys.contains(key));
    labels.map(|label| Tag::of(Some(&pod.key.namespace), Some(label)))
}

impl State {
    pub fn users_of(&self, claim: &Key) -> impl Iterator<Item = &Pod> + use<'_> {
        self.users.get(claim).into_iter().flatten().filter_map(|id| self.pods.get(*id))
    }

    pub(in crate::placement) fn bound_pods_matching(&self, namespace: &Name, selector: &Selector) -> Vec<&Pod> {
        let BoundPods { index, keys } = &self.bound_pods;
        let indexed = selector.requirements().iter().filter(|it| it.operator == Operator::In && keys.contains(&it.key));
        let indexed: Selector = indexed.cloned().collect();
        let matches = |pod: &&Pod| pod.key.namespace == *namespace && is_counted(pod) && selector.matches(&pod.labels);
        match indexed.requirements() {
            [] => self.pods.values().filter(matches).collect(),
            _ => index
                .candidates(Some(namespace), &indexed)
                .into_iter()
                .filter_map(|id| self.pods.get(id))
                .filter(matches)
                .collect(),
        }
    }

    pub(super) fn put_pod(&mut self, pod: Pod, now: Time) {
        match self.pods.find(&pod.key) {
            Some(old) if *old == pod => return,
            Some(old) if old.uid != pod.uid => self.remove_pod(&pod.key, now),
            _ => {}
        }
        self.offers.observe(&pod, |name| self.nodes.id(name).and_then(|id| Some((id, self.nodes.get(id)?))), now);
        if !pod.awaits_node() {
            self.waiters.dismiss(&pod.key, pod.uid);
        }
        let key = pod.key.clone();
        let id = match self.pods.id(&key) {
            Some(id) => {
                self.unindex_pod(id);
                if let Some(old) = self.pods.get_mut(id) {
                    *old = pod;
                }
                id
            }
            None => self.pods.insert(key, pod),
        };
        self.index_pod(id);
        for claim in self
            .pods
            .get(id)
            .into_iter()
            .flat_map(Pod::claim_keys)
            .filter_map(|key| self.claims.id(&key))
            .collect::<Vec<_>>()
        {
            self.refresh_claim(claim, now);
        }
    }

    pub(super) fn remove_pod(&mut self, key: &Key, now: Time) {
        let Some(id) = self.pods.id(key) else { return };
        self.unindex_pod(id);
        self.half_placed.remove(id);
        let Some(pod) = self.pods.remove(key) else { return };
        self.offers.doubt(pod.uid, now);
        self.waiters.dismiss(key, pod.uid);
        for claim in pod.claim_keys().filter_map(|key| self.claims.id(&key)).collect::<Vec<_>>() {
            self.refresh_claim(claim, now);
        }
    }

    /// Returns whether the indexes lacked anything.
    pub(super) fn index_pod(&mut self, id: PodId) -> bool {
        let Some(pod) = self.pods.get(id) else { return false };
        let BoundPods { index, keys } = &mut self.bound_pods;
        let mut new = index.insert(spread_tags(pod, keys), id);
        let selectors = pod.rules.spread.iter().filter(|it| it.required).filter_map(|it| it.selector.as_ref());
        for key in selectors.flat_map(Selector::requirements).filter(|it| it.operator == Operator::In).map(|it| &it.key)
        {
            if keys.len() < MAX_INDEXED_KEYS && !keys.contains(key) {
                keys.push(key.clone());
                for (id, pod) in self.pods.iter() {
                    index.insert(spread_tags(pod, std::slice::from_ref(key)), id);
                }
            }
        }
        if pod.awaits_node() && pod.nominated().is_some() && !pod.claims.is_empty() {
            new |= self.nominees.insert(id);
        }
        for claim in pod.claim_keys() {
            let users = self.users.entry(claim).or_default();
            if let Err(place) = users.binary_search(&id) {
                users.insert(place, id);
                new = true;
            }
        }
        new
    }

    fn unindex_pod(&mut self, id: PodId) {
        let Some(pod) = self.pods.get(id) else { return };
        self.bound_pods.index.remove(spread_tags(pod, &self.bound_pods.keys), id);
        self.nominees.remove(&id);
        for claim in pod.claim_keys() {
            if let Some(users) = self.users.get_mut(&claim) {
                users.retain(|user| *user != id);
                if users.is_empty() {
                    self.users.remove(&claim);
                }
            }
        }
    }
}
