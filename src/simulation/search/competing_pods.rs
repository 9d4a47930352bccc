//! Whether other pods could take all the room that a pod has, however they are placed.
//!
//! Each node that suits the pod now is worth something, and each other pod can destroy only so much worth. If the
//! nodes are worth more than all of them can destroy, one is left.

use itertools::Itertools;
use smallvec::SmallVec;

use crate::placement::model::{Bytes, Map, Name, Node};
use crate::simulation::pod_check::{FeasibleNode, PodCheck};
use crate::simulation::search::batch::PodFootprint;
use crate::simulation::snapshot::VolumeSupply;

/// Far more than sums of shares can be out by.
const ROUNDING: f64 = 1e-6;

/// One figure for each resource that the pod asks for, then one for bytes of disk and one for the number of volumes.
pub type Vector = SmallVec<[f64; 6]>;

/// A node that suits the pod, and what is free there.
pub struct NodeHeadroom<'a> {
    pub node: &'a Node,
    pub free: Vector,
}

impl NodeHeadroom<'_> {
    /// How many such pods it could take, with fractions.
    pub fn capacity(&self, own: &[f64]) -> f64 {
        self.free.iter().zip(own).filter(|(_, own)| **own > 0.0).map(|(free, own)| free / own).fold(f64::MAX, f64::min)
    }
}

impl<'a> PodCheck<'a> {
    pub fn measure(&self, footprint: &PodFootprint) -> Vector {
        let amounts =
            self.pod.requests.amounts.iter().map(|(resource, _)| footprint.requests.amounts.get(resource) as f64);
        amounts.chain([footprint.bytes as f64, footprint.volumes as f64]).collect()
    }

    /// A shared pool or volume may be used up from any node, so a seat that needs one has room only if `claimed` bytes
    /// would not do that. The same goes for its replicas elsewhere. `remote_replicas` bytes of replicas may come to any node.
    pub fn room(&self, feasible: &FeasibleNode, claimed: Bytes, remote_replicas: Bytes) -> Option<NodeHeadroom<'a>> {
        self.space.has_room_for_replicas(feasible.node, claimed).then_some(())?;
        let (snapshot, facts) = (self.snapshot, self.snapshot.facts());
        let (node, load, held) = (
            &facts.index.nodes().get(feasible.node)?.node,
            snapshot.load(feasible.node)?,
            self.reserved.on(feasible.node),
        );
        let free_of = |(resource, _)| {
            let taken: f64 =
                held.iter().map(|(_, kept)| *kept).chain([load]).map(|it| it.amounts.get(resource) as f64).sum();
            Some(node.allocatable.get(resource)).filter(|all| *all > 0).map_or(f64::INFINITY, |all| all as f64 - taken)
        };
        let (mut bytes, mut volumes) = (f64::INFINITY, f64::INFINITY);
        for (unbound, supply) in self.volumes.unbound.iter().zip(&feasible.supplies) {
            match *supply {
                VolumeSupply::Available(_) if unbound.has_shared_volumes() => return None,
                VolumeSupply::Available(_) => {
                    volumes = volumes
                        .min(unbound.available.as_ref()?.count_on(feasible.node).max(feasible.supplies.len()) as f64)
                }
                VolumeSupply::Pooled(pool, _) => {
                    let available = self.available(pool, unbound.metered()?);
                    let slots = facts.capacity.pool(pool)?.balance.slots;
                    if unbound.metered()?.one_to_a_pool().is_some() {
                        volumes = volumes.min(feasible.supplies.len() as f64);
                    }
                    match snapshot.multi_node_pools.contains(&pool) {
                        true if available < claimed || slots.is_some() => return None,
                        true => {}
                        false => {
                            (bytes, volumes) = (
                                bytes.min((available - remote_replicas) as f64),
                                slots.map_or(volumes, |it| volumes.min(it.into())),
                            )
                        }
                    }
                }
                VolumeSupply::Local | VolumeSupply::Remote => {}
            }
        }
        Some(NodeHeadroom {
            node,
            free: self.pod.requests.amounts.iter().map(free_of).chain([bytes, volumes]).collect(),
        })
    }
}

/// The other pods, as one of them sees them.
#[derive(Clone)]
pub struct CompetingPods<'a> {
    pub own: Vector,
    /// How many are like it, and take their share of a node.
    pub siblings: f64,
    /// By topology key, how many close to it the whole domain that they go to.
    pub closing: Map<&'a Name, f64>,
    /// What the rest take, and how many take that.
    pub taking: Vec<(Vector, f64)>,
}

impl CompetingPods<'_> {
    pub fn leave_one_of(&self, rooms: &[&NodeHeadroom<'_>]) -> bool {
        self.leave_a_slot(rooms) || self.leave_some_slack(rooms) || self.leave_a_slot_though_all_go_everywhere(rooms)
    }

    fn taken_by_all(&self, at: usize) -> f64 {
        self.taking.iter().filter_map(|(it, count)| Some(it.get(at)? * count)).sum()
    }

    /// That suits a few small rivals.
    fn leave_a_slot_though_all_go_everywhere(&self, rooms: &[&NodeHeadroom<'_>]) -> bool {
        let taken = Vector::from_iter((0..self.own.len()).map(|at| self.taken_by_all(at)));
        let slots = |NodeHeadroom { node, free }: &NodeHeadroom<'_>| {
            let rest = NodeHeadroom { node, free: free.iter().zip(&taken).map(|(free, taken)| free - taken).collect() };
            rest.capacity(&self.own).floor().clamp(0.0, self.siblings + 1.0)
        };
        self.worth(rooms, slots) > self.siblings
    }

    /// A node is worth as many such pods as it could take. That is exact for siblings.
    fn leave_a_slot(&self, rooms: &[&NodeHeadroom<'_>]) -> bool {
        let most = self.siblings + 1.0;
        let slots = |room: &NodeHeadroom<'_>| room.capacity(&self.own).floor().clamp(0.0, most);
        // A resource matters only if the others could take more of it than those pods leave.
        let scale = Vector::from_iter(self.own.iter().enumerate().map(|(at, own)| {
            let taken = self.taken_by_all(at);
            let is_tight = |room: &&NodeHeadroom<'_>| {
                slots(room) > 0.0 && room.free.get(at).is_some_and(|free| free - slots(room) * own < taken)
            };
            if rooms.iter().any(is_tight) { *own } else { f64::INFINITY }
        }));
        let destroyed = self.taking.iter().map(|(it, count)| weigh(it, &scale).ceil().min(most) * count);
        self.worth(rooms, slots) > destroyed.sum::<f64>() + self.siblings
    }

    /// A node is worth what it has beyond the pod's need. That suits many small rivals.
    fn leave_some_slack(&self, rooms: &[&NodeHeadroom<'_>]) -> bool {
        let slack = |room: &NodeHeadroom<'_>, at: usize| {
            Some(room.free.get(at)? - self.own.get(at)?).filter(|slack| slack.is_finite())
        };
        let most = |at| rooms.iter().filter_map(|room| slack(room, at)).reduce(f64::max);
        let scale =
            Vector::from_iter((0..self.own.len()).map(|at| most(at).map_or(f64::INFINITY, |most| most.max(1.0))));
        let least_share = |room: &NodeHeadroom<'_>| {
            scale
                .iter()
                .enumerate()
                .filter_map(|(at, scale)| Some(slack(room, at)?.max(0.0) / scale))
                .fold(1.0, f64::min)
        };
        let destroyed = self.taking.iter().map(|(it, count)| weigh(it, &scale) * count);
        self.worth(rooms, least_share) > destroyed.sum::<f64>() + weigh(&self.own, &scale) * self.siblings + ROUNDING
    }

    /// Of the rooms, less the most that closing domains can take. A node without the key is a domain by itself.
    fn worth(&self, rooms: &[&NodeHeadroom<'_>], worth_of: impl Fn(&NodeHeadroom<'_>) -> f64) -> f64 {
        let worths = rooms.iter().map(|room| (room.node, worth_of(room))).collect_vec();
        let closed = self.closing.iter().filter(|(_, count)| **count > 0.0).map(|(key, count)| {
            let domains = worths.iter().map(|(node, worth)| (node.labels.get(key).ok_or(&node.name), *worth));
            domains.into_grouping_map().sum().into_values().k_largest_by(*count as usize, f64::total_cmp).sum::<f64>()
        });
        worths.iter().map(|(_, worth)| worth).sum::<f64>() - closed.sum::<f64>()
    }
}

/// The largest of its shares.
fn weigh(taken: &[f64], scale: &[f64]) -> f64 {
    taken.iter().zip(scale).filter(|(taken, _)| **taken > 0.0).map(|(taken, scale)| taken / scale).fold(0.0, f64::max)
}
