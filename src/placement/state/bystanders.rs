//! Bound pods without claims. They are most of a cluster and matter only to topology spread, so little is kept of them.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::{Keyed, State};
use crate::placement::{Key, Labels, Name, Pod, Uid};

/// Stands for a key without keeping its text. The seed is secret, so a collision cannot be arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

impl From<&Key> for Fingerprint {
    fn from(key: &Key) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(SEED.hash_one((&*key.namespace, &*key.name)))
    }
}

/// The objects that one list had. A hash set would take three times the memory while it grows.
#[derive(Default)]
pub struct Listed(Vec<Fingerprint>);

impl Listed {
    pub fn insert(&mut self, key: &Key) {
        self.0.push(key.into());
    }

    pub(super) fn into_test(mut self) -> impl Fn(Fingerprint) -> bool {
        self.0.sort_unstable();
        move |fingerprint| self.0.binary_search(&fingerprint).is_ok()
    }
}

#[derive(Debug, PartialEq)]
pub struct Bystander {
    pub fingerprint: Fingerprint,
    pub namespace: Name,
    pub uid: Uid,
    pub labels: Labels,
    pub node: Name,
    pub terminating: bool,
    pub finished: bool,
}

impl Bystander {
    pub fn of(pod: &Pod) -> Option<Self> {
        Some(Self {
            node: pod.node.clone().filter(|_| pod.claims.is_empty())?,
            fingerprint: (&pod.key).into(),
            namespace: pod.key.namespace.clone(),
            uid: pod.uid,
            labels: pod.labels.clone(),
            terminating: pod.terminating,
            finished: pod.finished,
        })
    }
}

impl Keyed for Bystander {
    type Key = Fingerprint;

    fn key(&self) -> &Fingerprint {
        &self.fingerprint
    }
}

impl State {
    /// Any pod, with as much as is known of it.
    pub fn pod(&self, key: &Key) -> Option<Cow<'_, Pod>> {
        self.pods.find(key).map(Cow::Borrowed).or_else(|| {
            let Bystander { uid, labels, node, terminating, finished, .. } = self.bystanders.find(&key.into())?;
            let (uid, labels, node) = (*uid, labels.clone(), Some(node.clone()));
            let (terminating, finished) = (*terminating, *finished);
            Some(Cow::Owned(Pod { uid, labels, node, terminating, finished, pending: None, ..Pod::new(key.clone()) }))
        })
    }
}
