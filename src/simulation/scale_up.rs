//! The nodes that pods need which wait for local space alone.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::placement::filters::{ClusterView, Reason, SchedulerFilters};
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::Taint;
use crate::placement::model::durations::NODE_START;
use crate::placement::model::{Name, Node, NodeSelector, Pod, Requests, Requirement, Selector, Set};
use crate::simulation::pod_check::{PodCheck, assume_pod_on};
use crate::simulation::snapshot::ClusterSnapshot;

/// Of the nodes that are copied for one pod, and of the kinds that are then offered to the autoscaler.
const MAX_TRIED: usize = 24;
const MAX_KINDS: usize = 8;

/// How an autoscaler's nodes are told apart.
pub struct NodeKinds {
    /// The labels that name a node's group or its type of machine.
    pub group_keys: Vec<Name>,
    /// A label that all of its own nodes have, if it can make no others.
    pub made_with: Option<Name>,
}

/// What one pod waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PendingCause {
    /// It fits on this node now.
    Nothing(NodeId),
    /// For space that is being freed, or for a figure.
    News,
    /// Its volume is on a node already.
    ItsOwnNode,
    MoreThanSpace,
    /// No empty node of a kind that exists would take it.
    Hopeless,
    /// For the new node at this position.
    NewNode(usize),
}

pub struct NewNode<'a> {
    /// The first of the pods that it would take.
    pub lead: &'a Pod,
    /// Of all of them.
    pub requests: Requests,
    /// The node that it was copied from.
    pub like: Name,
    /// The nodes that would do: each term is one kind, with the pod's own node affinity.
    pub site: NodeSelector,
    /// One of those that has come, and is still starting.
    pub starting: Option<NodeId>,
    copy: NodeId,
}

/// Gives each pod in turn the first new node that takes it. The snapshot is left with those nodes and pods.
pub fn new_nodes<'a>(
    snapshot: &mut ClusterSnapshot,
    pods: &'a [Pod],
    kinds: &NodeKinds,
) -> (Vec<PendingCause>, Vec<NewNode<'a>>) {
    let mut waits = pods.iter().map(|pod| place_now(snapshot, pod)).collect_vec();
    if !waits.contains(&PendingCause::Hopeless) {
        return (waits, Vec::new());
    }
    let existing = snapshot.nodes().sorted_by_key(|(_, it)| Reverse(it.node.created)).map(|(id, _)| id).collect_vec();
    let mut market =
        Market { kinds, sorts: snapshot.models().into_iter().collect(), existing, claimed: Set::default() };
    let mut added = Vec::<NewNode<'_>>::new();
    for (pod, wait) in pods.iter().zip(&mut waits).filter(|(_, wait)| **wait == PendingCause::Hopeless) {
        let mut position = added.iter().position(|it| assume_pod_on(snapshot, pod, it.copy));
        if let Some(node) = position.is_none().then(|| market.add_for(snapshot, pod)).flatten() {
            position = Some(added.len());
            added.push(node);
        }
        position.and_then(|at| added.get_mut(at)).into_iter().for_each(|node| node.requests.add(&pod.requests));
        *wait = position.map_or(*wait, PendingCause::NewNode);
    }
    (waits, added)
}

/// A pod that waits for space alone counts as hopeless until a new node is found for it.
fn place_now(snapshot: &mut ClusterSnapshot, pod: &Pod) -> PendingCause {
    snapshot.expect(pod);
    let check = PodCheck::new(snapshot, pod);
    if let Some(assignment) = check.best(&mut 0).possible() {
        let node = assignment.node;
        drop(check);
        snapshot.assume_pod(pod, assignment);
        return PendingCause::Nothing(node);
    }
    let fits_but_for = |waived: fn(Reason) -> bool| {
        let is_waived = |reason: Reason| reason.is_about_space() && waived(reason);
        check.candidates().any(|node| !check.fit_waiving(node, is_waived).is_no())
    };
    match check.home() {
        Some(_) => PendingCause::ItsOwnNode,
        None if !fits_but_for(|_| true) => PendingCause::MoreThanSpace,
        None if fits_but_for(|refusal| refusal.is_provisional()) => PendingCause::News,
        None => PendingCause::Hopeless,
    }
}

/// The nodes that exist, as samples of what can be had.
struct Market<'a> {
    kinds: &'a NodeKinds,
    /// The youngest first.
    existing: Vec<NodeId>,
    /// One node of each sort.
    sorts: Set<NodeId>,
    /// Starting nodes that stand for a new one.
    claimed: Set<NodeId>,
}

impl Market<'_> {
    fn add_for<'p>(&mut self, snapshot: &mut ClusterSnapshot, lead: &'p Pod) -> Option<NewNode<'p>> {
        let suitable = self.samples(snapshot, lead);
        let takes_it = |(model, _): &(NodeId, _)| {
            snapshot.with_fork(|snapshot| {
                snapshot.add_copy(*model, &[]).is_some_and(|copy| assume_pod_on(snapshot, lead, copy))
            })
        };
        let (models, terms): (Vec<_>, Vec<_>) =
            suitable.into_iter().filter(takes_it).unique_by(|(_, term)| term.clone()).take(MAX_KINDS).unzip();
        let (model, site) = (*models.first()?, NodeSelector::from_iter(terms));
        let starting = self.starting(snapshot, lead, &site);
        self.claimed.extend(starting);
        let copy = snapshot.add_copy(model, &[]).filter(|copy| assume_pod_on(snapshot, lead, *copy))?;
        Some(NewNode { lead, requests: Requests::default(), like: snapshot.name_of(model), site, starting, copy })
    }

    fn is_grouped(&self, node: &Node) -> bool {
        self.kinds.group_keys.iter().any(|key| node.labels.get(key).is_some())
    }

    /// The nodes that are worth copying, each with its kind. Of a group, the youngest shows best what the next will be.
    fn samples(&self, snapshot: &ClusterSnapshot, pod: &Pod) -> Vec<(NodeId, Selector)> {
        let (check, nodes) = (PodCheck::new(snapshot, pod), snapshot.index().nodes());
        let keys =
            keys_that_matter(&check).chain(&self.kinds.group_keys).filter(|key| !nodes.is_node_key(key)).collect_vec();
        let of_scheduler = SchedulerFilters::new(ClusterView::live(snapshot.facts()), pod);
        let sample = |id: &NodeId| {
            let entry @ NodeEntry { node, .. } = nodes.get(*id)?;
            let can_be_made = self.kinds.made_with.as_ref().is_none_or(|key| node.labels.get(key).is_some());
            let has_storage = check.classes().all(|class| has_pool(snapshot, entry, class));
            if !has_storage
                || !can_be_made
                || !of_scheduler.admit(*id, node, |it| it.ends_on_an_idle_node(snapshot.index()))
            {
                return None;
            }
            let own = pod
                .rules
                .node_affinity
                .as_ref()
                .and_then(|site| site.terms().iter().find(|term| term.matches(&node.labels)));
            let own = own
                .into_iter()
                .chain([&pod.rules.node_selector])
                .flat_map(Selector::requirements)
                .filter(|it| !nodes.is_node_key(&it.key))
                .cloned();
            let pinned =
                keys.iter().filter_map(|key| Some(Requirement::equals((*key).clone(), node.labels.get(key)?.clone())));
            let is_grouped = self.is_grouped(node);
            (is_grouped || self.sorts.contains(id)).then(|| (*id, Selector::from_iter(own.chain(pinned)), is_grouped))
        };
        let all = self.existing.iter().filter_map(sample);
        let distinct = all.unique_by(|(id, kind, is_grouped)| (kind.clone(), (!is_grouped).then_some(*id)));
        distinct.take(MAX_TRIED).map(|(id, kind, _)| (id, kind)).collect()
    }

    fn starting(&self, snapshot: &ClusterSnapshot, pod: &Pod, site: &NodeSelector) -> Option<NodeId> {
        let check = PodCheck::new(snapshot, pod);
        let nodes = self.existing.iter().filter_map(|id| Some((*id, &snapshot.index().nodes().get(*id)?.node)));
        let mut young = nodes.take_while(|(_, node)| snapshot.now < node.created + NODE_START);
        let is_starting = |(id, node): &(NodeId, &Node)| {
            let lacks_pool = snapshot
                .index()
                .nodes()
                .get(*id)
                .is_some_and(|it| !check.classes().all(|class| has_pool(snapshot, it, class)));
            let will_lift = |reason: Reason| match reason {
                Reason::NoDriver(_) | Reason::NoCapacityObject(_) => true,
                _ if reason.is_about_space() => lacks_pool,
                // Its group shows what it will be once its agents have started.
                Reason::Taint(..) | Reason::Resource(_) if self.is_grouped(node) => true,
                _ => reason.taint(snapshot.index()).is_some_and(Taint::is_transient),
            };
            !self.claimed.contains(id)
                && site.contains(&node.labels)
                && check.fit_waiving(*id, will_lift).possible().is_some()
                && check.reasons(*id).iter().any(|cause| !matches!(cause, Reason::Resource(_)))
        };
        young.find(is_starting).map(|(id, _)| id)
    }
}

/// A driver may report a size of nothing until its disks are set up.
fn has_pool(snapshot: &ClusterSnapshot, node: &NodeEntry, class: &Name) -> bool {
    snapshot
        .facts()
        .capacity
        .pools(node.pools_for(class))
        .any(|(_, pool)| pool.measured().is_some() && pool.whole_size() > 0)
}

/// The labels by which the pod's neighbors and volumes tell nodes apart. A new node must have its model's.
fn keys_that_matter<'c>(check: &'c PodCheck<'_>) -> impl Iterator<Item = &'c Name> {
    let rules = &check.pod.rules;
    let of_terms = rules.required_anti_affinity().chain(&rules.affinity).map(|term| &term.topology_key);
    let of_classes = check.volumes.unbound.iter().filter_map(|it| it.provisioner()?.class.topologies.as_ref());
    let of_sites = of_classes.chain(check.volumes.sites()).flat_map(NodeSelector::requirements).map(|it| &it.key);
    of_terms.chain(rules.required_spread().map(|it| &it.topology_key)).chain(of_sites)
}
