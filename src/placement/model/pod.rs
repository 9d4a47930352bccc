use super::labels::Labels;
use super::names::{Key, Name, Shared, Uid};
use super::rules::{Occupant, Rules};
use super::storage::ClaimSpec;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Uid,
    pub labels: Labels,
    pub node: Option<Name>,
    pub priority: i32,
    pub may_preempt: bool,
    pub terminating: bool,
    /// Succeeded or Failed.
    pub finished: bool,
    /// Its restart policy is not `Always`, as for a job. Any other pod finishes only by being stopped or evicted.
    pub runs_once: bool,
    pub scheduler: Name,
    pub claims: Box<[ClaimUse]>,
    /// Empty for a pod without claims, whose rules are the scheduler's business.
    pub rules: Shared<Rules>,
    /// Present while the pod has no node.
    pub pending: Option<Box<Pending>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pending {
    /// The object's resource version, or 0 if it has none.
    pub version: u64,
    pub nominated: Option<Name>,
    /// The message of the condition `PodScheduled=False`.
    pub failure: Option<Box<str>>,
    pub in_gang: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimUse {
    pub name: Name,
    /// Present for a generic ephemeral volume.
    pub template: Option<Shared<ClaimSpec>>,
}

impl Pod {
    /// A pod with nothing but a name.
    pub fn new(key: Key) -> Self {
        Self {
            uid: Uid::derived(&key),
            key,
            labels: Labels::default(),
            node: None,
            priority: 0,
            may_preempt: false,
            terminating: false,
            finished: false,
            runs_once: false,
            scheduler: Name::default(),
            claims: Box::default(),
            rules: Shared::default(),
            pending: Some(Box::default()),
        }
    }

    pub fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.claims.iter().map(|claim| self.key.sibling(&claim.name))
    }

    pub fn uses(&self, claim: &Key) -> bool {
        claim.namespace == self.key.namespace && self.claims.iter().any(|own| own.name == claim.name)
    }

    pub fn nominated(&self) -> Option<&Name> {
        self.pending.as_ref()?.nominated.as_ref()
    }

    pub fn failure(&self) -> Option<&str> {
        self.pending.as_ref()?.failure.as_deref()
    }

    pub fn is_in_gang(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.in_gang)
    }

    pub fn awaits_node(&self) -> bool {
        self.node.is_none() && self.is_active()
    }

    pub fn is_active(&self) -> bool {
        !self.terminating && !self.finished
    }

    pub fn occupant(&self) -> Shared<Occupant> {
        Shared::new(Occupant {
            name: self.key.name.clone(),
            uid: self.uid,
            labels: self.labels.clone(),
            priority: self.priority,
            runs_once: self.runs_once,
            anti_affinity: self.rules.anti_affinity.clone(),
        })
    }
}
