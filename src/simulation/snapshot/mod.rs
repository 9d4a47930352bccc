//! A copy of the state, and what is supposed of it. Every change can be undone in time proportional to its size.

mod added_nodes;
mod assignment;
mod growth;
mod outages;
mod pod_index;
mod what_if;

pub use assignment::{Assignment, VolumeSupply};
pub use growth::{Shortage, grow};
pub use pod_index::{IndexedPod, PodIndex};

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use itertools::Itertools;

use self::pod_index::selectors_of;
use self::what_if::DomainSizes;
use crate::diagnostics::{Copies, Loss, Reimages, all_resource_reservations};
use crate::placement::State;
use crate::placement::capacity::{AllocationOwner, PoolChange, SavedCapacity};
use crate::placement::filters::Facts;
use crate::placement::filters::{
    AssumedClaim, ClusterView, VolumeReach, VolumeRequirements, VolumesByNode, file_if_available, without_source,
};
use crate::placement::index::{ClassEntry, Index, NodeEntry, NodeId, PoolId, VolumeId};
use crate::placement::model::{
    Claim, ClaimSpec, Key, Map, Name, Pod, Provisioning, Ratio, Requests, Rules, Set, Shared, Time,
};
use crate::placement::reservations::{Phase, Reservation};
use crate::placement::store::Column;
use crate::simulation::losses::degraded::Replicas;

pub enum Undo {
    Out(NodeId),
    Lost(NodeId),
    Pod(Key, Option<IndexedPod>),
    Holder(Key),
    Claim(Key, Option<AssumedClaim>),
    Taken(VolumeId),
    Pool(Box<SavedCapacity>),
    Copy(NodeId, Vec<Name>),
}

pub struct ClusterSnapshot {
    pub state: State,
    pub now: Time,
    /// By name, with those that are out.
    pub nodes: Vec<NodeId>,
    /// The nodes that are drained or lost. Their pods and volumes count as gone.
    pub out: Set<NodeId>,
    /// A lost node, unlike a drained one, is no node of its topology domains any more.
    pub lost: Set<NodeId>,
    /// The pods that a manifest takes away for good.
    pub scaled_away: Set<Key>,
    /// Terminating pods are left out, here and in the loads: they are about to go.
    pub pods: PodIndex,
    loads: Column<NodeEntry, Requests>,
    /// The pods whose room is still held, and the nodes that had any.
    pub holders: Set<Key>,
    pub held_nodes: Set<NodeId>,
    pub claims: Map<Key, AssumedClaim>,
    /// The Available PVs by class, and those of them that have been taken.
    pub available: Map<Name, Rc<VolumesByNode>>,
    pub taken: Set<VolumeId>,
    /// Those that several nodes draw on.
    pub multi_node_pools: Set<PoolId>,
    pub changed_pools: Set<PoolId>,
    /// Of every local volume, also of one that is yet to be made.
    pub growth: Ratio,
    /// The label keys by which any rule tells pods apart.
    pub telling_keys: Set<Name>,
    pub lowest_priority: i32,
    reimages: Reimages,
    /// These two are of the cluster as it is. Only a question about a loss needs them.
    pub copies: OnceCell<Copies>,
    pub replicas: OnceCell<Replicas>,
    /// By a topology key, and the rules that decide which nodes count.
    pub domains: RefCell<Map<(Name, Rules), DomainSizes>>,
    pub journal: Vec<Undo>,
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
            if let Some(node) = pod.node.as_ref().and_then(|name| index.nodes().id(name)) {
                pods.replace(&pod.key.clone(), Some(IndexedPod::new(pod, Some(node), None)));
            }
        }
        let mut nodes = Vec::from_iter(index.nodes().iter());
        nodes.sort_by_key(|(_, entry)| &entry.node.name);
        let (held_nodes, holders) =
            all_resource_reservations(facts).map(|(node, hold)| (node, hold.pod.key.clone())).unzip();
        let mut snapshot = Self {
            now,
            nodes: nodes.into_iter().map(|(id, _)| id).collect(),
            out: Set::default(),
            lost: Set::default(),
            scaled_away: Set::default(),
            loads: Column::default(),
            holders,
            held_nodes,
            claims: Map::default(),
            available: Map::default(),
            taken: Set::default(),
            multi_node_pools: index.nodes().values().flat_map(|entry| &entry.pools).duplicates().copied().collect(),
            changed_pools: Set::default(),
            growth: Ratio::ONE,
            telling_keys: pods.all().flat_map(|it| keys_of(&it.pod)).collect(),
            lowest_priority: pods.all().map(|it| it.pod.priority).min().unwrap_or(i32::MAX),
            reimages: Reimages::find(facts),
            copies: OnceCell::new(),
            replicas: OnceCell::new(),
            domains: RefCell::default(),
            journal: Vec::new(),
            pods,
            state,
        };
        snapshot.nodes.clone().into_iter().for_each(|node| snapshot.add_up_load(node));
        Vec::from_iter(snapshot.index().volumes().iter().map(|(id, _)| id))
            .into_iter()
            .for_each(|id| snapshot.file_volume(id));
        snapshot
    }

    pub fn facts(&self) -> Facts<'_> {
        self.state.facts(self.now)
    }

    pub fn index(&self) -> &Index {
        self.state.index()
    }

    /// In order of name, without those that are lost.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeEntry)> + Clone {
        let present = self.nodes.iter().filter(|id| !self.lost.contains(id));
        present.filter_map(|id| Some((*id, self.index().nodes().get(*id)?)))
    }

    pub fn name_of(&self, node: NodeId) -> Name {
        self.index().nodes().get(node).map(|entry| entry.node.name.clone()).unwrap_or_default()
    }

    pub fn is_out(&self, node: NodeId) -> bool {
        self.out.contains(&node)
    }

    pub fn load(&self, node: NodeId) -> Option<&Requests> {
        self.loads.get(node)
    }

    /// `None` if the node does not say that it has the resource.
    pub fn free(&self, node: NodeId, resource: &str) -> Option<u64> {
        let all = Some(self.index().nodes().get(node)?.node.allocatable.get(resource)).filter(|all| *all > 0)?;
        Some(all.saturating_sub(self.load(node)?.amounts.get(resource)))
    }

    pub fn spec_of(&self, claim: &Key) -> Option<&Shared<ClaimSpec>> {
        self.claims.get(claim).map(AssumedClaim::spec).or_else(|| Some(&self.index().claims().find(claim)?.claim.spec))
    }

    pub fn volumes_of(&self, pod: &Pod) -> VolumeRequirements<'_> {
        VolumeRequirements::new(ClusterView { facts: self.facts(), what_if: Some(self) }, pod)
    }

    pub fn reimages(&self) -> &Reimages {
        &self.reimages
    }

    pub fn loss_of<'a>(&'a self, claim: &'a Claim) -> Option<Loss<'a>> {
        Loss::of(self.index(), &self.reimages, claim)
    }

    pub fn losses(&self) -> impl Iterator<Item = Loss<'_>> {
        Loss::all(self.index(), &self.reimages)
    }

    /// A claim gives way to a new one, which gets its data from its pod's peers.
    pub fn start_afresh(&mut self, claim: &Key) {
        if let Some(spec) = self.spec_of(claim).map(|spec| without_source(spec)) {
            self.assume_claim(claim.clone(), AssumedClaim::Unbound(spec));
        }
    }

    pub fn running_on(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        self.pods.on(node).filter(|it| it.stand_in.is_none()).map(|it| &it.pod)
    }

    /// Whatever the action changes is undone afterwards.
    pub fn with_fork<T>(&mut self, action: impl FnOnce(&mut Self) -> T) -> T {
        crate::cancel::checkpoint();
        let mark = self.journal.len();
        let result = action(self);
        while let Some(undo) = (self.journal.len() > mark).then(|| self.journal.pop()).flatten() {
            match undo {
                Undo::Out(node) => _ = self.out.remove(&node),
                Undo::Lost(node) => _ = self.lost.remove(&node),
                Undo::Pod(key, former) => _ = self.swap_pod(&key, former),
                Undo::Holder(key) => _ = self.holders.insert(key),
                Undo::Claim(key, Some(former)) => _ = self.claims.insert(key, former),
                Undo::Claim(key, None) => _ = self.claims.remove(&key),
                Undo::Taken(volume) => _ = self.taken.remove(&volume),
                Undo::Pool(figures) => self.state.restore(*figures),
                Undo::Copy(node, volumes) => self.remove_copy(node, &volumes),
            }
        }
        result
    }

    /// Must be called before a pod that is not yet in the snapshot is judged.
    pub fn expect(&mut self, pod: &Pod) {
        self.pods.prepare_for(pod);
        self.telling_keys.extend(keys_of(pod));
    }

    pub fn assume_pod(&mut self, pod: &Pod, Assignment { node, volumes, replicas }: Assignment) {
        replicas.into_iter().for_each(|(pool, bytes)| self.change_pool(pool, PoolChange::volume(bytes.into(), false)));
        for (claim, spec, supply) in volumes {
            let place = match supply {
                VolumeSupply::Available(volume) => {
                    self.taken.insert(volume);
                    self.journal.push(Undo::Taken(volume));
                    self.index().volumes().get(volume).and_then(VolumeReach::of_volume)
                }
                VolumeSupply::Pooled(pool, bytes) => {
                    let mark =
                        self.index().class_named(spec.class.as_ref()).and_then(ClassEntry::one_to_a_pool).cloned();
                    self.change_pool(
                        pool,
                        PoolChange { mark, ..PoolChange::volume(bytes.into(), self.is_thin(&spec)) },
                    );
                    Some(VolumeReach::Node(node))
                }
                VolumeSupply::Local => Some(VolumeReach::Node(node)),
                VolumeSupply::Remote => None,
            };
            self.assume_claim(claim, AssumedClaim::Bound(spec, place));
        }
        self.set_pod(&pod.key, Some(IndexedPod::new(pod.clone(), Some(node), None)));
    }

    /// Takes a pod away, or a claim's stand-in for it, with its hold and the volumes that go with it.
    pub fn remove(&mut self, key: &Key) {
        let pod = self.pods.find(key).filter(|it| it.stand_in.is_none()).into_iter().map(|it| &it.pod);
        let owned = pod.flat_map(|pod| self.index().claims_of(pod).filter(|entry| entry.claim.is_owned_by(pod.uid)));
        owned.map(|entry| entry.claim.key.clone()).collect_vec().into_iter().for_each(|claim| self.erase(claim));
        self.set_pod(key, None);
    }

    /// The same for a pod that its controller will not make again. It is not undone.
    pub fn scale_away(&mut self, key: &Key) {
        self.remove(key);
        self.scaled_away.insert(key.clone());
    }

    /// Deletes a claim. A pod that asks for it later gets a new one.
    pub fn erase(&mut self, key: Key) {
        let Facts { index, capacity, .. } = self.facts();
        let is_erased = matches!(self.claims.get(&key), Some(AssumedClaim::Unbound(_) | AssumedClaim::Bound(..)));
        let Some(claim) = index.claims().find(&key).map(|it| &it.claim).filter(|_| !is_erased) else { return };
        let volume = index.volumes().of_claim(claim).filter(|(_, it)| !it.volume.retained);
        let freed =
            volume.into_iter().flat_map(|(id, _)| capacity.shares_of(AllocationOwner::Volume(id))).collect_vec();
        let thin = self.is_thin(&claim.spec);
        self.assume_claim(key, AssumedClaim::Unbound(claim.spec.clone()));
        for (pool, bytes) in freed {
            self.change_pool(pool, PoolChange::volume(-bytes, thin));
        }
    }

    pub fn is_thin(&self, spec: &ClaimSpec) -> bool {
        self.index().class_named(spec.class.as_ref()).is_some_and(|class| class.provisioning() == Provisioning::Thin)
    }

    pub fn set_pod(&mut self, key: &Key, neighbour: Option<IndexedPod>) {
        self.release_room(key);
        let former = self.swap_pod(key, neighbour);
        self.journal.push(Undo::Pod(key.clone(), former));
    }

    pub fn release_room(&mut self, pod: &Key) {
        self.journal.extend(self.holders.take(pod).map(Undo::Holder));
    }

    pub fn assume_claim(&mut self, key: Key, claim: AssumedClaim) {
        self.journal.push(Undo::Claim(key.clone(), self.claims.insert(key, claim)));
    }

    pub fn change_pool(&mut self, pool: PoolId, change: PoolChange) {
        self.changed_pools.insert(pool);
        self.journal.push(Undo::Pool(Box::new(self.state.assume(pool, change))));
    }

    fn file_volume(&mut self, id: VolumeId) {
        let index = self.state.index();
        if let Some(entry) = index.volumes().get(id).filter(|entry| entry.volume.is_available()) {
            let of_class = self.available.entry(entry.volume.class.clone().unwrap_or_default()).or_default();
            file_if_available(index, id, entry, Rc::make_mut(of_class));
        }
    }

    pub fn add_up_load(&mut self, node: NodeId) {
        self.loads.insert(node, self.running_on(node).map(|pod| &*pod.requests).sum());
    }

    fn swap_pod(&mut self, key: &Key, neighbour: Option<IndexedPod>) -> Option<IndexedPod> {
        if let Some(IndexedPod { pod, node: Some(node), stand_in: None, .. }) = &neighbour {
            self.loads.get_mut(*node).into_iter().for_each(|load| load.add(&pod.requests));
        }
        let former = self.pods.replace(key, neighbour);
        if let Some(IndexedPod { node: Some(node), stand_in: None, .. }) = &former {
            self.add_up_load(*node);
        }
        former
    }
}

fn keys_of(pod: &Pod) -> impl Iterator<Item = Name> {
    selectors_of(pod).flat_map(|selector| selector.requirements()).map(|it| it.key.clone())
}

/// A bound pod speaks for itself, and one whose volume goes with it has no place to come back to.
fn stands_in_for_good(index: &Index, stand_in: &Reservation) -> bool {
    let goes_with_pod = |claim| index.pods().owner_is_terminating(claim) == Some(true);
    !matches!(stand_in.phase, Phase::Bound(_))
        && !index.claims().find(&stand_in.claim).is_some_and(|it| goes_with_pod(&it.claim))
}
