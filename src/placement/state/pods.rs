use super::bound_pods::BoundPod;
use super::bystanders::{Bystander, Fingerprint};
use super::{Keyed, PodId, State};
use crate::placement::{Key, Pod, Time, Uid};

impl Keyed for Pod {
    type Key = Key;

    fn key(&self) -> &Key {
        &self.key
    }
}

impl State {
    pub fn users_of(&self, claim: &Key) -> impl Iterator<Item = &Pod> + use<'_> {
        self.users.get(claim).into_iter().flatten().filter_map(|id| self.pods.get(*id))
    }

    pub(super) fn put_pod(&mut self, pod: Pod, now: Time) {
        let uid = pod.uid;
        let former = match Bystander::of(&pod) {
            Some(bystander) => {
                let former = self.take_pod(&pod.key, now);
                let id = self.bystanders.insert(bystander);
                self.bound_pods.insert(self.bystanders.get(id).and_then(|it| BoundPod::of_bystander((id, it))));
                former
            }
            None => {
                let former = match self.pods.find(&pod.key) {
                    Some(old) if *old == pod => return,
                    Some(old) if old.uid == pod.uid => None,
                    _ => self.take_pod(&pod.key, now),
                };
                self.put_whole_pod(pod, now);
                former
            }
        };
        for owner in former.filter(|former| *former != uid).into_iter().chain([uid]) {
            self.refresh_claims_owned_by(owner, now);
        }
    }

    fn put_whole_pod(&mut self, pod: Pod, now: Time) {
        self.index_spread_keys(&pod);
        self.stand_ins.index_keys_of(&pod.rules);
        self.offers.observe(&pod, |name| self.nodes.id(name).and_then(|id| Some((id, self.nodes.get(id)?))), now);
        if !pod.awaits_node() {
            self.waiters.dismiss(&pod.key, pod.uid);
        }
        let id = match self.pods.id(&pod.key) {
            Some(id) => {
                self.unindex_pod(id);
                if let Some(old) = self.pods.get_mut(id) {
                    *old = pod;
                }
                id
            }
            None => self.pods.insert(pod),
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

    pub(super) fn remove_bystander(&mut self, fingerprint: Fingerprint, now: Time) {
        if let Some(uid) = self.take_bystander(fingerprint) {
            self.refresh_claims_owned_by(uid, now);
        }
    }

    pub(super) fn remove_pod(&mut self, key: &Key, now: Time) {
        if let Some(uid) = self.take_pod(key, now) {
            self.refresh_claims_owned_by(uid, now);
        }
    }

    fn take_bystander(&mut self, fingerprint: Fingerprint) -> Option<Uid> {
        let (id, gone) = (self.bystanders.id(&fingerprint)?, self.bystanders.remove(&fingerprint)?);
        self.bound_pods.remove(BoundPod::of_bystander((id, &gone)));
        Some(gone.uid)
    }

    /// Leaves the claims that the pod owns as they are, since it may be about to be put back.
    fn take_pod(&mut self, key: &Key, now: Time) -> Option<Uid> {
        let Some(id) = self.pods.id(key) else { return self.take_bystander(key.into()) };
        self.unindex_pod(id);
        self.half_placed.remove(id);
        let pod = self.pods.remove(key)?;
        self.offers.doubt(pod.uid, now);
        self.waiters.dismiss(key, pod.uid);
        for claim in pod.claim_keys().filter_map(|key| self.claims.id(&key)).collect::<Vec<_>>() {
            self.refresh_claim(claim, now);
        }
        Some(pod.uid)
    }

    /// Returns whether the indexes lacked anything.
    pub(super) fn index_pod(&mut self, id: PodId) -> bool {
        let Some(pod) = self.pods.get(id) else { return false };
        let mut new = self.bound_pods.insert(BoundPod::of_pod((id, pod)));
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
        self.bound_pods.remove(BoundPod::of_pod((id, pod)));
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
