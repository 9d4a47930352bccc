//! A pod, reduced to the fields that placement reads.

use super::Limits;
use super::controller::{Controller, ControllerRef};
use super::labels::{Labels, NODE_NAME, Operator};
use super::names::{Key, Name, Shared, Uid};
use super::requests::Requests;
use super::reservation_note::ReservationNote;
use super::rules::{PreferredAffinity, RecordedPod, Rules};
use super::scaling::ScaleUpNote;
use super::storage::ClaimSpec;
use super::time::Time;

/// A pod from the cluster, or one that Berth has made up for a simulation or from a record.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Uid,
    pub labels: Labels,
    pub node: Option<Name>,
    /// When it got its node: by Berth's clock if Berth was watching, or else by its condition `PodScheduled`.
    pub bound_at: Option<Time>,
    /// When Berth last saw it resized to ask for more.
    pub grown_at: Option<Time>,
    pub priority: i32,
    pub priority_class: Option<Name>,
    pub may_preempt: bool,
    /// The kubelet has mounted its volumes.
    pub started: bool,
    /// A kubelet has reported on its containers. A hand-written pod has at most a phase and conditions.
    pub has_container_statuses: bool,
    /// Why one of its containers cannot start, such as `ImagePullBackOff`.
    pub waiting_reason: Option<Name>,
    /// Its condition `Ready` is true.
    pub ready: bool,
    pub terminating: bool,
    /// Succeeded or Failed.
    pub finished: bool,
    /// Its restart policy is not `Always`, as for a job. Any other pod finishes only by being stopped or evicted.
    pub runs_once: bool,
    pub controller: Controller,
    pub controller_ref: Option<Shared<ControllerRef>>,
    /// One of its owners says that it is the controller, and so makes another pod if this one goes.
    pub is_controlled: bool,
    /// Its annotation says that its peers have all of its data.
    pub is_replicated: bool,
    /// Present while the pod carries what Berth wrote to make the scheduler retry it.
    pub mark: Option<Box<Mark>>,
    pub scheduler: Name,
    pub requests: Shared<Requests>,
    pub limits: Shared<Limits>,
    pub claims: Box<[ClaimUse]>,
    pub rules: Shared<Rules>,
    /// Present while the pod has no node.
    pub pending: Option<Box<Pending>>,
}

/// The fields that matter only while a pod has no node. They are boxed apart to keep bound pods small.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pending {
    /// The object's resource version, or 0 if it has none.
    pub version: u64,
    pub created: Option<Time>,
    pub nominated: Option<Name>,
    /// The start of the message of the condition `PodScheduled=False`.
    pub failure: Option<Box<str>>,
    /// The whole of that message, not only its start, names a refusal by Berth's filter. This is how a restarted Berth
    /// learns of the refusal.
    pub refused_by_filter: bool,
    /// That message says that the extenders left no candidate for preemption.
    pub refused_by_preempt: bool,
    pub preferred: Shared<PreferredAffinity>,
    /// The name of its group of pods that start together.
    pub gang: Option<Name>,
    /// It has a scheduling gate, so no scheduler tries it.
    pub gated: bool,
    /// When `berth release --gone-for` first found the node with its volume gone.
    pub node_gone_since: Option<Time>,
    /// For a pod that a simulation has made, why the API server would refuse to create it.
    pub refusal: Option<Box<str>>,
    /// Present if the pod's annotation says that it is a reservation pod.
    pub note: Option<Box<ReservationNote>>,
    /// Present if the pod's annotation says that it is a scale-up request.
    pub scale_up_note: Option<Box<ScaleUpNote>>,
}

/// With the value `true` on a pod or its controller, the owner's word that each replica has all of the data.
pub const REPLICATED_ANNOTATION: &str = "berth.scheduler/replicated";
/// Marks Berth's reasons among the scheduler's.
pub const REASON_PREFIX: &str = "berth: ";
/// The `schedulerName` of those of Berth's own pods that no scheduler should count.
pub const NO_SCHEDULER: &str = "nobody.invalid";
/// The node to which a wake nominates a pod for a moment.
pub const NO_SUCH_NODE: &str = "berth-retry.invalid";

/// What Berth leaves on a pod when it wakes it, that is, makes the scheduler retry it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    /// The pod's resource version, if it is nominated to [`NO_SUCH_NODE`]. Otherwise it has only an annotation.
    pub nominated_at: Option<u64>,
}

/// One of a pod's volumes that is backed by a PVC.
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
            bound_at: None,
            grown_at: None,
            priority: 0,
            priority_class: None,
            may_preempt: false,
            started: false,
            has_container_statuses: false,
            waiting_reason: None,
            ready: false,
            terminating: false,
            finished: false,
            runs_once: false,
            controller: Controller::Other,
            controller_ref: None,
            is_controlled: false,
            is_replicated: false,
            mark: None,
            scheduler: Name::default(),
            requests: Shared::default(),
            limits: Shared::default(),
            claims: Box::default(),
            rules: Shared::default(),
            pending: Some(Box::default()),
        }
    }

    /// A placeholder for the pod of a claim whose real pod is unknown. It is named after the claim.
    pub fn unknown_user_of(claim: &Key) -> Self {
        Self::new(claim.sibling(&format!("(claim {})", claim.name).as_str().into()))
    }

    /// Rebuilds as much of a pod as its claim's record has.
    pub fn remembered(recorded_pod: &RecordedPod, namespace: &Name) -> Self {
        Self {
            uid: recorded_pod.uid,
            labels: recorded_pod.labels.clone(),
            priority: recorded_pod.priority,
            rules: Shared::new(Rules { anti_affinity: recorded_pod.anti_affinity.clone(), ..Rules::default() }),
            ..Self::new(Key::new(namespace.clone(), recorded_pod.name.clone()))
        }
    }

    /// The pod that its controller would make in its place.
    pub fn successor(&self) -> Self {
        let uid = format!("after {}", self.uid).as_str().into();
        let rules = match &self.node {
            Some(node) if self.controller == Controller::Node => {
                Shared::new(Rules::of_daemon(node.clone(), self.rules.anti_affinity.clone()))
            }
            _ => self.rules.clone(),
        };
        Self {
            uid,
            rules,
            node: None,
            bound_at: None,
            grown_at: None,
            started: false,
            has_container_statuses: false,
            waiting_reason: None,
            ready: false,
            terminating: false,
            finished: false,
            pending: Some(Box::default()),
            ..self.clone()
        }
    }

    /// The name of its StatefulSet, and its ordinal.
    pub fn membership(&self) -> Option<(&str, u64)> {
        if self.controller != Controller::StatefulSet {
            return None;
        }
        let (set, ordinal) = self.key.name.rsplit_once('-')?;
        Some((set, ordinal.parse().ok()?))
    }

    pub fn is_of_job(&self) -> bool {
        self.controller_ref.as_ref().is_some_and(|controller| controller.is(ControllerRef::JOB))
    }

    /// For a DaemonSet's pod that waits, the node that it was made for.
    pub fn awaited_daemon_node(&self) -> Option<&Name> {
        if self.controller != Controller::Node || !self.is_queued() {
            return None;
        }
        let mut requirements = self.rules.node_affinity.as_ref()?.requirements();
        let by_name =
            requirements.find(|requirement| requirement.key == *NODE_NAME && requirement.operator == Operator::In)?;
        by_name.values.first()
    }

    pub fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.claims.iter().map(|claim| self.key.sibling(&claim.name))
    }

    pub fn uses(&self, claim: &Key) -> bool {
        claim.namespace == self.key.namespace && self.claims.iter().any(|own| own.name == claim.name)
    }

    /// The pod's `status.nominatedNodeName`, while it has no node.
    pub fn nominated(&self) -> Option<&Name> {
        self.pending.as_ref()?.nominated.as_ref()
    }

    /// The start of the scheduler's last message on why the pod is unschedulable.
    pub fn failure(&self) -> Option<&str> {
        self.pending.as_ref()?.failure.as_deref()
    }

    /// Whether the scheduler's last message names a refusal by Berth's filter.
    pub fn was_refused_by_berth(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.refused_by_filter)
    }

    /// The resource version of a pending pod. It is 0 for a bound pod, and for one that has none.
    pub fn version(&self) -> u64 {
        self.pending.as_ref().map_or(0, |pending| pending.version)
    }

    pub fn gang(&self) -> Option<&Name> {
        self.pending.as_ref()?.gang.as_ref()
    }

    /// Whether `other` is another member of this pod's gang.
    pub fn is_in_gang_with(&self, other: &Self) -> bool {
        let is_other_in_namespace = self.uid != other.uid && self.key.namespace == other.key.namespace;
        is_other_in_namespace && self.gang().is_some() && self.gang() == other.gang()
    }

    /// The annotation of a reservation pod. `None` for any other pod.
    pub fn note(&self) -> Option<&ReservationNote> {
        self.pending.as_ref()?.note.as_deref()
    }

    /// The annotation of a scale-up request. `None` for any other pod.
    pub fn scale_up_note(&self) -> Option<&ScaleUpNote> {
        self.pending.as_ref()?.scale_up_note.as_deref()
    }

    /// Whether a scheduler should be trying to place it.
    pub fn is_queued(&self) -> bool {
        self.awaits_node() && self.pending.as_ref().is_none_or(|pending| !pending.gated)
    }

    /// Whether this pod has come to take the place of `previous`. It must use one of the same PVCs, and either have the
    /// same name or be of the same sort: both long-running, or both run to completion. So a backup Job that mounts a
    /// database's PVC does not succeed the database's pod.
    pub fn succeeds(&self, previous: &Self) -> bool {
        let is_alike = self.key.name == previous.key.name || self.runs_once == previous.runs_once;
        self.uid != previous.uid && is_alike && previous.claim_keys().any(|claim| self.uses(&claim))
    }

    pub fn awaits_node(&self) -> bool {
        self.node.is_none() && self.is_active()
    }

    /// Whether the scheduler counts its requests against a node.
    pub fn counts_against_node(&self) -> bool {
        self.node.is_some() && !self.finished
    }

    /// Whether the pod is bound, and neither terminating nor finished. Its phase may still be Pending.
    pub fn is_running(&self) -> bool {
        self.node.is_some() && self.is_active()
    }

    /// Whether it is Ready, and is not on its way out.
    pub fn is_healthy(&self) -> bool {
        self.ready && self.is_running()
    }

    pub fn is_active(&self) -> bool {
        !self.terminating && !self.finished
    }

    /// The part of the pod that goes into its claims' records.
    pub fn recorded_pod(&self) -> Shared<RecordedPod> {
        Shared::new(RecordedPod {
            name: self.key.name.clone(),
            uid: self.uid,
            labels: self.labels.clone(),
            priority: self.priority,
            runs_once: self.runs_once,
            anti_affinity: self.rules.anti_affinity.clone(),
        })
    }
}
