//! Which nodes' disks hold the data of a volume.

use smallvec::SmallVec;

use crate::drivers;
use crate::placement::capacity::AllocationOwner;
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, Index, NodeId};
use crate::placement::model::{Backing, Map, Name, NodeSelector, ReplicaHealth, Replication, Uid, Volume};

/// Where the data of one volume is.
pub enum Location {
    /// Each of these nodes has all of the data. Nodes that have left the cluster are not among them.
    On(SmallVec<[NodeId; 3]>),
    /// `replicas` nodes have the data, but no object says which.
    Unnamed {
        replicas: u32,
        /// The claim's selected node, which a driver prefers.
        likely: Option<NodeId>,
        /// The nodes that may have it, if not all.
        within: Option<NodeSelector>,
    },
}

impl Location {
    /// The nodes that have the data, or are likely to.
    pub fn nodes(&self) -> &[NodeId] {
        match self {
            Self::On(nodes) => nodes,
            Self::Unnamed { likely, .. } => likely.as_slice(),
        }
    }
}

/// Finds the [`Location`] of claims. It indexes the drivers' replica objects once, so reuse it.
pub struct Locator<'a> {
    facts: Facts<'a>,
    /// By volume handle, the replicas that drivers keep as objects, each with its node's name.
    replicas: Map<Uid, Vec<(&'a Name, ReplicaHealth)>>,
}

impl<'a> Locator<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let mut replicas = Map::<_, Vec<_>>::default();
        for (node, replica) in facts.index.volume_replicas().filter(|(node, _)| !node.is_empty()) {
            replicas.entry(replica.volume).or_default().push((node, replica.health));
        }
        Self { facts, replicas }
    }

    /// `None` for a claim that has no volume yet, and for one whose volume is not on the nodes' disks.
    pub fn locate(&self, entry: &ClaimEntry) -> Option<Location> {
        let Facts { index, capacity, .. } = self.facts;
        let Some((id, volume_entry)) = index.volumes().of_claim(&entry.claim) else {
            return locate_without_volume(index, entry);
        };
        let volume = &volume_entry.volume;
        if let Some(nodes) = self.nodes_with_replicas(volume) {
            return Some(Location::On(nodes));
        }
        if let Some(node) = volume_entry.home().or(entry.home()) {
            return Some(Location::On([node].into_iter().collect()));
        }
        if volume_entry.is_tied() {
            return Some(Location::On(nodes_within(index, volume.node_selector.iter())));
        }
        let class = index.class_of_volume(volume);
        if class.is_some_and(|class| class.policy.local == Some(false)) {
            return None;
        }
        let likely = entry.claim.selected.as_ref().and_then(|node| index.nodes().id(node));
        let on_unnamed_nodes =
            |replicas, likely| Location::Unnamed { replicas, likely, within: volume.node_selector.clone() };
        if volume.backing == Backing::Path {
            // A hostPath without node affinity has its data wherever its pod has run.
            let mut nodes = index.pods().users_of(&entry.claim.key).filter_map(|pod| pod.node.as_ref());
            return Some(match nodes.find_map(|node| index.nodes().id(node)).or(likely) {
                Some(node) => Location::On([node].into_iter().collect()),
                None => on_unnamed_nodes(1, None),
            });
        }
        let Some(class) = class else {
            // The class has been deleted, and with it the number of replicas.
            let is_on_nodes = matches!(&volume.backing, Backing::Csi { driver, .. } if drivers::keeps_replicas(driver));
            return is_on_nodes.then(|| on_unnamed_nodes(1, None));
        };
        let unnamed = on_unnamed_nodes(class.class.replication.count(), likely);
        match class.class.replication {
            Replication::None => None,
            Replication::Beside(_) if volume.node_selector.is_some() => {
                Some(Location::On(nodes_within(index, volume.node_selector.iter())))
            }
            Replication::Anywhere(_) => {
                // Without objects for the replicas, the disks may still list the volume.
                let pools =
                    capacity.pools_of(AllocationOwner::Volume(id)).iter().filter_map(|id| index.pools().get(*id));
                let nodes = nodes_within(index, pools.map(|pool| &pool.key.node_selector));
                Some(if nodes.is_empty() { unnamed } else { Location::On(nodes) })
            }
            Replication::Beside(_) | Replication::Summed(..) => Some(unnamed),
        }
    }

    /// The nodes with a healthy replica. Failing that, those with a failed one, which may be salvaged, and then those with
    /// an empty one, which is all that a new volume has. `None` if the driver has no objects for the volume's replicas.
    fn nodes_with_replicas(&self, volume: &Volume) -> Option<SmallVec<[NodeId; 3]>> {
        let Backing::Csi { handle, .. } = &volume.backing else { return None };
        let replicas = self.replicas.get(handle).or_else(|| self.replicas.get(&Uid::of_volume(&volume.name)))?;
        let best = [ReplicaHealth::Healthy, ReplicaHealth::Failed, ReplicaHealth::Empty]
            .into_iter()
            .find(|wanted| replicas.iter().any(|(_, health)| health == wanted))?;
        let names = replicas.iter().filter(|(_, health)| *health == best).map(|(node, _)| node);
        Some(names.filter_map(|name| self.facts.index.nodes().id(name)).collect())
    }
}

/// For a bound claim whose PV is not there to be read, as in a partial dump.
fn locate_without_volume(index: &Index, entry: &ClaimEntry) -> Option<Location> {
    let claim = &entry.claim;
    let may_be_local = index.class_of(claim).is_none_or(|class| {
        class.concerns_berth() || class.class.replication != Replication::None || class.class.known_local
    });
    if claim.volume.is_none() || claim.lost || !may_be_local {
        return None;
    }
    let likely = entry.home().or_else(|| index.nodes().id(claim.selected.as_ref()?));
    Some(Location::Unnamed { replicas: 1, likely, within: None })
}

fn nodes_within<'s>(index: &Index, node_selectors: impl Iterator<Item = &'s NodeSelector>) -> SmallVec<[NodeId; 3]> {
    node_selectors.flat_map(|node_selector| index.nodes().within(node_selector)).collect()
}
