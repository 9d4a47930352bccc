//! Runs the filters for one pod on a snapshot, and says what the pod would take on a node that passes.

use std::ops::ControlFlow::{Break, Continue};

use derive_more::Deref;
use itertools::Itertools;
use smallvec::SmallVec;

use super::snapshot::{AssignedClaim, Assignment, ClusterSnapshot, VolumeSupply};
use crate::diagnostics::{CHART_SCHEDULER, DEFAULT_SCHEDULER};
use crate::placement::filters::{
    NodeVolumeLimits, Optimism, PreFilterState, Reason, Takes, UnboundClaim, VolumeNeed, VolumeRequirements,
};
use crate::placement::index::{ClassEntry, Index, NodeId, PoolId};
use crate::placement::model::{Bytes, CPU, Name, Pod, Unknown};

/// A pod gets the best of this many feasible nodes. The scheduler, too, scores only a sample.
const SAMPLE: usize = 100;
/// Where few nodes are feasible, the sample ends with the first that is found after this many.
const ENOUGH_NODES: usize = 400;

/// What the filters say of a pod. To get at the `T`, a caller must decide how to treat an unknown.
#[must_use]
pub enum PodFit<T> {
    Yes(T),
    /// No filter refuses the pod, but one cannot check it. [`PodCheck::unknowns`] says why.
    Unknown(T),
    No,
}

impl<T> PodFit<T> {
    /// Treats an unknown as a no, for a caller that acts on the answer.
    pub fn certain(self) -> Option<T> {
        if let Self::Yes(found) = self { Some(found) } else { None }
    }

    /// Treats an unknown as a yes, for a search, whose own verdict must then carry the unknowns.
    pub fn possible(self) -> Option<T> {
        match self {
            Self::Yes(found) | Self::Unknown(found) => Some(found),
            Self::No => None,
        }
    }

    pub fn is_no(&self) -> bool {
        matches!(self, Self::No)
    }
}

/// A node that passes, and where each of the pod's unbound claims would get its volume there.
#[derive(Clone, Hash)]
pub struct FeasibleNode {
    pub node: NodeId,
    pub supplies: SmallVec<[VolumeSupply; 2]>,
}

/// The filters, prepared for one pod on one snapshot. Make a new one after the snapshot changes.
#[derive(Deref)]
pub struct PodCheck<'a> {
    pub snapshot: &'a ClusterSnapshot,
    #[deref]
    pub filters: PreFilterState<'a>,
    pub(super) volume_limits: NodeVolumeLimits<'a>,
    unknowns: Vec<Unknown>,
    ignored: Vec<Unknown>,
    /// By unbound claim, how it would be made where neither an Available PV nor a pool supplies it.
    unpooled: Vec<VolumeSupply>,
}

impl<'a> PodCheck<'a> {
    pub fn new(snapshot: &'a ClusterSnapshot, pod: &'a Pod) -> Self {
        crate::cancel::checkpoint();
        let filters = PreFilterState::for_what_if(snapshot.facts(), snapshot, snapshot.neighbors_of(pod), pod);
        let unpooled = |claim: &UnboundClaim<'_>| {
            if claim.is_remote(snapshot.index()) { VolumeSupply::Remote } else { VolumeSupply::Local }
        };
        let unpooled = filters.volumes.unbound.iter().map(unpooled).collect();
        let volume_limits = NodeVolumeLimits::new(snapshot.view(), pod);
        let mut check = Self { snapshot, volume_limits, unknowns: Vec::new(), ignored: Vec::new(), unpooled, filters };
        let all =
            check.filters.unknowns().chain(check.classes_without_size()).chain(check.unknown_scheduler()).collect_vec();
        (check.ignored, check.unknowns) = all.into_iter().partition(|unknown| snapshot.ignored.covers(&unknown.id));
        check
    }

    /// The classes with declared sizes that have none on a node that the pod could get.
    fn classes_without_size(&self) -> impl Iterator<Item = Unknown> {
        let classes = self.volumes.unbound.iter().filter_map(UnboundClaim::metered);
        let by_annotation = classes.filter(|class| class.evidence.declared && class.policy.pool_size.is_none());
        by_annotation.filter_map(|ClassEntry { class, .. }| {
            let mut without = self.snapshot.nodes().filter(|(_, entry)| entry.pools_for(&class.name).is_empty());
            let (_, entry) = without.find(|(id, _)| !self.fit_on(*id).is_no())?;
            let reason =
                format!("Class {} has no size on {}, so space was not checked there.", class.name, entry.node.name);
            Some(Unknown::new("NoCapacity", &class.name, reason))
        })
    }

    fn unknown_scheduler(&self) -> Option<Unknown> {
        let name = &self.pod.scheduler;
        if self.pod.node.is_some() || is_usual_scheduler(name) || self.snapshot.schedulers().is_known(name) {
            return None;
        }
        Some(Unknown::new("UnknownScheduler", name, format!("Nothing shows that a scheduler named {name} runs.")))
    }

    /// What decides whether the pod runs, and cannot be known.
    pub fn unknowns(&self) -> &[Unknown] {
        &self.unknowns
    }

    /// The StorageClasses in which the pod needs space that Berth accounts for.
    pub fn classes(&self) -> impl Iterator<Item = &Name> {
        self.space.needs.iter().filter(|need| need.class.is_metered()).map(|need| &need.class.class.name)
    }

    /// What is taken to be in order without a check.
    pub fn assumptions(&self) -> Vec<String> {
        let mut assumptions = Vec::from_iter(self.ignored.iter().map(Unknown::as_ignored));
        for (claim, supply) in self.volumes.unbound.iter().zip(&self.unpooled) {
            if let (VolumeSupply::Local, Some(ClassEntry { class, policy, .. })) = (supply, claim.provisioner())
                && policy.ignored
            {
                assumptions.push(format!("The configuration ignores class {}, so space was not checked.", class.name));
            }
        }
        if !is_usual_scheduler(&self.pod.scheduler) {
            assumptions.push(format!("Scheduler {} may have plugins of its own.", self.pod.scheduler));
        }
        assumptions
    }

    /// The only node that the pod can go to, if `spec.nodeName`, its DaemonSet or a volume says so.
    pub fn home(&self) -> Option<NodeId> {
        only_node_of(self.snapshot.index(), self.pod, &self.volumes)
    }

    /// The nodes to filter: the pod's home, or else all in order of name.
    pub fn candidates(&self) -> impl Iterator<Item = NodeId> {
        match self.home() {
            Some(home) => itertools::Either::Left(std::iter::once(home)),
            None => itertools::Either::Right(self.snapshot.nodes().map(|(id, _)| id)),
        }
    }

    /// Whether one of its volumes is larger than any pool has room for. That spares a look at every node.
    pub fn exceeds_every_pool(&self) -> bool {
        let exceeds = |claim: &UnboundClaim<'_>| {
            // A clone may share its source's blocks, and so need less.
            if claim.spec.origin.is_some() {
                return false;
            }
            let class = claim.pooled_for_certain(self.snapshot.index());
            class.is_some_and(|class| Bytes::from(class.cost_of(&claim.spec)) > self.snapshot.most_space)
        };
        self.volumes.unbound.iter().any(exceeds)
    }

    /// Whether no node is feasible now.
    pub(super) fn fits_nowhere(&self) -> bool {
        self.exceeds_every_pool() || self.candidates().all(|node| self.fit_on(node).is_no())
    }

    /// Runs every filter on one node.
    pub fn fit_on(&self, node: NodeId) -> PodFit<FeasibleNode> {
        self.fit_waiving(node, |_| false)
    }

    /// Like [`Self::fit_on`], but ignores the reasons that are waived.
    pub(super) fn fit_waiving(&self, node: NodeId, is_waived: impl Fn(Reason) -> bool) -> PodFit<FeasibleNode> {
        let mut takes = Takes::new();
        let mut report = |reason| if is_waived(reason) { Continue(()) } else { Break(()) };
        let passes = self.check(node, &[], &mut takes, &mut report).is_continue();
        self.as_fit(if passes { self.feasible_node(node, &takes) } else { None })
    }

    /// Turns a pass into `Unknown` if some filter cannot check the pod.
    fn as_fit<T>(&self, found: Option<T>) -> PodFit<T> {
        match found {
            Some(found) if self.unknowns.is_empty() => PodFit::Yes(found),
            Some(found) => PodFit::Unknown(found),
            None => PodFit::No,
        }
    }

    /// All that keeps the pod off the node.
    pub fn reasons(&self, node: NodeId) -> Vec<Reason> {
        let mut reasons = Vec::new();
        let _never_stopped = self.check(node, &[], &mut Takes::new(), &mut |reason| {
            reasons.push(reason);
            Continue(())
        });
        reasons
    }

    /// Works out where each unbound claim gets its volume, from what the filters found that it `takes`.
    fn feasible_node(&self, node: NodeId, takes: &Takes) -> Option<FeasibleNode> {
        let matches = self.volumes.matches_on(node, &self.snapshot.index().nodes().get(node)?.node);
        let pools = self.space.likeliest_pools(takes);
        let mut supplies = SmallVec::new();
        for (claim, matched, unpooled) in itertools::izip!(&self.volumes.unbound, matches, &self.unpooled) {
            let pooled = self.space.needs.iter().zip(&pools).find(|(need, _)| need.claim == claim.claim);
            supplies.push(match (matched, pooled) {
                (Some(volume), _) => VolumeSupply::Available(volume),
                (None, Some((need, Some(pool)))) => {
                    VolumeSupply::Pooled(*pool, if need.class.allocates() { need.cost } else { 0 })
                }
                (None, _) => *unpooled,
            });
        }
        Some(FeasibleNode { node, supplies })
    }

    /// Takes the highest rated of a sample of feasible nodes, and the first on a tie. The sample starts at position
    /// `from`, which moves past it if it is full.
    pub(super) fn pick<R: PartialOrd>(
        &self,
        from: &mut usize,
        mut rate: impl FnMut(&FeasibleNode) -> R,
    ) -> PodFit<Assignment> {
        if !self.volumes.faults.is_empty() || self.exceeds_every_pool() {
            return PodFit::No;
        }
        if let Some(home) = self.home() {
            return self.as_fit(self.fit_on(home).possible().map(|feasible| self.assignment(feasible)));
        }
        let start = *from;
        let nodes = self.snapshot.nodes.iter().enumerate();
        let rotated = nodes.clone().skip(start).chain(nodes.take(start));
        let mut best: Option<(R, FeasibleNode)> = None;
        let mut passed = 0;
        for (seen, (position, id)) in rotated.enumerate() {
            if passed == SAMPLE || (passed > 0 && seen >= ENOUGH_NODES) {
                *from = position;
                break;
            }
            let Some(feasible) = self.fit_on(*id).possible() else { continue };
            passed += 1;
            let rating = rate(&feasible);
            if best.as_ref().is_none_or(|(highest, _)| rating > *highest) {
                best = Some((rating, feasible));
            }
        }
        self.as_fit(best.map(|(_, feasible)| self.assignment(feasible)))
    }

    /// Picks the node that the scheduler is likely to. One with an Available PV comes first, then Berth's score, then
    /// the share of CPU that is free.
    pub fn best(&self, from: &mut usize) -> PodFit<Assignment> {
        self.pick(from, |FeasibleNode { node, supplies }| {
            let entry = self.snapshot.index().nodes().get(*node)?;
            let takes_available = supplies.iter().any(|supply| matches!(supply, VolumeSupply::Available(_)));
            let busy =
                self.snapshot.load(*node)?.amounts.get(CPU) as f64 / entry.node.allocatable.get(CPU).max(1) as f64;
            let for_cpu = if self.pod.requests.amounts.get(CPU) > 0 { -busy } else { 0.0 };
            Some((takes_available, self.space.score_of((*node, entry)), for_cpu))
        })
    }

    /// What placing the pod on a feasible node would take.
    pub(super) fn assignment(&self, FeasibleNode { node, supplies }: FeasibleNode) -> Assignment {
        let is_provisioned = supplies.iter().any(|supply| !matches!(supply, VolumeSupply::Available(_)));
        let replicas = if is_provisioned { self.space.replica_pools(node) } else { Vec::new() };
        let claims = self.volumes.unbound.iter().zip(supplies);
        let volumes = claims
            .map(|(unbound, supply)| AssignedClaim {
                claim: unbound.claim.clone(),
                spec: unbound.requested.clone(),
                supply,
            })
            .collect();
        Assignment { node, volumes, replicas }
    }

    /// What a new volume of the class may take from a pool.
    pub fn available(&self, pool: PoolId, class: &ClassEntry) -> Bytes {
        self.space.available(pool, class, Optimism::Now)
    }

    /// Whether storage that the pod takes on one node may then be missing on another.
    pub(super) fn shares_storage(&self) -> bool {
        let is_shared = |pool: &PoolId| self.snapshot.multi_node_pools.contains(pool);
        let has_shared_pool = |need: &VolumeNeed<'_>| {
            self.snapshot.nodes().any(|(_, node)| node.pools_for(&need.class.class.name).iter().any(is_shared))
        };
        self.volumes.unbound.iter().any(UnboundClaim::has_shared_volumes)
            || self.space.needs.iter().any(VolumeNeed::has_remote_replicas)
            || (!self.snapshot.multi_node_pools.is_empty() && self.space.needs.iter().any(has_shared_pool))
    }
}

/// Places the pod on the node unless a filter refuses that, and returns whether it did.
pub(super) fn assume_pod_on(snapshot: &mut ClusterSnapshot, pod: &Pod, node: NodeId) -> bool {
    let check = PodCheck::new(snapshot, pod);
    let assignment = check.fit_on(node).possible().map(|feasible| check.assignment(feasible));
    drop(check);
    let Some(assignment) = assignment else { return false };
    snapshot.assume_pod(pod, assignment);
    true
}

/// See [`PodCheck::home`].
pub(super) fn only_node_of(index: &Index, pod: &Pod, volumes: &VolumeRequirements<'_>) -> Option<NodeId> {
    let named = pod.node.as_ref().or(pod.awaited_daemon_node());
    named.and_then(|name| index.nodes().id(name)).or(volumes.home())
}

/// A pod that Berth has made up names no scheduler.
fn is_usual_scheduler(name: &str) -> bool {
    matches!(name, "" | CHART_SCHEDULER | DEFAULT_SCHEDULER)
}
