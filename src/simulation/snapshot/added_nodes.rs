//! Adds empty copies of existing nodes to a snapshot.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;

use super::{ClusterSnapshot, IndexedPod, Undo};
use crate::placement::State;
use crate::placement::capacity::{Pool, PoolChange};
use crate::placement::filters::Facts;
use crate::placement::index::{HOSTNAME, NodeEntry, NodeId, PoolId};
use crate::placement::model::{
    Controller, Key, Listing, Name, Node, NodeDriver, NodeSelector, Object, Pod, PoolKey, Report, ReportedCapacity,
    Shared, Time, Volume, VolumePhase, kinds,
};
use crate::simulation::largest_below;

impl ClusterSnapshot {
    /// Adds a copy of the node `like`, named `NAME+1`, `NAME+2` and so on. It has that node's labels but for
    /// `relabelled`, its lasting taints, its DaemonSets' pods, and its disks, all empty.
    pub fn add_copy(&mut self, like: NodeId, relabelled: &[(Name, Name)]) -> Option<NodeId> {
        let model = self.index().nodes().get(like)?;
        let numbered = |number: u64| Name::from(&*format!("{}+{number}", model.node.name));
        let is_taken = |number| self.index().nodes().id(&numbered(number)).is_some();
        let name = numbered(largest_below(self.nodes.len() as u64 + 1, is_taken) + 1);
        let own_names = [Some(&model.node.name), model.node.labels.get(&HOSTNAME)];
        let renamed = model.node.labels.iter().filter(|(_, value)| own_names.contains(&Some(value)));
        let renamed = renamed.map(|(key, _)| (key.clone(), name.clone()));
        let node = Node {
            name: name.clone(),
            labels: model.node.labels.with(renamed.chain(relabelled.iter().cloned())),
            taints: model.node.taints.iter().filter(|taint| !taint.is_transient()).cloned().collect(),
            cordoned: false,
            unreachable: false,
            not_ready_since: None,
            created: self.now,
            marks: Default::default(),
            ..model.node.clone()
        };
        let drivers = self.drivers_of_copy(model);
        let reports = self.own_pools(like).filter_map(|(id, pool)| self.empty_report(id, pool, &name)).collect();
        let volumes = self.static_volumes_like(like, &name);
        let daemons = self.running_on(like).filter(|pod| pod.controller == Controller::Node);
        let daemons = Vec::from_iter(daemons.map(|pod| Pod {
            key: pod.key.sibling(&format!("{} on {name}", pod.key.name).as_str().into()),
            ..pod.clone()
        }));

        let volume_names = Vec::from_iter(volumes.iter().map(|volume| volume.name.clone()));
        self.change_objects(|state, now| {
            state.put(kinds::NODES, Key::global(name.clone()), Object::Node(node, reports), now);
            if let Some(drivers) = drivers {
                state.put(kinds::CSI_NODES, Key::global(name.clone()), Object::Registered(drivers), now);
            }
            for volume in volumes {
                state.put(kinds::VOLUMES, Key::global(volume.name.clone()), Object::Volume(volume), now);
            }
        });
        let id = self.index().nodes().id(&name)?;
        self.nodes.insert(self.nodes.partition_point(|other| self.name_of(*other) < name), id);
        self.add_up_load(id);
        for pool in self.index().nodes().get(id)?.pools.clone() {
            self.note_space_of(pool);
        }
        let pools_of = |node| self.index().nodes().get(node).into_iter().flat_map(|entry| entry.pools.clone());
        let is_newly_shared = |pool: &PoolId| pools_of(like).contains(pool) && !self.multi_node_pools.contains(pool);
        let newly_shared = Vec::from_iter(pools_of(id).filter(is_newly_shared));
        self.multi_node_pools.extend(&newly_shared);
        for volume in &volume_names {
            if let Some(volume) = self.index().volumes().id(volume) {
                self.file_volume(volume);
            }
        }
        self.journal.push(Undo::Copy { node: id, volumes: volume_names, newly_shared });
        for pod in daemons {
            self.set_pod(&pod.key.clone(), Some(IndexedPod::new(pod, Some(id), None)));
        }
        Some(id)
    }

    /// The CSINode of a copy of `model`. It has that node's limits, and also any driver that has failed to register there.
    fn drivers_of_copy(&self, model: &NodeEntry) -> Option<Shared<Box<[NodeDriver]>>> {
        let index = self.index();
        let of_classes = index.classes().values().filter(|class| !model.pools_for(&class.class.name).is_empty());
        let missing =
            of_classes.filter_map(|class| index.driver_of(class)).filter(|name| model.lacks_driver(name)).unique();
        let missing =
            missing.map(|name| NodeDriver { name: name.clone(), max_volumes: None, topology_keys: Box::default() });
        Some(Shared::new(model.drivers.as_ref()?.iter().cloned().chain(missing).collect()))
    }

    /// What the driver would report for an empty pool like this one on the node `copy`.
    fn empty_report(&self, id: PoolId, pool: &Pool, copy: &Name) -> Option<Report> {
        let key =
            PoolKey { node_selector: NodeSelector::node(copy.clone()), ..self.index().pools().get(id)?.key.clone() };
        let reported = emptied(pool, self.facts().capacity.pools(&pool.shared_with).map(|(_, shared)| shared))?;
        // An empty pool lacks the traits that only a volume gives it.
        let is_mark = |name| self.index().classes().values().any(|class| class.one_to_a_pool() == Some(name));
        let traits = reported
            .traits
            .iter()
            .filter(|(name, _)| !is_mark(name))
            .map(|(name, value)| (name.clone(), value.clone()));
        Some(Report { pool: key, reported: ReportedCapacity { traits: traits.collect(), ..reported.clone() } })
    }

    /// Undoes [`Self::add_copy`].
    pub(super) fn remove_copy(&mut self, node: NodeId, volumes: &[Name], newly_shared: &[PoolId]) {
        let name = self.name_of(node);
        self.multi_node_pools.retain(|pool| !newly_shared.contains(pool));
        self.nodes.retain(|other| *other != node);
        for volumes in self.available.values_mut() {
            Rc::make_mut(volumes).remove(&Some(node));
        }
        self.change_objects(|state, now| {
            for volume in volumes {
                state.remove(kinds::VOLUMES, &Key::global(volume.clone()), now);
            }
            state.remove(kinds::CSI_NODES, &Key::global(name.clone()), now);
            state.remove(kinds::NODES, &Key::global(name), now);
        });
    }

    /// One node of each sort, the commonest sort first. Nodes of a sort have the same labels, lasting taints,
    /// allocatable resources and pool sizes in GiB. Lost nodes are among them, as one may be replaced.
    pub fn models(&self) -> Vec<NodeId> {
        let nodes = self.index().nodes();
        let sort_of = |id: &NodeId| {
            let NodeEntry { node, .. } = nodes.get(*id)?;
            let labels = node.labels.iter().filter(|(key, _)| !nodes.is_node_key(key));
            let taints = node.taints.iter().filter(|taint| !taint.is_transient()).map(|it| (&it.key, &it.value));
            let sizes = self.own_pools(*id).map(|(_, pool)| pool.balance.size >> 30);
            Some((labels.collect_vec(), taints.collect_vec(), &node.allocatable, sizes.collect_vec()))
        };
        let sorts = self.nodes.iter().copied().enumerate().into_group_map_by(|(_, id)| sort_of(id)).into_values();
        let ranked = sorts.filter_map(|sort| Some((Reverse(sort.len()), *sort.first()?))).sorted();
        ranked.map(|(_, (_, id))| id).collect()
    }

    /// The node's pools that no other node shares.
    fn own_pools(&self, node: NodeId) -> impl Iterator<Item = (PoolId, &Pool)> {
        let Facts { index, capacity, .. } = self.facts();
        let pools = index.nodes().get(node).into_iter().flat_map(move |entry| capacity.pools(&entry.pools));
        let names_nodes = move |id| {
            index
                .pools()
                .get(id)
                .is_some_and(|it| it.key.node_selector.always_lists(|it| index.nodes().is_node_key(&it.key)))
        };
        pools.filter(move |(id, _)| !self.multi_node_pools.contains(id) && names_nodes(*id))
    }

    /// Available copies of the static PVs on `like`. A static provisioner would offer the same disks on the copy.
    pub(in crate::simulation) fn static_volumes_like(&self, like: NodeId, copy: &Name) -> Vec<Volume> {
        let index = self.index();
        let is_static = |volume: &Volume| index.class_of_volume(volume).is_some_and(|it| !it.class.provisions());
        let has_static_class = index.classes().values().any(|entry| !entry.class.provisions());
        if !has_static_class {
            return Vec::new();
        }
        let own = index.volumes().values().filter(|entry| entry.home() == Some(like) && is_static(&entry.volume));
        let copy_of = |volume: &Volume| Volume {
            name: format!("{} on {copy}", volume.name).as_str().into(),
            node_selector: Some(NodeSelector::node(copy.clone())),
            claim: None,
            claim_uid: None,
            phase: VolumePhase::Available,
            terminating: false,
            ..volume.clone()
        };
        own.map(|entry| copy_of(&entry.volume)).collect()
    }

    /// Changes objects in the state. That may measure any pool again, so assumed capacities are saved and restored.
    fn change_objects(&mut self, change: impl FnOnce(&mut State, Time)) {
        self.changed_pools.retain(|pool| self.state.index().pools().get(*pool).is_some());
        let saved = Vec::from_iter(self.changed_pools.iter().map(|id| self.state.assume(*id, PoolChange::default())));
        change(&mut self.state, self.now);
        for capacity in saved {
            self.state.restore(capacity);
        }
        self.domains.get_mut().clear();
    }
}

/// The pool's reported capacity without its volumes. Shared pools get the least of their sizes, which holds whether or
/// not they are really one store, and makes them shared on the copy too.
fn emptied<'a>(pool: &'a Pool, shared_with: impl Iterator<Item = &'a Pool>) -> Option<ReportedCapacity> {
    let reported = pool.measured()?;
    let volumes = pool.allocations.iter().filter(|it| it.volume().is_some()).count() as u32;
    let size = shared_with.map(Pool::whole_size).fold(pool.whole_size(), Ord::min);
    Some(ReportedCapacity {
        free: size.try_into().ok()?,
        listing: reported.listing.as_ref().map(|_| Listing::default()),
        used: 0,
        volume_count: 0,
        defect: None,
        slots: reported.slots.map(|slots| slots.saturating_add(volumes)),
        closed: false,
        ..reported.clone()
    })
}
