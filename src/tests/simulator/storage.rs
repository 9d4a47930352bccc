//! The disks with their true free space, the driver that reports it late, and the provisioner.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::api::{LONGEST_DELAY, LVM_NODES};
use super::excuses::Excuse;
use super::oracle::Broken;
use super::world::{LAG, World, note};
use crate::placement::model::{
    Allocator, Backing, CAPACITY_OBJECTS, CPU, Claim, ClaimSpec, Class, Clones, Key, Labels, Layout, NODE_NAME, Name,
    Node, NodeSelector, Object, PoolKey, Preference, Profile, Provisioning, Replication, Report, ReportedCapacity,
    Role, Shared, Time, Uid, Volume, VolumePhase, kinds,
};
use crate::tests::kit::disks::{self, Disks, Group, fullest, roomiest};
use crate::tests::kit::objects::{GI, HOSTNAME, ZONE};

pub const CLASSES: [&str; 3] = ["a", "b", "c"];
pub const DRIVER: &str = "driver";
/// As the simulated Berth is configured.
const THIN_OVERCOMMIT: u64 = 2;
const MIRRORED_DISK: usize = 2;
const UNNOTICED: Duration = Duration::from_secs(25);
/// One lag until foreign use is reported, and two in which claims in flight and erased volumes may explain the fall.
pub const HIDDEN: Duration = LAG.saturating_mul(3);
/// The latest that a real driver was seen to make the volume of a deleted claim.
const LATEST_VOLUME_MS: u64 = 23_000;

/// How the classes a, b and c draw on a node's three disks.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flavour {
    /// a and b share disk 0, b by the default alias; c has disk 1.
    Annotations,
    /// The driver picks disk 0 or 1 for a; b names disk 1; c is thin, on disk 2.
    Groups,
    /// a and b share disk 0, and nothing says so; c has disk 1.
    CapacityObjects,
    /// Each report names its volumes. The driver picks the roomier of disks 0 and 1 for a; b names disk 1; c has disk
    /// 2, and a replica on that of another node.
    Exact,
}

/// The thick disk whose report is published for the class with this index.
fn disk_of(class: usize) -> usize {
    usize::from(class == 2)
}

pub struct Machine {
    pub node: Node,
    /// In thousandths.
    pub cpus: u64,
    /// When a pod with a volume last began to leave it.
    pub left_at: Time,
    /// When any pod last began to leave it.
    pub freed_at: Time,
    /// For each cause, the time until which a pod that is filtered may be refused by the driver.
    pub disturbed: BTreeMap<Excuse, Time>,
    /// When a report last moved, or a volume was last erased.
    changed_at: Time,
    refusals: Vec<Refused>,
    /// For each class.
    reports: [Published; 3],
    /// When the data of a retained volume last became foreign use.
    pub disowned_at: Time,
}

#[derive(Clone, Copy, Default)]
struct Published {
    free: u64,
    /// The last report that was published while Berth watched.
    watched: u64,
    /// A volume has been carved since it last changed for anyone to see.
    unanswered: bool,
}

struct Refused {
    spec: Shared<ClaimSpec>,
    filtered: Time,
    at: Time,
}

type Carving = disks::Volume<usize>;

pub struct Storage {
    flavour: Flavour,
    pub machines: Vec<Machine>,
    /// By the machine's number and the UID of the claim.
    pub disks: Disks<usize, Uid>,
    report_delay_ms: u64,
    erased: Vec<(Time, Carving)>,
    /// By [`mirror_of`], the claim.
    pub mirrored: BTreeMap<Uid, Uid>,
    /// The operator has said which classes share a pool.
    pub sharing_configured: bool,
}

/// The name among the disks of a volume's second replica.
pub fn mirror_of(claim: Uid) -> Uid {
    format!("mirror of {claim}").as_str().into()
}

fn volume_name(claim: Uid) -> Name {
    format!("pvc-{claim}").as_str().into()
}

impl Storage {
    pub fn new(dice: &mut fastrand::Rng) -> Self {
        let (count, alike) = (dice.usize(2..=5), dice.bool());
        let mut disks = Disks::default();
        let machine = |index: usize| {
            let (name, zone) = (format!("n{index}"), format!("z{}", index % 3));
            let labels =
                [(&**NODE_NAME, &*name), (HOSTNAME, &*format!("host-{index}")), (ZONE, &*zone)].into_iter().collect();
            let (first, cpus) = (dice.u64(4..=12), dice.u64(4..=16) * 1000);
            let tens = [first, if alike { first } else { dice.u64(4..=12) }, dice.u64(2..=6)];
            disks.nodes.insert(index, tens.map(|tens| Group::empty(tens * 10 * GI)).into());
            Machine {
                node: Node {
                    soft_taints: Box::default(),
                    features: Shared::default(),
                    zero_allocatable: Shared::default(),
                    kubelet_version: None,
                    name: name.as_str().into(),
                    labels,
                    taints: Box::default(),
                    cordoned: false,
                    unreachable: false,
                    not_ready_since: None,
                    marks: Default::default(),
                    created: Time::LONG_AGO,
                    allocatable: [(CPU, cpus)].into_iter().collect(),
                },
                cpus,
                left_at: Time::LONG_AGO,
                freed_at: Time::LONG_AGO,
                disturbed: BTreeMap::new(),
                changed_at: Time::LONG_AGO,
                refusals: Vec::new(),
                reports: Default::default(),
                disowned_at: Time::LONG_AGO,
            }
        };
        let machines = (0..count).map(machine).collect();
        let flavour =
            dice.choice([Flavour::Annotations, Flavour::Groups, Flavour::CapacityObjects, Flavour::Exact]).unwrap();
        Self {
            flavour,
            machines,
            disks,
            erased: Vec::new(),
            mirrored: BTreeMap::new(),
            sharing_configured: flavour == Flavour::CapacityObjects && dice.bool(),
            report_delay_ms: dice.choice([50, 1000, 7000]).unwrap(),
        }
    }

    pub fn machine_named(&self, name: &Name) -> usize {
        self.machines.iter().position(|machine| machine.node.name == *name).unwrap()
    }

    /// The disks that a claim may be put on, and what it takes there.
    pub fn demand(&self, spec: &ClaimSpec) -> (&'static [usize], u64) {
        match (self.flavour, spec.class.as_deref().unwrap()) {
            (Flavour::Groups | Flavour::Exact, "a") => (&[0, 1], spec.bytes),
            (Flavour::Groups | Flavour::Exact, "b") => (&[1], spec.bytes),
            (Flavour::Exact, _) => (&[MIRRORED_DISK], spec.bytes),
            (Flavour::Groups, _) => (&[2], spec.bytes / THIN_OVERCOMMIT),
            (_, "c") => (&[1], spec.bytes),
            _ => (&[0], spec.bytes),
        }
    }

    pub fn pick(&self, free: &[i128], (disks, cost): (&[usize], u64)) -> Option<usize> {
        (if self.flavour == Flavour::Exact { roomiest } else { fullest })(free, disks, cost)
    }

    pub fn is_mirrored(&self, spec: &ClaimSpec) -> bool {
        self.flavour == Flavour::Exact && self.demand(spec).0 == [MIRRORED_DISK]
    }

    /// The roomiest other machine that can take so much, given what is free on each.
    pub fn pick_mirror(&self, own: usize, bytes: u64, free: impl Fn(usize) -> [i128; 3]) -> Option<usize> {
        let machines = 0..self.machines.len();
        let free = Vec::from_iter(machines.clone().map(|machine| free(machine)[MIRRORED_DISK]));
        roomiest(&free, &Vec::from_iter(machines.filter(|other| *other != own)), bytes)
    }

    pub fn size(&self, machine: usize, disk: usize) -> u64 {
        self.disks.nodes[&machine][disk].size
    }

    pub fn free(&self, machine: usize) -> [i128; 3] {
        self.disks.free(&machine).try_into().unwrap()
    }

    /// A new volume that exactly cancels an erased one never shows in the report, as if the driver had stopped.
    pub fn looks_silent(&self, machine: usize) -> bool {
        self.flavour != Flavour::Exact && self.machines[machine].reports.iter().any(|reported| reported.unanswered)
    }

    fn carve(&mut self, claim: Uid, carving: Carving) {
        for (class, reported) in self.machines[carving.node].reports.iter_mut().enumerate() {
            reported.unanswered |= disk_of(class) == carving.group;
        }
        self.disks.carve(claim, carving);
    }

    fn profile(&self, class: &str) -> Profile {
        let (kind, pools): (_, &[_]) = match (self.flavour, class) {
            (Flavour::CapacityObjects, _) => return Profile::default(),
            (Flavour::Annotations, "a") => (kinds::NODES, &["d0"]),
            (Flavour::Annotations, "b") => (kinds::NODES, &["alias"]),
            (Flavour::Annotations, _) => (kinds::NODES, &["d1"]),
            (_, "a") => (LVM_NODES, &["d0", "d1"]),
            (_, "b") => (LVM_NODES, &["d1"]),
            (_, _) => (LVM_NODES, &["d2"]),
        };
        let is_exact = self.flavour == Flavour::Exact;
        let allocator = Among(pools, if is_exact { Preference::Roomiest } else { Preference::Fullest });
        let layout = Layout::new(DRIVER, kind, Clones::Anywhere, allocator);
        let (provisioning, replication) = match pools {
            ["d2"] if is_exact => (Provisioning::Thick, Replication::Beside(2)),
            ["d2"] => (Provisioning::Thin, Replication::None),
            _ => (Provisioning::Thick, Replication::None),
        };
        Profile { layout: Some(Layout { provisioning, ..layout }), replication, ..Profile::default() }
    }
}

/// Makes volumes of the size that is asked for, in one of these groups or in its thin pool.
#[derive(Debug)]
struct Among(&'static [&'static str], Preference);

impl Allocator for Among {
    fn allows(&self, pool: &Name) -> bool {
        self.0.contains(&&**pool)
    }

    fn pick(&self, allowed: &[(&Name, &ReportedCapacity)]) -> Vec<usize> {
        allowed.iter().position(|(_, it)| it.is_thin()).map_or_else(|| (0..allowed.len()).collect(), |thin| vec![thin])
    }

    fn preference(&self) -> Preference {
        self.1
    }

    fn volume_size(&self, requested: u64, _: bool) -> u64 {
        requested
    }
}

impl World {
    pub fn install_storage(&mut self) {
        note!(
            self,
            "{:?}, disks in Gi: {:?}",
            self.storage.flavour,
            Vec::from_iter(self.machines().map(|machine| self.storage.free(machine).map(|free| free as u64 / GI)))
        );
        for name in CLASSES {
            let class = Class {
                name: name.into(),
                provisioner: DRIVER.into(),
                waits_for_pod: true,
                is_default: false,
                expands: true,
                created: self.now,
                topologies: None,
                profile: self.storage.profile(name),
            };
            self.write(kinds::CLASSES, Key::global(name), Some(Object::Class(class)));
        }
        for machine in 0..self.storage.machines.len() {
            let node = self.storage.machines[machine].node.clone();
            self.write(kinds::NODES, Key::global(node.name.clone()), Some(Object::Node(node, Vec::new())));
            CLASSES.into_iter().for_each(|class| self.publish(machine, class));
        }
    }

    /// `class` matters only where each class has an object of its own.
    fn publish(&mut self, machine: usize, class: &str) {
        let (node, free) =
            (self.storage.machines[machine].node.clone(), self.storage.free(machine).map(|free| free as u64));
        let report = |source: &str, name: &str, free, role| Report {
            pool: PoolKey {
                source: source.into(),
                node_selector: NodeSelector::node(node.name.clone()),
                name: name.into(),
            },
            reported: ReportedCapacity { role, ..ReportedCapacity::new(free, LAG) },
        };
        let mut reports = vec![report(DRIVER, "d0", free[0], Role::Own), report(DRIVER, "d1", free[1], Role::Own)];
        let (kind, key, object) = match self.storage.flavour {
            Flavour::Annotations => {
                reports.push(report(DRIVER, "alias", free[0], Role::Alias));
                (kinds::NODES, Key::global(node.name.clone()), Object::Node(node.clone(), reports))
            }
            Flavour::Groups => {
                let size = self.storage.size(machine, 2);
                let mut thin = report(DRIVER, "thin", size, Role::ThinIn("d2".into()));
                thin.reported.size = Some(size);
                reports.extend([report(DRIVER, "d2", 0, Role::Own), thin]);
                (LVM_NODES, Key::global(node.name.clone()), Object::Reports(reports))
            }
            Flavour::Exact => {
                reports.push(report(DRIVER, "d2", free[2], Role::Own));
                for (disk, Report { reported, .. }) in reports.iter_mut().enumerate() {
                    let here =
                        self.storage.disks.volumes.iter().filter(|(_, it)| (it.node, it.group) == (machine, disk));
                    let claims = here.map(|(name, _)| *self.storage.mirrored.get(name).unwrap_or(name));
                    reported.listing = Some(Arc::new(claims.map(|claim| (claim, volume_name(claim))).collect()));
                    reported.size = Some(self.storage.size(machine, disk));
                }
                (LVM_NODES, Key::global(node.name.clone()), Object::Reports(reports))
            }
            Flavour::CapacityObjects => {
                let report = report(&CAPACITY_OBJECTS, class, free[usize::from(class == "c")], Role::MaybeShared);
                (kinds::CAPACITIES, Key::new(class, node.name.clone()), Object::Reports(vec![report]))
            }
        };
        let all_at_once = self.storage.flavour != Flavour::CapacityObjects;
        let were_alike = self.disks_look_alike(machine);
        let Machine { reports, changed_at, .. } = &mut self.storage.machines[machine];
        for (index, reported) in reports.iter_mut().enumerate() {
            if (all_at_once || CLASSES[index] == class) && reported.free != free[disk_of(index)] {
                (reported.free, *changed_at) = (free[disk_of(index)], self.now);
                reported.unanswered = !self.api.is_watched(kind) && reported.free == reported.watched;
                reported.watched = if self.api.is_watched(kind) { reported.free } else { reported.watched };
            }
        }
        let version = self.write(kind, key, Some(object));
        if !all_at_once && !were_alike && self.disks_look_alike(machine) && self.extender.started != Time::LONG_AGO {
            self.disturb(machine, Excuse::FalseTwin, HIDDEN);
        }
        if self.reports_differ(machine) {
            // Objects that differ for seconds on end are taken to be two pools.
            self.after(2500..2501, move |world| world.excuse_differing_reports(machine));
        }
        note!(self, "driver reports {} for {class}: {:?} (v{version})", node.name, free.map(|free| free / GI));
    }

    fn report_later(&mut self, machine: usize) {
        if self.storage.flavour == Flavour::Exact {
            return self.publish(machine, CLASSES[0]);
        }
        self.after(1..self.storage.report_delay_ms, move |world| {
            let staggered =
                if world.storage.flavour == Flavour::CapacityObjects { &CLASSES[..] } else { &CLASSES[..1] };
            staggered.iter().for_each(|class| world.after(0..800, move |world| world.publish(machine, class)));
        });
    }

    /// The PV controller has seen a claim get its node. `filtered` is when Berth let it through.
    pub fn hand_over(&mut self, claim: Claim, filtered: Time) {
        self.after(5..400, move |world| {
            if world.edit_claim(&claim.key, |claim| claim.handed_over = true).is_none() {
                return;
            }
            world.owe_record(&claim.key);
            world.after(20..800, move |world| match world.api.claim(&claim.key) {
                Some(_) => world.provision(claim, filtered),
                None => world.after(0..LATEST_VOLUME_MS, move |world| world.provision(claim, filtered)),
            });
        });
    }

    fn provision(&mut self, claim: Claim, filtered: Time) {
        let machine = self.storage.machine_named(claim.selected.as_ref().unwrap());
        let (disks, cost) = self.storage.demand(&claim.spec);
        let Some(disk) = self.storage.pick(&self.storage.free(machine), (disks, cost)) else {
            return self.refuse(&claim, machine, filtered);
        };
        let is_mirrored = self.storage.is_mirrored(&claim.spec);
        let mirror = self.storage.pick_mirror(machine, cost, |it| self.storage.free(it)).filter(|_| is_mirrored);
        if is_mirrored && mirror.is_none() {
            return self.refuse(&claim, machine, filtered);
        }
        if self.api.claim(&claim.key).is_none() && self.extender.outages.any_since(filtered) {
            mirror.into_iter().chain([machine]).for_each(|it| self.disturb(it, Excuse::ForgottenClaim, LAG));
        }
        self.excuse_unforeseeable_pick(machine, (disks, cost), disk);
        note!(self, "driver carves {} on n{machine} disk {disk}", claim.key);
        self.storage.carve(claim.uid, Carving { node: machine, group: disk, bytes: cost });
        self.report_later(machine);
        if let Some(node) = mirror {
            note!(self, "its replica goes to n{node}");
            self.storage.mirrored.insert(mirror_of(claim.uid), claim.uid);
            self.storage.carve(mirror_of(claim.uid), Carving { node, group: disk, bytes: cost });
            self.report_later(node);
        }
        self.after(5..400, move |world| world.create_volume(&claim, machine, disk));
    }

    /// The driver has picked a group because of space that was erased before Berth could hear of the deletion.
    fn excuse_unforeseeable_pick(&mut self, machine: usize, demand: (&[usize], u64), picked: usize) {
        let (mut free, span) = (self.storage.free(machine), LONGEST_DELAY + Duration::from_secs(1));
        for (_, erased) in self.storage.erased.iter().filter(|(at, it)| it.node == machine && self.now < *at + span) {
            free[erased.group] -= i128::from(erased.bytes);
        }
        if self.storage.pick(&free, demand).is_some_and(|foreseen| foreseen != picked) {
            self.disturb(machine, Excuse::UnheardSpace, Duration::from_secs(1));
        }
    }

    fn refuse(&mut self, claim: &Claim, machine: usize, filtered: Time) {
        if self.api.claim(&claim.key).is_none() {
            // Nobody wants the volume any more.
            return;
        }
        note!(self, "driver refuses {} on n{machine}", claim.key);
        let is_mirrored = self.storage.is_mirrored(&claim.spec);
        let concerned = self.machines().filter(|it| *it == machine || is_mirrored);
        let Some(excuse) = { concerned }.find_map(|it| self.disturbance(it, filtered)) else {
            return self.fail(Broken::Overcommit, format!("{} was sent to n{machine}, which is full", claim.key));
        };
        self.excuse(excuse);
        let Machine { refusals, changed_at, .. } = &mut self.storage.machines[machine];
        let is_repeated = |earlier: &Refused| {
            (earlier.spec.class == claim.spec.class && earlier.spec.bytes <= claim.spec.bytes)
                && earlier.at + LONGEST_DELAY < filtered
                && *changed_at + LONGEST_DELAY < earlier.filtered
                && !self.extender.outages.any_since(earlier.filtered - LONGEST_DELAY)
        };
        if refusals.iter().any(is_repeated) && !is_mirrored {
            return self.fail(Broken::Overcommit, format!("{} repeats a refusal on n{machine}", claim.key));
        }
        refusals.push(Refused { spec: claim.spec.clone(), filtered, at: self.now });
        if self.api.claim(&claim.key).is_some_and(|current| current.uid == claim.uid) {
            self.edit_claim(&claim.key, |claim| claim.selected = None);
        }
    }

    fn create_volume(&mut self, claim: &Claim, machine: usize, disk: usize) {
        let (name, groups) = (volume_name(claim.uid), self.storage.flavour == Flavour::Groups);
        let volume = Volume {
            migrated: None,
            fails_over: false,
            lacks_replicas: false,
            unjudged: Shared::default(),
            name: name.clone(),
            created: self.now,
            class: claim.spec.class.clone(),
            bytes: claim.spec.bytes,
            backing: Backing::Csi {
                driver: DRIVER.into(),
                known_local: None,
                handle: claim.uid,
                pool: groups.then(|| format!("d{disk}").as_str().into()),
            },
            node_selector: Some(NodeSelector::node(self.storage.machines[machine].node.name.clone())),
            claim: Some(claim.key.clone()),
            claim_uid: Some(claim.uid),
            phase: VolumePhase::Bound,
            retained: claim.owner.is_none() && self.chance(10),
            release_note: None,
            terminating: false,
            labels: Labels::default(),
            modes: Shared::default(),
        };
        let version = self.write(kinds::VOLUMES, Key::global(name.clone()), Some(Object::Volume(volume)));
        note!(self, "{name} appears for {} (v{version})", claim.key);
        let (key, uid) = (claim.key.clone(), claim.uid);
        self.after(5..100, move |world| match world.api.claim(&key) {
            Some(claim) if claim.uid == uid => drop(world.edit_claim(&key, |claim| claim.volume = Some(name))),
            _ => world.release(uid),
        });
    }

    /// What becomes of a volume whose claim has gone.
    pub fn release(&mut self, claim: Uid) {
        let name = volume_name(claim);
        let Some(retained) = self.api.volume(&name).filter(|it| !it.is_released()).map(|it| it.retained) else {
            return;
        };
        self.edit_volume(&name, |volume| volume.phase = VolumePhase::Released);
        let machine = self.storage.disks.volumes[&claim].node;
        let delete = move |world: &mut Self| {
            note!(world, "{name} is deleted");
            world.write(kinds::VOLUMES, Key::global(name), None);
            world.storage.machines[machine].changed_at = world.now;
        };
        if retained {
            // An operator removes the PV, and leaves its data on the disk.
            return self.after(2000..15_000, move |world| {
                for kept in
                    Vec::from_iter([claim, mirror_of(claim)].iter().filter_map(|it| world.storage.disks.erase(it)))
                {
                    if kept.group != 2 || world.storage.flavour == Flavour::Exact {
                        world.storage.machines[kept.node].disowned_at = world.now;
                        world.storage.disks.group_mut(&kept.node, kept.group).size -= kept.bytes;
                    }
                }
                delete(world);
            });
        }
        self.after(20..800, move |world| {
            for erased in
                Vec::from_iter([claim, mirror_of(claim)].iter().filter_map(|it| world.storage.disks.erase(it)))
            {
                note!(world, "driver erases {}Gi on n{} disk {}", erased.bytes / GI, erased.node, erased.group);
                world.report_later(erased.node);
                world.storage.erased.push((world.now, erased));
            }
            world.after(5..400, delete);
        });
    }

    /// The resizer tries until the growth fits, or the claim goes.
    pub fn resize(&mut self, key: Key, uid: Uid) {
        let Some(spec) = self.api.claim(&key).filter(|claim| claim.uid == uid).map(|claim| claim.spec.clone()) else {
            return;
        };
        let replicas = [uid, mirror_of(uid)].map(|name| Some((name, self.storage.disks.volumes.get(&name)?.clone())));
        let (_, wanted) = self.storage.demand(&spec);
        if replicas.iter().flatten().any(|(_, it)| self.storage.free(it.node)[it.group] < i128::from(wanted - it.bytes))
        {
            return self.after(1000..2000, move |world| world.resize(key, uid));
        }
        note!(self, "driver grows {key}");
        for (name, replica @ Carving { node, .. }) in replicas.into_iter().flatten() {
            self.storage.carve(name, Carving { bytes: wanted, ..replica });
            self.report_later(node);
        }
        self.after(5..400, move |world| world.edit_volume(&volume_name(uid), |volume| volume.bytes = spec.bytes));
    }

    /// Grows a disk, or lets something outside Kubernetes take from it.
    pub fn change_disk(&mut self, machine: usize, disk: usize, gibibytes: i64) {
        // Odd sizes never cancel a volume exactly. An unchanged report would look like a silent driver.
        let change = gibibytes * GI as i64 + if gibibytes > 0 { 1000 } else { 1 };
        if self.storage.free(machine)[disk] + i128::from(change) < 0 {
            return;
        }
        note!(self, "disk {disk} of n{machine} changes by {gibibytes}Gi");
        self.storage.disks.group_mut(&machine, disk).size =
            self.storage.size(machine, disk).saturating_add_signed(change);
        if change < 0 {
            // Some drivers measure only when a volume comes or goes, and then after a long while.
            let unnoticed = if self.chance(50) { Duration::ZERO } else { UNNOTICED };
            self.disturb(machine, Excuse::ForeignUse, unnoticed + HIDDEN);
            return self.at(self.now + unnoticed, move |world| world.report_later(machine));
        } else if matches!(self.storage.flavour, Flavour::Groups | Flavour::Exact) {
            // Until the report, the driver may put a claim in a group that Berth takes to be too small for it.
            self.disturb(machine, Excuse::UnheardSpace, LAG);
        }
        self.report_later(machine);
    }

    fn disks_look_alike(&self, machine: usize) -> bool {
        let [a, b, c] = self.storage.machines[machine].reports.map(|reported| reported.free);
        (a == c || b == c) && !self.storage.sharing_configured
    }

    fn reports_differ(&self, machine: usize) -> bool {
        let [a, b, _] = self.storage.machines[machine].reports.map(|reported| reported.free);
        a != b && !self.storage.sharing_configured && self.extender.started != Time::LONG_AGO
    }

    fn excuse_differing_reports(&mut self, machine: usize) {
        if self.reports_differ(machine) {
            self.disturb(machine, Excuse::LateTwin, LAG);
        }
    }

    /// Two classes' objects that differ when Berth first sees them are not suspected of being one pool.
    pub fn excuse_first_sight(&mut self) {
        self.machines().for_each(|machine| self.excuse_differing_reports(machine));
    }
}
