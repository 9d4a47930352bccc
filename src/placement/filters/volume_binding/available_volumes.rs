//! The Available PVs that an unbound claim could be bound to, as upstream's `FindMatchingVolume` has it in 1.34.

use std::rc::Rc;

use crate::placement::filters::view::ClusterView;
use crate::placement::index::{Index, NodeId, Reach, VolumeEntry, VolumeId};
use crate::placement::model::{ClaimSpec, Map, Name, Node, Shared};

/// Available PVs of one class, by their only node. Those that several nodes can use are under `None`.
pub type VolumesByNode = Map<Option<NodeId>, Vec<VolumeId>>;

/// Files a PV, unless it is bound, a claim names it or no node can use it.
pub fn file_if_available(index: &Index, id: VolumeId, entry: &VolumeEntry, volumes: &mut VolumesByNode) {
    if !entry.volume.is_available() || entry.is_out_of_reach() || index.claims().naming(&entry.volume.name).is_some() {
        return;
    }
    let node = match entry.reach {
        Reach::One(node) if entry.is_tied() => Some(node),
        _ => None,
    };
    volumes.entry(node).or_default().push(id);
}

/// The Available PVs of a claim's class, of which at least one satisfies the claim.
#[derive(Clone)]
pub struct AvailableVolumes<'a> {
    view: ClusterView<'a>,
    of_class: Rc<VolumesByNode>,
    spec: Shared<ClaimSpec>,
}

impl<'a> AvailableVolumes<'a> {
    /// `None` if no Available PV of the class satisfies the spec.
    pub(super) fn new(view: ClusterView<'a>, class: &Name, spec: &Shared<ClaimSpec>) -> Option<Self> {
        let index = view.facts.index;
        let of_class = match view.what_if {
            Some(what_if) => what_if.available_volumes(class)?,
            None => {
                let mut volumes = VolumesByNode::default();
                for (id, entry) in index.volumes().available_in(class).filter(|(_, it)| it.volume.satisfies(spec)) {
                    file_if_available(index, id, entry, &mut volumes);
                }
                Rc::new(volumes)
            }
        };
        let available = Self { view, of_class, spec: spec.clone() };
        if available.any().is_some() { Some(available) } else { None }
    }

    /// One of the PVs that satisfy the claim.
    pub(super) fn any(&self) -> Option<&'a VolumeEntry> {
        self.matching(self.of_class.values().flatten()).next().map(|(_, entry)| entry)
    }

    /// The smallest PV that satisfies the claim, that the node can use and that passes `is_free`.
    pub fn smallest_on(&self, id: NodeId, node: &Node, is_free: impl Fn(VolumeId) -> bool) -> Option<VolumeId> {
        let near = [self.of_class.get(&Some(id)), self.of_class.get(&None)].into_iter().flatten().flatten();
        let usable = self.matching(near).filter(|(volume, entry)| {
            is_free(*volume)
                && entry.volume.node_selector.as_ref().is_none_or(|node_selector| node_selector.contains(&node.labels))
        });
        usable.min_by_key(|(_, entry)| entry.volume.bytes).map(|(volume, _)| volume)
    }

    /// How many PVs satisfy the claim and can be used on this node alone.
    pub fn count_on(&self, node: NodeId) -> usize {
        self.matching(self.of_class.get(&Some(node)).into_iter().flatten()).count()
    }

    /// Whether the class has an Available PV that several nodes can use.
    pub fn has_shared(&self) -> bool {
        self.of_class.contains_key(&None)
    }

    /// Whether the class has an Available PV that one node alone can use.
    pub fn has_local(&self) -> bool {
        self.of_class.keys().any(Option::is_some)
    }

    /// The PVs among `ids` that satisfy the claim, and that no simulation has taken.
    fn matching<'i>(
        &self,
        ids: impl Iterator<Item = &'i VolumeId>,
    ) -> impl Iterator<Item = (VolumeId, &'a VolumeEntry)> {
        let free = ids.filter(|id| !self.view.what_if.is_some_and(|what_if| what_if.is_taken(**id)));
        let entries = free.filter_map(|id| Some((*id, self.view.facts.index.volumes().get(*id)?)));
        entries.filter(|(_, entry)| entry.volume.satisfies(&self.spec))
    }
}
