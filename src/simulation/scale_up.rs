//! Works out which new nodes are needed by pods that lack only local space.

use std::cmp::Reverse;

use itertools::Itertools;

use super::pod_check::{PodCheck, assume_pod_on};
use super::snapshot::ClusterSnapshot;
use crate::placement::filters::{ClusterView, Reason, SchedulerFilters};
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::durations::NODE_START;
use crate::placement::model::{Name, Node, NodeSelector, Pod, Requests, Requirement, Selector, Set, Taint};

/// How many nodes are copied and tried for one pod.
const MAX_TRIED: usize = 24;
/// How many kinds of node are offered to the autoscaler for one pod.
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
    /// It waits for space that is being freed, or for a driver to report capacity.
    News,
    /// Its volume is on a node already.
    ItsOwnNode,
    /// No node would take it even with enough space.
    MoreThanSpace,
    /// No empty node of a kind that exists would take it.
    Hopeless,
    /// It waits for the new node at this position.
    NewNode(usize),
}

/// A node that an autoscaler should add.
pub struct NewNode<'a> {
    /// The first of the pods that it would take.
    pub lead: &'a Pod,
    /// The sum of the requests of all pods that it would take.
    pub requests: Requests,
    /// The node that it was copied from.
    pub like: Name,
    /// The nodes that would do: each term is one kind, with the pod's own node affinity.
    pub node_selector: NodeSelector,
    /// A node of `node_selector` that exists already, and is still starting.
    pub starting: Option<NodeId>,
    /// The node that stands for it in the snapshot.
    copy: NodeId,
}

/// Gives each pod in turn the first new node that takes it. Returns each pod's cause, and the new nodes.
/// The snapshot is left with those nodes and pods.
pub fn new_nodes<'a>(
    snapshot: &mut ClusterSnapshot,
    pods: &'a [Pod],
    kinds: &NodeKinds,
) -> (Vec<PendingCause>, Vec<NewNode<'a>>) {
    let mut causes = pods.iter().map(|pod| place_now(snapshot, pod)).collect_vec();
    if !causes.contains(&PendingCause::Hopeless) {
        return (causes, Vec::new());
    }
    let existing = snapshot.nodes().sorted_by_key(|(_, it)| Reverse(it.node.created)).map(|(id, _)| id).collect_vec();
    let mut catalog =
        NodeCatalog { kinds, sorts: snapshot.models().into_iter().collect(), existing, claimed: Set::default() };
    let mut added = Vec::<NewNode<'_>>::new();
    for (pod, cause) in pods.iter().zip(&mut causes).filter(|(_, cause)| **cause == PendingCause::Hopeless) {
        let position = match added.iter().position(|node| assume_pod_on(snapshot, pod, node.copy)) {
            Some(position) => position,
            None => {
                let Some(node) = catalog.add_for(snapshot, pod) else { continue };
                added.push(node);
                added.len() - 1
            }
        };
        if let Some(node) = added.get_mut(position) {
            node.requests.add(&pod.requests);
        }
        *cause = PendingCause::NewNode(position);
    }
    (causes, added)
}

/// Places the pod on an existing node, or says why not. A pod that lacks only space is `Hopeless` until a new node is
/// found for it.
fn place_now(snapshot: &mut ClusterSnapshot, pod: &Pod) -> PendingCause {
    snapshot.register_pod(pod);
    let check = PodCheck::new(snapshot, pod);
    if let Some(assignment) = check.best(&mut 0).possible() {
        let node = assignment.node;
        drop(check);
        snapshot.assume_pod(pod, assignment);
        return PendingCause::Nothing(node);
    }
    let fits_but_for = |waived: fn(Reason) -> bool| {
        let is_waived = |reason: Reason| is_about_disks(&check, reason) && waived(reason);
        check.candidates().any(|node| !check.fit_waiving(node, is_waived).is_no())
    };
    match check.home() {
        Some(_) => PendingCause::ItsOwnNode,
        None if !fits_but_for(|_| true) => PendingCause::MoreThanSpace,
        None if fits_but_for(|refusal| refusal.is_provisional()) => PendingCause::News,
        None => PendingCause::Hopeless,
    }
}

/// Whether the reason is a lack of space, or of a static local volume.
fn is_about_disks(check: &PodCheck<'_>, reason: Reason) -> bool {
    let index = check.snapshot.index();
    let claim = match reason {
        Reason::NoAvailableVolume(position) => check.volumes.unbound.get(position).map(|it| it.claim.clone()),
        Reason::ClaimFault(position) => check.volumes.faults.get(position).map(|it| check.pod.key.sibling(&it.claim)),
        _ => return reason.is_about_space(),
    };
    let claim = claim.and_then(|key| index.claims().find(&key)).filter(|entry| !index.is_placed(&entry.claim));
    claim.and_then(|entry| index.class_of(&entry.claim)).is_some_and(|it| it.concerns_berth() && !it.class.provisions())
}

/// The nodes that exist, as samples of what can be had.
struct NodeCatalog<'a> {
    kinds: &'a NodeKinds,
    /// The youngest first.
    existing: Vec<NodeId>,
    /// One node of each sort.
    sorts: Set<NodeId>,
    /// Starting nodes that stand for a new one.
    claimed: Set<NodeId>,
}

/// A node that is worth copying for a pod.
struct Sample {
    node: NodeId,
    /// Selects the nodes of its kind that the pod could use.
    kind: Selector,
}

impl NodeCatalog<'_> {
    /// Adds a copy of the first sample that takes the pod, and places the pod there.
    fn add_for<'p>(&mut self, snapshot: &mut ClusterSnapshot, lead: &'p Pod) -> Option<NewNode<'p>> {
        let suitable = self.samples(snapshot, lead);
        let takes_it = |sample: &Sample| {
            snapshot.with_fork(|snapshot| {
                snapshot.add_copy(sample.node, &[]).is_some_and(|copy| assume_pod_on(snapshot, lead, copy))
            })
        };
        let taking =
            suitable.into_iter().filter(takes_it).unique_by(|sample| sample.kind.clone()).take(MAX_KINDS).collect_vec();
        let model = taking.first()?.node;
        let node_selector = NodeSelector::from_iter(taking.into_iter().map(|sample| sample.kind));
        let starting = self.starting(snapshot, lead, &node_selector);
        self.claimed.extend(starting);
        let copy = snapshot.add_copy(model, &[])?;
        if !assume_pod_on(snapshot, lead, copy) {
            return None;
        }
        Some(NewNode {
            lead,
            requests: Requests::default(),
            like: snapshot.name_of(model),
            node_selector,
            starting,
            copy,
        })
    }

    /// Whether a label names the node's group or its type of machine.
    fn is_grouped(&self, node: &Node) -> bool {
        self.kinds.group_keys.iter().any(|key| node.labels.get(key).is_some())
    }

    /// The nodes that are worth copying for the pod. In a node group, the youngest shows best what the next will be.
    fn samples(&self, snapshot: &ClusterSnapshot, pod: &Pod) -> Vec<Sample> {
        let check = PodCheck::new(snapshot, pod);
        let nodes = snapshot.index().nodes();
        let keys =
            keys_that_matter(&check).chain(&self.kinds.group_keys).filter(|key| !nodes.is_node_key(key)).collect_vec();
        let scheduler_filters = SchedulerFilters::new(ClusterView::live(snapshot.facts()), pod);
        let mut samples = Vec::new();
        let mut sampled_groups = Set::default();
        for &id in &self.existing {
            let Some(entry @ NodeEntry { node, .. }) = nodes.get(id) else { continue };
            let can_be_made = self.kinds.made_with.as_ref().is_none_or(|key| node.labels.get(key).is_some());
            let has_storage = check.classes().all(|class| has_pool(snapshot, entry, class));
            let is_waived = |reason: Reason| reason.ends_on_an_idle_node(snapshot.index());
            if !has_storage || !can_be_made || !scheduler_filters.admit(id, node, is_waived) {
                continue;
            }
            let is_grouped = self.is_grouped(node);
            if !is_grouped && !self.sorts.contains(&id) {
                continue;
            }
            let kind = kind_of(snapshot, pod, node, &keys);
            if is_grouped && !sampled_groups.insert(kind.clone()) {
                continue;
            }
            samples.push(Sample { node: id, kind });
            if samples.len() == MAX_TRIED {
                break;
            }
        }
        samples
    }

    /// A young node of `node_selector` that would take the pod once it has started, and that stands for no other new node.
    fn starting(&self, snapshot: &ClusterSnapshot, pod: &Pod, node_selector: &NodeSelector) -> Option<NodeId> {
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
                Reason::NoDriver(_) | Reason::RequiredDriver(_) | Reason::NoCapacityObject(_) => true,
                _ if reason.is_about_space() => lacks_pool,
                _ if is_about_disks(&check, reason) => snapshot.static_volumes_like(*id, &node.name).is_empty(),
                // Its group shows what it will be once its agents have started.
                Reason::Taint(..) | Reason::Resource(_) if self.is_grouped(node) => true,
                _ => reason.taint(snapshot.index()).is_some_and(Taint::is_transient),
            };
            !self.claimed.contains(id)
                && node_selector.contains(&node.labels)
                && check.fit_waiving(*id, will_lift).possible().is_some()
                && check.reasons(*id).iter().any(|cause| !matches!(cause, Reason::Resource(_)))
        };
        young.find(is_starting).map(|(id, _)| id)
    }
}

/// Selects nodes like `node`: the pod's own node selector and matching affinity term, and the node's values of `keys`.
fn kind_of(snapshot: &ClusterSnapshot, pod: &Pod, node: &Node, keys: &[&Name]) -> Selector {
    let affinity = pod.rules.node_affinity.as_ref();
    let matching_term = affinity.and_then(|affinity| affinity.terms().iter().find(|term| term.matches(&node.labels)));
    let of_pod = matching_term
        .into_iter()
        .chain([&pod.rules.node_selector])
        .flat_map(Selector::requirements)
        .filter(|requirement| !snapshot.index().nodes().is_node_key(&requirement.key))
        .cloned();
    let of_node =
        keys.iter().filter_map(|key| Some(Requirement::equals((*key).clone(), node.labels.get(key)?.clone())));
    Selector::from_iter(of_pod.chain(of_node))
}

/// Whether the node has a pool of some size for the class. A driver may report 0 until its disks are set up.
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
    let of_volumes =
        of_classes.chain(check.volumes.node_selectors()).flat_map(NodeSelector::requirements).map(|it| &it.key);
    of_terms.chain(rules.required_spread().map(|it| &it.topology_key)).chain(of_volumes)
}
