use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use derive_more::Deref;

use crate::placement::model::{Claim, Key, Labels, Name, Pod, Selector, Uid};
use crate::placement::store::{Entry, Id, Table, Tag};

/// Stands for a key without keeping its text. The seed is secret, so a collision cannot be arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

impl From<&Key> for Fingerprint {
    fn from(key: &Key) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(SEED.hash_one((&*key.namespace, &*key.name)))
    }
}

/// A bound pod without claims. Those are most of a cluster and matter little, so little is kept of them.
#[derive(PartialEq)]
struct ClaimlessPod {
    fingerprint: Fingerprint,
    namespace: Name,
    uid: Uid,
    labels: Labels,
    node: Name,
    terminating: bool,
    finished: bool,
}

impl ClaimlessPod {
    fn of(pod: &Pod) -> Option<Self> {
        let &Pod { ref key, uid, ref labels, terminating, finished, .. } = pod;
        let (node, namespace) = (pod.node.clone().filter(|_| pod.claims.is_empty())?, key.namespace.clone());
        Some(Self { fingerprint: key.into(), namespace, uid, labels: labels.clone(), node, terminating, finished })
    }
}

impl Entry for ClaimlessPod {
    type Key = Fingerprint;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.fingerprint)
    }

    fn labels(&self) -> Option<(&Name, &Labels)> {
        (!self.terminating && !self.finished).then_some((&self.namespace, &self.labels))
    }
}

impl Entry for Pod {
    type Key = Key;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.key)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let claims = self.claims.iter().map(|claim| Tag::of((&self.key.namespace, &claim.name)));
        claims.chain(self.nominated().map(Tag::of))
    }

    fn labels(&self) -> Option<(&Name, &Labels)> {
        (self.node.is_some() && self.is_active()).then_some((&self.key.namespace, &self.labels))
    }
}

/// As a table, it has only the pods that have claims or no node.
#[derive(Default, Deref)]
pub struct Pods {
    #[deref]
    table: Table<Pod>,
    claimless: Table<ClaimlessPod>,
}

impl Pods {
    /// Any pod, with as much as is known of it.
    pub fn any(&self, key: &Key) -> Option<Cow<'_, Pod>> {
        self.find(key).map(Cow::Borrowed).or_else(|| {
            let &ClaimlessPod { uid, ref labels, ref node, terminating, finished, .. } =
                self.claimless.find(&key.into())?;
            let (labels, node) = (labels.clone(), Some(node.clone()));
            Some(Cow::Owned(Pod { uid, labels, node, terminating, finished, pending: None, ..Pod::new(key.clone()) }))
        })
    }

    pub fn users_of<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = &'a Pod> {
        self.tagged(Tag::of((&claim.namespace, &claim.name))).map(|(_, pod)| pod).filter(|pod| pod.uses(claim))
    }

    /// `None` if the claim has no owner, or that pod is gone.
    pub fn owner_is_terminating(&self, claim: &Claim) -> Option<bool> {
        let owner = claim.owner.as_ref()?;
        self.any(&claim.key.sibling(&owner.name)).filter(|pod| pod.uid == owner.uid).map(|pod| pod.terminating)
    }

    /// The UID and node of each pod that topology spread counts: bound, and neither terminating nor finished.
    pub fn running<'a>(&'a self, namespace: &Name, selector: &Selector) -> impl Iterator<Item = (Uid, &'a Name)> {
        let with_claims = self.selected_by(namespace, selector).filter_map(|pod| Some((pod.uid, pod.node.as_ref()?)));
        with_claims.chain(self.claimless.selected_by(namespace, selector).map(|pod| (pod.uid, &pod.node)))
    }

    /// Whether all that would be kept of the pod is there already.
    pub(super) fn has(&self, pod: &Pod) -> bool {
        ClaimlessPod::of(pod)
            .map_or_else(|| self.find(&pod.key) == Some(pod), |it| self.claimless.find(&it.fingerprint) == Some(&it))
    }

    /// Returns the pod's id, unless it is bound and has no claims. One of its name must have been taken out.
    pub(super) fn insert(&mut self, pod: Pod) -> Option<Id<Pod>> {
        if let Some(claimless) = ClaimlessPod::of(&pod) {
            self.claimless.insert(claimless);
            return None;
        }
        let selectors = || pod.rules.spread.iter().filter(|it| it.required).filter_map(|it| it.selector.as_ref());
        self.table.prepare_for(selectors());
        self.claimless.prepare_for(selectors());
        Some(self.table.insert(pod))
    }

    pub(super) fn take(&mut self, key: &Key) -> Option<Pod> {
        if let Some(id) = self.id(key) {
            return self.table.remove(id);
        }
        let pod = self.any(key)?.into_owned();
        self.claimless.remove(self.claimless.id(&key.into())?);
        Some(pod)
    }

    /// Removes the pods without claims that fail the test, and returns their UIDs.
    pub(super) fn retain_claimless(&mut self, test: impl Fn(Fingerprint) -> bool) -> Vec<Uid> {
        let gone = Vec::from_iter(self.claimless.iter().filter(|(_, pod)| !test(pod.fingerprint)).map(|(id, _)| id));
        gone.into_iter().filter_map(|id| Some(self.claimless.remove(id)?.uid)).collect()
    }
}
