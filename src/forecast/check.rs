//! The one judge of a whole pod: the scheduler's default filters, its volume binding, and Berth's own filter.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::LazyLock;

use smallvec::SmallVec;

use super::cause::Cause;
use super::scene::Scene;
use super::supposed::{Booking, Supply};
use super::surroundings::Surroundings;
use super::wants::{Unmade, Wants};
use crate::placement::index::{ClassEntry, NodeEntry, NodeId, PoolId};
use crate::placement::judge::{Need, Outlook, RoomHold, Space, holds_against};
use crate::placement::model::{
    Bytes, CPU, Class, EPHEMERAL_STORAGE, IGNORED_RESOURCE_GROUPS, Key, MEMORY, Name, Node, POD_COUNT, Pod, Requests,
    Taint, kinds,
};

/// A node that does not list one of these has not said how much it has. Of any other resource it then has none.
const ON_EVERY_NODE: [&str; 4] = [CPU, MEMORY, POD_COUNT, EPHEMERAL_STORAGE];
pub(super) static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: "node.kubernetes.io/unschedulable".into(),
    value: "".into(),
    effect: "NoSchedule".into(),
});
/// As the scheduler does, the best of this many nodes that pass is taken.
const SAMPLE: usize = 100;

/// A node that passes, and what each unmade claim would take there.
#[derive(Clone, Hash)]
pub struct Seat {
    pub node: NodeId,
    pub supplies: SmallVec<[Supply; 2]>,
}

/// Hears each cause, and says whether to look for more.
type Listener<'l, 's> = &'l mut dyn FnMut(Cause<'s>) -> ControlFlow<()>;

/// One pod's question, prepared once and then put to each node.
pub struct Check<'a> {
    pub(super) scene: &'a Scene,
    pub(super) pod: &'a Pod,
    pub(super) wants: Wants<'a>,
    pub(super) surroundings: Surroundings<'a>,
    /// For the case that no claim takes an Available volume.
    pub(super) space: Space<'a>,
    /// By unmade claim, how it would be made where no pool pays for it.
    unpooled: Vec<Supply>,
    /// The classes whose driver has the scheduler's own capacity check on.
    pub(super) checking_classes: Vec<&'a Name>,
}

impl<'a> Check<'a> {
    pub fn new(scene: &'a Scene, pod: &'a Pod) -> Self {
        crate::cancel::checkpoint();
        let mut wants = Wants::of(scene, pod);
        if pod.rules.claims_devices {
            wants.doubts.push(format!("Pod {} claims devices, which only the scheduler can judge.", pod.key));
        }
        let makers = || wants.unmade.iter().filter_map(|it| it.maker.as_ref().ok());
        let unpooled = |it: &Unmade<'_>| if it.is_remote(scene.index()) { Supply::Remote } else { Supply::Local };
        let is_checked = |class: &&Class| {
            let is_on = scene.index().csi_driver(&class.provisioner).is_some_and(|driver| driver.checks_capacity);
            is_on && class.waits_for_pod && scene.index().views().has_all_of(kinds::CAPACITIES, scene.now)
        };
        Self {
            // The kubelet knows none of these rules.
            surroundings: if pod.node.is_some() {
                Surroundings::default()
            } else {
                Surroundings::of(scene, pod, wants.meets_stand_ins())
            },
            space: space_for(scene, wants.unmade.iter()),
            unpooled: wants.unmade.iter().map(unpooled).collect(),
            checking_classes: makers().map(|it| &it.class).filter(is_checked).map(|it| &it.name).collect(),
            scene,
            pod,
            wants,
        }
    }

    pub fn doubts(&self) -> &[String] {
        &self.wants.doubts
    }

    /// Those in which it needs space.
    pub fn classes(&self) -> impl Iterator<Item = &Name> {
        self.space.needs.iter().map(|need| &need.class.class.name)
    }

    /// What is taken to be in order without a check.
    pub fn assumptions(&self) -> impl Iterator<Item = String> {
        let is_partly_declared = |class: &ClassEntry| {
            class.evidence.declared && self.scene.nodes().any(|(_, node)| node.pools_for(&class.class.name).is_empty())
        };
        let unchecked = self
            .wants
            .unmade
            .iter()
            .zip(&self.unpooled)
            .filter(move |(it, supply)| **supply == Supply::Local && it.metered().is_none_or(is_partly_declared));
        let classes = unchecked.filter_map(|(it, _)| it.maker.as_ref().ok());
        let of_space = classes.map(|ClassEntry { class, evidence, .. }| match evidence.declared {
            true => format!("Class {} has no size on some nodes, so space was not checked there.", class.name),
            false => format!("Class {} has no figure, so space was not checked.", class.name),
        });
        let scheduler =
            Some(&self.pod.scheduler).filter(|name| !matches!(&***name, "" | "berth" | "default-scheduler"));
        of_space.chain(scheduler.map(|name| format!("Scheduler {name} may have plugins of its own.")))
    }

    /// The one node that is worth asking about, if its name or a volume says so.
    pub(super) fn home(&self) -> Option<NodeId> {
        self.pod.node.as_ref().and_then(|name| self.scene.index().nodes().id(name)).or(self.wants.home())
    }

    /// In order of name.
    pub fn candidates(&self) -> impl Iterator<Item = NodeId> {
        let home = self.home();
        self.scene.nodes().map(|(id, _)| id).take_while(move |_| home.is_none()).chain(home)
    }

    pub fn seat(&self, node: NodeId) -> Option<Seat> {
        self.examine(node, &mut |_| Break(())).continue_value()
    }

    /// The seat that it would have but for the causes that are waived.
    pub(super) fn seat_waiving(&self, node: NodeId, waived: impl Fn(&Cause<'_>) -> bool) -> Option<Seat> {
        self.examine(node, &mut |cause| if waived(&cause) { Continue(()) } else { Break(()) }).continue_value()
    }

    pub fn causes(&self, node: NodeId) -> Vec<Cause<'_>> {
        let mut causes = Vec::new();
        let _seat = self.examine(node, &mut |cause| {
            causes.push(cause);
            Continue(())
        });
        causes
    }

    /// The first of the best, among a sample of the nodes from a position on. Moves the position past the sample.
    pub(super) fn pick<R: PartialOrd>(&self, from: &mut usize, mut rate: impl FnMut(&Seat) -> R) -> Option<Seat> {
        if self.home().is_some() || !self.wants.faults.is_empty() {
            return self.seat(self.home()?);
        }
        let (nodes, start) = (&self.scene.nodes, *from);
        let rotated = nodes.iter().enumerate().skip(start).chain(nodes.iter().enumerate().take(start));
        let mut best: Option<(R, Seat)> = None;
        for (count, (position, seat)) in (1..=SAMPLE).zip(rotated.filter_map(|(at, id)| Some((at, self.seat(*id)?)))) {
            let rating = rate(&seat);
            best = best.filter(|(other, _)| *other >= rating).or(Some((rating, seat)));
            *from = if count == SAMPLE { position + 1 } else { start };
        }
        best.map(|(_, seat)| seat)
    }

    /// By Berth's score, and then by the share of CPU that is free.
    pub fn best(&self, from: &mut usize) -> Option<Booking> {
        let rate = |seat: &Seat| {
            let (entry, load) = (self.scene.index().nodes().get(seat.node)?, self.scene.load(seat.node)?);
            let takes_spare = seat.supplies.iter().any(|it| matches!(it, Supply::Spare(_)));
            let busy = load.amounts.get(CPU) as f64 / entry.node.allocatable.get(CPU).max(1) as f64;
            let for_cpu = if self.pod.requests.amounts.get(CPU) > 0 { -busy } else { 0.0 };
            Some((takes_spare, self.space.score_of((seat.node, entry)), for_cpu))
        };
        self.pick(from, rate).map(|seat| self.booking(seat))
    }

    pub(super) fn booking(&self, Seat { node, supplies }: Seat) -> Booking {
        let is_made = supplies.iter().any(|it| !matches!(it, Supply::Spare(_)));
        let replicas = if is_made { self.space.replica_pools(node) } else { Vec::new() };
        let volumes =
            self.wants.unmade.iter().zip(supplies).map(|(it, supply)| (it.claim.clone(), it.asked.clone(), supply));
        Booking { node, volumes: volumes.collect(), replicas }
    }

    /// What a new volume of the class may take from a pool.
    pub fn available(&self, pool: PoolId, class: &ClassEntry) -> Bytes {
        self.space.available(pool, class, Outlook::Now)
    }

    /// Whether what it takes on one node may be missing on another.
    pub(super) fn shares_storage(&self) -> bool {
        let is_shared = |pool: &PoolId| self.scene.shared_pools.contains(pool);
        let has_shared_pool = |need: &Need<'_>| {
            self.scene.nodes().any(|(_, node)| node.pools_for(&need.class.class.name).iter().any(is_shared))
        };
        self.wants.unmade.iter().any(Unmade::has_spares_for_several_nodes)
            || self.space.needs.iter().any(Need::roams)
            || (!self.scene.shared_pools.is_empty() && self.space.needs.iter().any(has_shared_pool))
    }

    /// The room that is held for others on the node, and that the pod must leave alone.
    pub(super) fn holds_on(&self, node: NodeId) -> Vec<(RoomHold<'a>, &'a Requests)> {
        if self.pod.node.is_some() || !self.scene.held_nodes.contains(&node) {
            return Vec::new();
        }
        let mut holds = holds_against(self.scene.facts(), self.pod, node);
        holds.retain(|(hold, _)| hold.pod.key != self.pod.key && self.scene.holders.contains(&hold.pod.key));
        holds
    }

    fn examine<'s>(&'s self, id: NodeId, found: Listener<'_, 's>) -> ControlFlow<(), Seat> {
        let Some(entry @ NodeEntry { node, .. }) = self.scene.index().nodes().get(id) else { return Break(()) };
        self.wants.faults.iter().try_for_each(|fault| found(Cause::Claim(fault)))?;
        let mut elsewhere = self.wants.confined.iter().filter(|(_, place)| !place.contains(id, node));
        self.examine_node(id, node, found)?;
        elsewhere.try_for_each(|(claim, place)| found(Cause::Elsewhere(claim, place)))?;
        self.examine_room(id, node, found)?;
        self.examine_neighbours(node, found)?;
        self.examine_volumes(id, entry, found)
    }

    fn examine_node<'s>(&'s self, id: NodeId, node: &'s Node, found: Listener<'_, 's>) -> ControlFlow<()> {
        let (rules, named) = (&self.pod.rules, self.pod.node.as_ref());
        if let Some(name) = named.filter(|name| **name != node.name) {
            found(Cause::NodeName(name))?;
        }
        if self.scene.is_out(id) {
            found(Cause::Out)?;
        } else if node.cordoned && named.is_none() && !rules.tolerates(&CORDON) {
            found(Cause::Cordon)?;
        }
        if !rules.selects(node) {
            found(Cause::NodeRules)?;
        }
        // The kubelet minds only the taints that evict.
        let minded = node
            .taints
            .iter()
            .filter(|it| (named.is_none() || &*it.effect == "NoExecute") && !(node.cordoned && it.key == CORDON.key));
        minded.filter(|taint| !rules.tolerates(taint)).try_for_each(|taint| found(Cause::Taint(&taint.key)))
    }

    fn examine_room<'s>(&'s self, id: NodeId, node: &Node, found: Listener<'_, 's>) -> ControlFlow<()> {
        let (asked, Some(load)) = (&*self.pod.requests, self.scene.load(id)) else { return Break(()) };
        let fits = asked.fit_beside(load, &node.allocatable);
        let is_ignored = |resource: &str| {
            resource.split_once('/').is_some_and(|(group, _)| IGNORED_RESOURCE_GROUPS.contains(&group))
        };
        for (resource, amount) in
            asked.amounts.iter().filter(|(resource, _)| !(fits && ON_EVERY_NODE.contains(resource)))
        {
            let offered = node.allocatable.get(resource);
            let is_unstated = offered == 0 && (ON_EVERY_NODE.contains(&resource) || node.allocatable.is_empty());
            if !is_unstated && !is_ignored(resource) && amount.saturating_add(load.amounts.get(resource)) > offered {
                found(Cause::Resource(resource))?;
            }
        }
        asked
            .ports
            .iter()
            .filter(|port| port.collides_with(&load.ports))
            .try_for_each(|port| found(Cause::Port(port)))?;
        let held = if fits { self.holds_on(id) } else { Vec::new() };
        if !held.is_empty()
            && !asked.fit_beside(&held.iter().map(|(_, kept)| *kept).chain([load]).sum(), &node.allocatable)
        {
            found(Cause::RoomHeld)?;
        }
        Continue(())
    }

    fn examine_neighbours<'s>(&'s self, node: &'a Node, found: Listener<'_, 's>) -> ControlFlow<()> {
        let around = &self.surroundings;
        around.bars_on(node).try_for_each(|(key, _)| found(Cause::AntiAffinity(key)))?;
        let keys = self.pod.rules.affinity.iter().map(|term| &term.topology_key).filter(|_| self.pod.node.is_none());
        keys.filter(|key| !around.attracts(key, node)).try_for_each(|key| found(Cause::Affinity(key)))?;
        around.spreads.iter().filter(|it| !it.allows(node)).try_for_each(|it| found(Cause::Spread(it.constraint)))?;
        self.wants
            .exclusive
            .iter()
            .filter(|claim| self.other_user_of(claim).is_some())
            .try_for_each(|claim| found(Cause::InUse(claim)))
    }

    pub(super) fn other_user_of(&self, claim: &Key) -> Option<&'a Pod> {
        let mut users = self.scene.neighbours.users_of(claim);
        users
            .find(|it| it.pod.key != self.pod.key && it.node.is_some_and(|node| !self.scene.is_out(node)))
            .map(|it| &it.pod)
    }

    fn examine_volumes<'s>(&'s self, id: NodeId, entry: &NodeEntry, found: Listener<'_, 's>) -> ControlFlow<(), Seat> {
        let mut supplies = SmallVec::<[Supply; 2]>::new();
        for (unmade, unpooled) in self.wants.unmade.iter().zip(&self.unpooled) {
            let spare =
                unmade.spare_on(self.scene, id, &entry.node, |volume| supplies.contains(&Supply::Spare(volume)));
            supplies.push(spare.map_or(*unpooled, Supply::Spare));
            match &unmade.maker {
                _ if spare.is_some() => {}
                Err(_) => found(Cause::NoVolume(&unmade.claim.name))?,
                Ok(class) if !class.class.allows(&entry.node) => found(Cause::Topologies(&class.class.name))?,
                Ok(_) if unmade.source.is_some_and(|source| source != id) => found(Cause::Source(&unmade.claim.name))?,
                Ok(class) if self.lacks_capacity_object(entry, class) => {
                    found(Cause::NoCapacityObject(&class.class.name))?
                }
                Ok(_) => {}
            }
        }
        let to_make = || {
            self.wants.unmade.iter().zip(&supplies).filter(|(_, it)| !matches!(it, Supply::Spare(_))).map(|(it, _)| it)
        };
        let fewer = (to_make().count() < supplies.len()).then(|| space_for(self.scene, to_make()));
        let space = fewer.as_ref().unwrap_or(&self.space);
        match space.pools_on((id, entry)) {
            Ok(pools) => {
                let made = self
                    .wants
                    .unmade
                    .iter()
                    .zip(&mut supplies)
                    .filter(|(it, supply)| it.metered().is_some() && !matches!(supply, Supply::Spare(_)));
                for ((_, supply), (need, pool)) in made.zip(space.needs.iter().zip(pools)) {
                    *supply = pool.map_or(*supply, |pool| {
                        Supply::Pooled(pool, if need.class.allocates() { need.cost } else { 0 })
                    });
                }
            }
            Err(refusal) => found(Cause::Space(refusal))?,
        }
        Continue(Seat { node: id, supplies })
    }

    fn lacks_capacity_object(&self, node: &NodeEntry, ClassEntry { class, .. }: &ClassEntry) -> bool {
        let index = self.scene.index();
        let mut pools = node.pools.iter().filter_map(|id| index.pools().get(*id));
        self.checking_classes.contains(&&class.name)
            && !pools.any(|pool| pool.class() == Some(&class.name) && !pool.is_declared() && pool.figure().is_some())
    }
}

fn space_for<'a, 'u>(scene: &'a Scene, unmade: impl Iterator<Item = &'u Unmade<'a>>) -> Space<'a>
where
    'a: 'u,
{
    let need = |it: &Unmade<'a>| Some(Need::new(scene.index(), it.claim.clone(), it.spec.clone(), it.metered()?));
    Space::for_making(scene.facts(), unmade.filter_map(need).collect()).without_nodes(scene.out.iter().copied())
}

/// Returns whether the pod could go there.
pub(super) fn book_on(scene: &mut Scene, pod: &Pod, node: NodeId) -> bool {
    let check = Check::new(scene, pod);
    let booking = check.seat(node).map(|seat| check.booking(seat));
    drop(check);
    booking.map(|booking| scene.book(pod, booking)).is_some()
}
