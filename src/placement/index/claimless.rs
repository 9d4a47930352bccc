//! Bound pods without claims. Those are most of a cluster and matter little, so little is kept of them.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use compact_str::{CompactString, format_compact};

use crate::placement::model::{
    Controller, ControllerRef, Key, Labels, Limits, Name, Pod, Requests, Rules, Shared, Time, Uid,
};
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

/// A bound pod without claims. What it shares with its siblings is stored once, in its [`CommonFields`].
#[derive(Clone, PartialEq)]
pub(super) struct ClaimlessPod {
    pub fingerprint: Fingerprint,
    pub uid: Uid,
    pub node: Name,
    pub bound_at: Option<Time>,
    pub grown_at: Option<Time>,
    pub common: Shared<CommonFields>,
    /// Absent if the name has no such end, and is whole in `name_start`.
    name_end: Option<[u8; GENERATED]>,
}

/// What the pods of one Deployment, DaemonSet or Job have in common.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct CommonFields {
    pub requests: Shared<Requests>,
    limits: Shared<Limits>,
    pub controller: Controller,
    pub finished: bool,
    pub priority_class: Option<Name>,
    pub priority: i32,
    pub may_preempt: bool,
    pub scheduler: Name,
    namespace: Name,
    name_start: CompactString,
    pub labels: Labels,
    rules: Shared<Rules>,
    controller_ref: Option<Shared<ControllerRef>>,
    is_controlled: bool,
    waiting_reason: Option<Name>,
    ready: bool,
    pub terminating: bool,
}

impl ClaimlessPod {
    /// `None` for a pod that must be kept whole: one that has no node, has claims or has a mark.
    pub fn of(pod: &Pod) -> Option<Self> {
        let &Pod { ref key, uid, priority, may_preempt, controller, terminating, finished, .. } = pod;
        if !pod.claims.is_empty() || pod.mark.is_some() {
            return None;
        }
        let node = pod.node.clone()?;
        let parts = key.name.len().checked_sub(GENERATED).and_then(|at| key.name.split_at_checked(at));
        let (start, end) = parts.unwrap_or((&key.name, ""));
        let common = Shared::new(CommonFields {
            requests: pod.requests.clone(),
            limits: pod.limits.clone(),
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
            waiting_reason: pod.waiting_reason.clone(),
            ready: pod.ready,
            terminating,
        });
        Some(Self {
            fingerprint: key.into(),
            uid,
            node,
            bound_at: pod.bound_at,
            grown_at: pod.grown_at,
            common,
            name_end: end.as_bytes().try_into().ok(),
        })
    }

    /// Rebuilds the pod. The fields that were not kept get the values of a long-running pod that has started.
    pub fn as_pod(&self) -> Pod {
        let common @ &CommonFields { priority, may_preempt, controller, terminating, finished, .. } = &*self.common;
        let name_end = self.name_end.as_ref().and_then(|end| str::from_utf8(end).ok()).unwrap_or_default();
        Pod {
            key: Key::new(common.namespace.clone(), format_compact!("{}{name_end}", common.name_start)),
            uid: self.uid,
            labels: common.labels.clone(),
            node: Some(self.node.clone()),
            bound_at: self.bound_at,
            grown_at: self.grown_at,
            priority,
            priority_class: common.priority_class.clone(),
            may_preempt,
            started: true,
            has_container_statuses: true,
            is_replicated: false,
            waiting_reason: common.waiting_reason.clone(),
            ready: common.ready,
            terminating,
            finished,
            runs_once: false,
            controller,
            controller_ref: common.controller_ref.clone(),
            is_controlled: common.is_controlled,
            mark: None,
            scheduler: common.scheduler.clone(),
            requests: common.requests.clone(),
            limits: common.limits.clone(),
            claims: Box::default(),
            rules: common.rules.clone(),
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
        (!self.common.finished).then(|| Tag::of(&self.node)).into_iter()
    }

    fn labels(&self) -> Option<(&Name, &Labels)> {
        let CommonFields { namespace, labels, terminating, finished, .. } = &*self.common;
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
