//! Bound pods without claims. Those are most of a cluster and matter little, so little is kept of them.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use arrayvec::ArrayString;
use compact_str::{CompactString, format_compact};

use crate::placement::model::{Controller, ControllerRef, Key, Labels, Name, Pod, Requests, Rules, Shared, Time, Uid};
use crate::placement::store::{Entry, Tag};

/// The API server ends a generated name with this many random letters.
const GENERATED: usize = 5;

/// Stands for a key without keeping its text. The seed is secret, so a collision cannot be arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

impl From<&Key> for Fingerprint {
    fn from(key: &Key) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(SEED.hash_one((&*key.namespace, &*key.name)))
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct ClaimlessPod {
    pub fingerprint: Fingerprint,
    pub uid: Uid,
    pub node: Name,
    pub bound_at: Option<Time>,
    pub grown_at: Option<Time>,
    pub likeness: Shared<Likeness>,
    name_end: ArrayString<GENERATED>,
}

/// What the pods of one Deployment, DaemonSet or Job have in common.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Likeness {
    pub requests: Shared<Requests>,
    pub controller: Controller,
    pub finished: bool,
    pub priority_class: Option<Name>,
    pub priority: i32,
    pub may_preempt: bool,
    scheduler: Name,
    namespace: Name,
    name_start: CompactString,
    labels: Labels,
    rules: Shared<Rules>,
    controller_ref: Option<Shared<ControllerRef>>,
    is_controlled: bool,
    ready: bool,
    pub terminating: bool,
}

impl ClaimlessPod {
    pub fn of(pod: &Pod) -> Option<Self> {
        let &Pod { ref key, uid, priority, may_preempt, controller, terminating, finished, .. } = pod;
        let node = pod.node.clone().filter(|_| pod.claims.is_empty() && pod.mark.is_none())?;
        let (start, end) = key.name.split_at(key.name.ceil_char_boundary(key.name.len().saturating_sub(GENERATED)));
        let likeness = Shared::new(Likeness {
            requests: pod.requests.clone(),
            controller,
            finished,
            priority_class: pod.priority_class.clone(),
            priority,
            may_preempt,
            scheduler: pod.scheduler.clone(),
            namespace: key.namespace.clone(),
            name_start: start.into(),
            labels: pod.labels.clone(),
            rules: pod.rules.clone(),
            controller_ref: pod.controller_ref.clone(),
            is_controlled: pod.is_controlled,
            ready: pod.ready,
            terminating,
        });
        Some(Self {
            fingerprint: key.into(),
            uid,
            node,
            bound_at: pod.bound_at,
            grown_at: pod.grown_at,
            likeness,
            name_end: end.try_into().ok()?,
        })
    }

    pub fn as_pod(&self) -> Pod {
        let likeness @ &Likeness { priority, may_preempt, controller, terminating, finished, .. } = &*self.likeness;
        Pod {
            key: Key::new(likeness.namespace.clone(), format_compact!("{}{}", likeness.name_start, self.name_end)),
            uid: self.uid,
            labels: likeness.labels.clone(),
            node: Some(self.node.clone()),
            bound_at: self.bound_at,
            grown_at: self.grown_at,
            priority,
            priority_class: likeness.priority_class.clone(),
            may_preempt,
            started: true,
            has_container_statuses: true,
            ready: likeness.ready,
            terminating,
            finished,
            runs_once: false,
            controller,
            controller_ref: likeness.controller_ref.clone(),
            is_controlled: likeness.is_controlled,
            mark: None,
            scheduler: likeness.scheduler.clone(),
            requests: likeness.requests.clone(),
            claims: Box::default(),
            rules: likeness.rules.clone(),
            pending: None,
        }
    }
}

impl Entry for ClaimlessPod {
    type Key = Fingerprint;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.fingerprint)
    }

    /// The node on which it takes room.
    fn tags(&self) -> impl Iterator<Item = Tag> {
        (!self.likeness.finished).then(|| Tag::of(&self.node)).into_iter()
    }

    fn labels(&self) -> Option<(&Name, &Labels)> {
        let Likeness { namespace, labels, terminating, finished, .. } = &*self.likeness;
        (!terminating && !finished).then_some((namespace, labels))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_comes_back_whole() {
        for name in ["", "db", "five5", "web-7c9d5b6f48-x2k9q", "ends-in-ééé", "😀😀"] {
            let pod = Pod { node: Some("a".into()), ..Pod::new(Key::new("default", name)) };
            assert_eq!(ClaimlessPod::of(&pod).unwrap().as_pod().key, pod.key);
        }
    }
}
