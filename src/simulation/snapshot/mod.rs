//! A copy of the state, with assumed changes. A change can be undone in time proportional to its size.

mod added_nodes;
mod assignment;
mod claims;
mod growth;
mod outages;
mod pod_index;
mod what_if;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

pub use assignment::{AssignedClaim, Assignment, VolumeSupply};
pub use growth::{Shortage, grow};
use itertools::Itertools;
pub use pod_index::{IndexedPod, PodIndex};

use self::pod_index::selectors_of;
use self::what_if::DomainSizes;
use crate::diagnostics::{Copies, Loss, Reimages, Schedulers, all_resource_reservations};
use crate::placement::State;
use crate::placement::capacity::{PoolChange, SavedCapacity};
use crate::placement::filters::{
    AssumedClaim, ClusterView, Facts, VolumeReach, VolumeRequirements, VolumesByNode, file_if_available,
};
use crate::placement::index::{Index, NodeEntry, NodeId, PoolId, VolumeId};
use crate::placement::model::{
    AttachedVolume, Bytes, Claim, ClaimSpec, Ignored, Key, Map, Name, Pod, Ratio, Requests, Rules, Set, Time,
};
use crate::placement::reservations::{Phase, Reservation};
use crate::placement::store::Column;
use crate::simulation::losses::Replicas;

/// One change in the journal, with what it takes to undo it.
enum Undo {
    /// The node was drained.
    Out(NodeId),
    /// The node was lost.
    Lost(NodeId),
    /// The pod was set or removed, and this was there before.
    Pod(Key, Option<IndexedPod>),
    /// The pod's resource reservation was released.
    Reservation(Key),
    /// The claim was assumed, and this was assumed before.
    Claim(Key, Option<AssumedClaim>),
    /// The Available PV was taken.
    Taken(VolumeId),
    /// A pool was changed from this.
    Pool(PoolId, Box<SavedCapacity>),
    /// The node was added, with these PVs.
    Copy { node: NodeId, volumes: Vec<Name>, newly_shared: Vec<PoolId> },
}

/// The cluster as a simulation sees it. [`Self::with_fork`] tries a change and undoes it.
pub struct ClusterSnapshot {
    pub state: State,
    pub now: Time,
    /// The unknowns that are taken to be in order.
    pub ignored: Ignored,
    /// The claims in `state` that come from manifests, and that admission has yet to see.
    pub(super) created_claims: BTreeSet<Key>,
    /// No pool has ever had more for a new volume, now or once its deleted volumes are erased.
    pub(super) most_space: Bytes,
    /// All nodes in order of name, including those that are out.
    pub nodes: Vec<NodeId>,
    /// The nodes that are drained or lost. Their pods and volumes count as gone.
    out: Set<NodeId>,
    /// A lost node, unlike a drained one, is no node of its topology domains any more.
    lost: Set<NodeId>,
    /// The nodes that take no new pod, although their own pods stay.
    evacuated: Set<NodeId>,
    /// The pods that a manifest takes away for good.
    pub(super) scaled_away: Set<Key>,
    /// Bound pods and stand-ins. Terminating pods are left out, here and in `loads`: they are about to go.
    pub pods: PodIndex,
    /// The sum of the requests of the pods that run on each node.
    loads: Column<NodeEntry, Requests>,
    /// The pods whose resource reservation still stands.
    reserved_pods: Set<Key>,
    /// The nodes that had a resource reservation when the snapshot was made.
    reserved_nodes: Set<NodeId>,
    /// Claims that the simulation has created, resized or bound. They hide those in the index.
    pub claims: Map<Key, AssumedClaim>,
    /// The Available PVs by class, including those in `taken`.
    available: Map<Name, Rc<VolumesByNode>>,
    /// The Available PVs that the simulation has bound.
    taken: Set<VolumeId>,
    /// The pools that several nodes draw on.
    pub(super) multi_node_pools: Set<PoolId>,
    /// The pools whose capacity the simulation has changed at some time.
    changed_pools: Set<PoolId>,
    /// The factor by which every local volume grows, also one that is yet to be made.
    growth: Ratio,
    /// The label keys by which any rule tells pods apart.
    pub(super) telling_keys: Set<Name>,
    /// The lowest priority of any pod when the snapshot was made.
    pub(super) lowest_priority: i32,
    reimages: Reimages,
    /// Where the copies of each volume really are. Only a question about a loss computes this.
    copies: OnceCell<Copies>,
    /// Each workload's real pods. Only a question about a loss computes this.
    pub(super) replicas: OnceCell<Replicas>,
    schedulers: OnceCell<Schedulers>,
    /// Only a node with a limit on volumes needs this.
    idle_attachments: OnceCell<Map<NodeId, Vec<AttachedVolume>>>,
    /// A cache of domain sizes, by topology key and the rules that decide which nodes count.
    domains: RefCell<Map<(Name, Rules), DomainSizes>>,
    /// The changes so far, oldest first.
    journal: Vec<Undo>,
}

impl ClusterSnapshot {
    pub fn new(state: State, now: Time) -> Self {
        let facts @ Facts { index, reservations, .. } = state.facts(now);
        let mut pods = PodIndex::default();
        for stand_in in reservations.stand_ins().filter(|it| stands_in_for_good(index, it)) {
            let pod = Pod::remembered(&stand_in.pod, &stand_in.claim.namespace);
            pods.replace(
                &stand_in.pod_key(),
                Some(IndexedPod::new(pod, stand_in.node(), Some(Box::new(stand_in.clone())))),
            );
        }
        for pod in index.pods().all().filter(Pod::is_active) {
            if let Some(node) = index.node_of(&pod) {
                pods.replace(&pod.key.clone(), Some(IndexedPod::new(pod, Some(node), None)));
            }
        }
        let mut nodes = Vec::from_iter(index.nodes().iter());
        nodes.sort_by_key(|(_, entry)| &entry.node.name);
        let (reserved_nodes, reserved_pods) =
            all_resource_reservations(facts).map(|(node, reservation)| (node, reservation.pod.key.clone())).unzip();
        let mut snapshot = Self {
            now,
            nodes: nodes.into_iter().map(|(id, _)| id).collect(),
            out: Set::default(),
            lost: Set::default(),
            evacuated: Set::default(),
            scaled_away: Set::default(),
            loads: Column::default(),
            reserved_pods,
            reserved_nodes,
            claims: Map::default(),
            available: Map::default(),
            taken: Set::default(),
            multi_node_pools: index.nodes().values().flat_map(|entry| &entry.pools).duplicates().copied().collect(),
            changed_pools: Set::default(),
            most_space: 0,
            growth: Ratio::ONE,
            telling_keys: pods.all().flat_map(|it| selector_keys_of(&it.pod)).collect(),
            lowest_priority: pods.all().map(|it| it.pod.priority).min().unwrap_or(i32::MAX),
            reimages: Reimages::find(facts),
            copies: OnceCell::new(),
            replicas: OnceCell::new(),
            schedulers: OnceCell::new(),
            idle_attachments: OnceCell::new(),
            ignored: Ignored::default(),
            created_claims: BTreeSet::new(),
            domains: RefCell::default(),
            journal: Vec::new(),
            pods,
            state,
        };
        for node in snapshot.nodes.clone() {
            snapshot.add_up_load(node);
        }
        for pool in snapshot.index().pools().iter().map(|(id, _)| id).collect_vec() {
            snapshot.note_space_of(pool);
        }
        let volumes = snapshot.index().volumes().iter().map(|(id, _)| id).collect_vec();
        for volume in volumes {
            snapshot.file_volume(volume);
        }
        snapshot
    }

    pub fn facts(&self) -> Facts<'_> {
        self.state.facts(self.now)
    }

    pub fn index(&self) -> &Index {
        self.state.index()
    }

    /// The nodes in order of name, without those that are lost.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeEntry)> + Clone {
        let present = self.nodes.iter().filter(|id| !self.lost.contains(id));
        present.filter_map(|id| Some((*id, self.index().nodes().get(*id)?)))
    }

    pub fn name_of(&self, node: NodeId) -> Name {
        self.index().nodes().get(node).map(|entry| entry.node.name.clone()).unwrap_or_default()
    }

    /// The pools whose space differs from the real one's.
    pub fn pools_that_differ(&self) -> Set<PoolId> {
        self.journal.iter().filter_map(|undo| if let Undo::Pool(pool, _) = undo { Some(*pool) } else { None }).collect()
    }

    /// Whether the node is drained or lost.
    pub fn is_out(&self, node: NodeId) -> bool {
        self.out.contains(&node)
    }

    /// The sum of the requests of the pods that run on the node.
    pub fn load(&self, node: NodeId) -> Option<&Requests> {
        self.loads.get(node)
    }

    /// Allocatable less requests. `None` if the node does not say that it has the resource.
    pub fn free(&self, node: NodeId, resource: &str) -> Option<u64> {
        let allocatable = self.index().nodes().get(node)?.node.allocatable.get(resource);
        if allocatable == 0 {
            return None;
        }
        Some(allocatable.saturating_sub(self.load(node)?.amounts.get(resource)))
    }

    pub fn volumes_of(&self, pod: &Pod) -> VolumeRequirements<'_> {
        VolumeRequirements::new(self.view(), pod)
    }

    pub fn view(&self) -> ClusterView<'_> {
        ClusterView { facts: self.facts(), what_if: Some(self) }
    }

    pub fn schedulers(&self) -> &Schedulers {
        self.schedulers.get_or_init(|| Schedulers::new(self.index()))
    }

    pub fn reimages(&self) -> &Reimages {
        &self.reimages
    }

    /// How the claim's volume was lost in the real cluster, if it was.
    pub fn loss_of<'a>(&'a self, claim: &'a Claim) -> Option<Loss<'a>> {
        Loss::of(self.index(), &self.reimages, claim)
    }

    /// Every volume that is lost in the real cluster.
    pub fn losses(&self) -> impl Iterator<Item = Loss<'_>> {
        Loss::all(self.index(), &self.reimages)
    }

    /// The pods that are bound to the node or placed there, without stand-ins.
    pub fn running_on(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        self.pods.on(node).filter(|it| it.stand_in.is_none()).map(|it| &it.pod)
    }

    /// Runs the action, and then undoes every change that it put in the journal.
    pub fn with_fork<T>(&mut self, action: impl FnOnce(&mut Self) -> T) -> T {
        crate::cancel::checkpoint();
        let mark = self.journal.len();
        let result = action(self);
        while self.journal.len() > mark
            && let Some(undo) = self.journal.pop()
        {
            match undo {
                Undo::Out(node) => _ = self.out.remove(&node),
                Undo::Lost(node) => _ = self.lost.remove(&node),
                Undo::Pod(key, previous) => _ = self.swap_pod(&key, previous),
                Undo::Reservation(key) => _ = self.reserved_pods.insert(key),
                Undo::Claim(key, Some(previous)) => _ = self.claims.insert(key, previous),
                Undo::Claim(key, None) => _ = self.claims.remove(&key),
                Undo::Taken(volume) => _ = self.taken.remove(&volume),
                Undo::Pool(_, saved) => self.state.restore(*saved),
                Undo::Copy { node, volumes, newly_shared } => self.remove_copy(node, &volumes, &newly_shared),
            }
        }
        result
    }

    /// Registers the pod's selectors. Must be called before a pod that is not yet in the snapshot is filtered.
    pub fn register_pod(&mut self, pod: &Pod) {
        self.pods.prepare_for(pod);
        self.telling_keys.extend(selector_keys_of(pod));
    }

    /// Places the pod, binds its claims and takes their bytes from the pools. It checks nothing.
    pub fn assume_pod(&mut self, pod: &Pod, Assignment { node, volumes, replicas }: Assignment) {
        for (pool, bytes) in replicas {
            self.change_pool(pool, PoolChange::volume(bytes.into(), false));
        }
        for AssignedClaim { claim, spec, supply } in volumes {
            let place = match supply {
                VolumeSupply::Available(volume) => {
                    self.taken.insert(volume);
                    self.journal.push(Undo::Taken(volume));
                    self.index().volumes().get(volume).and_then(VolumeReach::of_volume)
                }
                VolumeSupply::Pooled(pool, bytes) => {
                    self.change_pool(pool, self.change_by_new_volume(&spec, bytes.into()));
                    Some(VolumeReach::Node(node))
                }
                VolumeSupply::Local => Some(VolumeReach::Node(node)),
                VolumeSupply::Remote => None,
            };
            self.assume_claim(claim, AssumedClaim::Bound(spec, place));
        }
        self.set_pod(&pod.key, Some(IndexedPod::new(pod.clone(), Some(node), None)));
    }

    /// What a new volume that costs so many bytes does to its pool.
    fn change_by_new_volume(&self, spec: &ClaimSpec, cost: Bytes) -> PoolChange {
        let mut change = PoolChange::volume(cost, self.is_thin(spec));
        if let Some(class) = self.index().class_named(spec.class.as_ref()) {
            change.mark = class.one_to_a_pool().cloned();
            if change.thin {
                change.first_thin_pool = class.policy.thin_overcommit.times(cost);
            }
        }
        change
    }

    /// Counts the pods that are nominated to a node as being there, as the scheduler does for a pod of no higher
    /// priority. It is for a question about one pod, where a batch has the nominated pods in it.
    pub fn count_nominated_against(&mut self, asking: &Pod) {
        let index = self.index();
        let counts = |pod: &&Pod| pod.awaits_node() && pod.note().is_none() && pod.priority >= asking.priority;
        let others = index.pods().values().filter(counts).filter(|pod| pod.key != asking.key);
        let nominated = others.filter_map(|pod| Some((pod.clone(), index.nomination_of(pod)?))).collect_vec();
        for (pod, node) in nominated {
            let mut indexed = IndexedPod::new(pod, Some(node), None);
            indexed.is_nominated = true;
            self.set_pod(&indexed.pod.key.clone(), Some(indexed));
        }
    }

    /// Takes a pod away, or a claim's stand-in for it, with its reservation and the claims that it owns.
    pub fn remove(&mut self, key: &Key) {
        if let Some(IndexedPod { pod, stand_in: None, .. }) = self.pods.find(key) {
            let owned = self.index().claims_of(pod).filter(|entry| entry.claim.is_owned_by(pod.uid));
            for claim in owned.map(|entry| entry.claim.key.clone()).collect_vec() {
                self.erase(claim);
            }
        }
        self.set_pod(key, None);
    }

    /// Removes a pod that its controller will not make again. No fork undoes its entry in `scaled_away`.
    pub(super) fn scale_away(&mut self, key: &Key) {
        self.remove(key);
        self.scaled_away.insert(key.clone());
    }

    /// Puts a pod in the snapshot, or removes it with `None`. Either way its reservation ends.
    pub(super) fn set_pod(&mut self, key: &Key, new: Option<IndexedPod>) {
        self.release_reservation(key);
        let previous = self.swap_pod(key, new);
        self.journal.push(Undo::Pod(key.clone(), previous));
    }

    /// Ends the pod's resource reservation, if it has one.
    pub(super) fn release_reservation(&mut self, pod: &Key) {
        if let Some(key) = self.reserved_pods.take(pod) {
            self.journal.push(Undo::Reservation(key));
        }
    }

    pub(super) fn change_pool(&mut self, pool: PoolId, change: PoolChange) {
        self.changed_pools.insert(pool);
        self.journal.push(Undo::Pool(pool, Box::new(self.state.assume(pool, change))));
        self.note_space_of(pool);
    }

    fn note_space_of(&mut self, id: PoolId) {
        let space = self.facts().capacity.pool(id).map_or(0, |pool| pool.balance.spare.max(pool.balance.expected));
        self.most_space = self.most_space.max(space);
    }

    /// Adds a PV to `available`, if it is Available.
    fn file_volume(&mut self, id: VolumeId) {
        let index = self.state.index();
        if let Some(entry) = index.volumes().get(id).filter(|entry| entry.volume.is_available()) {
            let of_class = self.available.entry(entry.volume.class.clone().unwrap_or_default()).or_default();
            file_if_available(index, id, entry, Rc::make_mut(of_class));
        }
    }

    /// Computes the node's load afresh from its pods.
    fn add_up_load(&mut self, node: NodeId) {
        self.loads.insert(node, self.running_on(node).map(|pod| &*pod.requests).sum());
    }

    /// Replaces a pod and updates the loads, without a journal entry. Returns the pod that had the key.
    fn swap_pod(&mut self, key: &Key, new: Option<IndexedPod>) -> Option<IndexedPod> {
        if let Some(IndexedPod { pod, node: Some(node), stand_in: None, .. }) = &new
            && let Some(load) = self.loads.get_mut(*node)
        {
            load.add(&pod.requests);
        }
        let previous = self.pods.replace(key, new);
        if let Some(IndexedPod { node: Some(node), stand_in: None, .. }) = &previous {
            self.add_up_load(*node);
        }
        previous
    }
}

/// The label keys that the pod's required rules select by.
fn selector_keys_of(pod: &Pod) -> impl Iterator<Item = Name> {
    selectors_of(pod).flat_map(|selector| selector.requirements()).map(|it| it.key.clone())
}

/// Whether a reservation counts as its pod in the snapshot. A bound pod is there itself, and a pod whose claim is
/// deleted with it has no node to come back to.
fn stands_in_for_good(index: &Index, stand_in: &Reservation) -> bool {
    let goes_with_pod = |claim| index.pods().owner_is_terminating(claim) == Some(true);
    !matches!(stand_in.phase, Phase::Bound(_))
        && !index.claims().find(&stand_in.claim).is_some_and(|it| goes_with_pod(&it.claim))
}
