use super::label_index::Tag;
use super::{PodId, State};
use crate::placement::{Key, Pod, Time};

/// Topology spread counts the pods that are bound, neither terminating nor finished.
fn spread_tags(pod: &Pod) -> impl Iterator<Item = Tag> {
    (pod.node.is_some() && pod.is_active())
        .then(|| Tag::all(Some(&pod.key.namespace), &pod.labels))
        .into_iter()
        .flatten()
}

impl State {
    pub fn users_of(&self, claim: &Key) -> impl Iterator<Item = &Pod> + use<'_> {
        self.users.get(claim).into_iter().flatten().filter_map(|id| self.pods.get(*id))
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
        let mut new = self.bound_pods.insert(spread_tags(pod), id);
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
        self.bound_pods.remove(spread_tags(pod), id);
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
