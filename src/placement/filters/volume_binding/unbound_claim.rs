//! A claim that has no volume yet, and the ways in which it could get one.

use super::assumed::{AssumedClaim, VolumeReach};
use super::available_volumes::AvailableVolumes;
use super::faults::{self, ClaimFault};
use super::{Tie, TieCause, Undecided, VolumeRequirements, copies};
use crate::placement::filters::facts::Facts;
use crate::placement::filters::local_capacity::VolumeNeed;
use crate::placement::filters::view::ClusterView;
use crate::placement::index::{CapacityRule, ClaimEntry, ClassEntry, Index, Locality, NodeEntry, PoolId, SourceNode};
use crate::placement::model::{ClaimSpec, Key, Origin, Pod, Provisioning, Replication, Shared, Uid, Unknown, kinds};

/// One of a pod's claims that has neither a PV nor a selected node.
pub struct UnboundClaim<'a> {
    pub claim: Key,
    /// Absent if the claim does not exist yet.
    uid: Option<Uid>,
    /// The spec, with the growth that a simulation assumes.
    pub spec: Shared<ClaimSpec>,
    /// The spec without that growth.
    pub requested: Shared<ClaimSpec>,
    pub class: Option<&'a ClassEntry>,
    /// The Available PVs that match. The extender looks for them only in a local class whose space it checks.
    pub available: Option<AvailableVolumes<'a>>,
    /// False if only an Available PV will do.
    can_be_provisioned: bool,
    /// The scheduler's own capacity check is on for its driver.
    needs_capacity_object: bool,
}

impl<'a> UnboundClaim<'a> {
    /// The class that would make its volume, if no Available PV matches.
    pub fn provisioner(&self) -> Option<&'a ClassEntry> {
        if self.can_be_provisioned { self.class } else { None }
    }

    /// The class that would make its volume, if Berth checks that class's space.
    pub fn metered(&self) -> Option<&'a ClassEntry> {
        self.provisioner().filter(|class| class.has_checked_space())
    }

    /// The class that would make its volume, if that takes all of its cost from a pool of the pod's node, whichever that is.
    pub fn pooled_for_certain(&self, index: &Index) -> Option<&'a ClassEntry> {
        self.metered().filter(|class| {
            self.available.is_none()
                && class.allocates()
                && index.capacity_rule(class) == CapacityRule::Required
                && class.provisioning() == Provisioning::Thick
                && class.class.replication.needs_pods_node()
        })
    }

    /// Whether the extender checks the claim.
    pub(super) fn is_local(&self) -> bool {
        self.class.is_some_and(ClassEntry::concerns_berth)
    }

    /// The claim as the filter `local_capacity` sees it. `None` if that has nothing to check.
    pub(super) fn need(&self, index: &Index) -> Option<VolumeNeed<'a>> {
        let class = self.class.filter(|class| class.concerns_berth() || class.has_checked_space())?;
        let mut need = VolumeNeed::new(index, self.claim.clone(), self.spec.clone(), class);
        need.uid = self.uid;
        if class.is_metered() {
            need.available.clone_from(&self.available);
        }
        Some(need)
    }

    pub fn needs_capacity_object(&self) -> bool {
        self.needs_capacity_object
    }

    /// Whether the scheduler's own capacity check would find no CSIStorageCapacity for the class on the node.
    pub(super) fn lacks_capacity_object(&self, index: &Index, node: &NodeEntry) -> bool {
        let class = self.class.map(|entry| &entry.class.name);
        let mut pools = node.pools.iter().filter_map(|id| index.pools().get(*id));
        self.needs_capacity_object
            && !pools.any(|it| it.class() == class && !it.is_declared() && it.reported().is_some())
    }

    /// Whether the node has CSIStorageCapacity for the class, and each is too small, as in `hasEnoughCapacity`.
    pub(super) fn exceeds_capacity_objects(&self, Facts { index, capacity, .. }: Facts<'_>, node: &NodeEntry) -> bool {
        let Some(ClassEntry { class, .. }) = self.class else { return false };
        let is_own = |id: &&PoolId| {
            index.pools().get(**id).is_some_and(|it| it.class() == Some(&class.name) && !it.is_declared())
        };
        let reports = capacity.pools(node.pools.iter().filter(is_own)).filter_map(|(_, pool)| pool.reported.as_ref());
        let largest = reports.map(|it| it.largest_volume.unwrap_or(it.free / (u64::from(class.mirrors) + 1))).max();
        self.needs_capacity_object && largest.is_some_and(|largest| largest < self.spec.bytes)
    }

    /// Whether it would be made off its pod's node.
    pub fn is_remote(&self, index: &Index) -> bool {
        let is_local = |class: &ClassEntry| class.concerns_berth() || index.locality_of(class) >= Locality::Tied;
        !self.provisioner().is_some_and(|class| is_local(class) && class.class.replication.needs_pods_node())
    }

    /// Whether one node's disks would have all of its data.
    pub fn is_on_one_node(&self, index: &Index) -> bool {
        match self.provisioner().map(|class| &class.class.replication) {
            Some(Replication::None) => !self.is_remote(index),
            Some(replication) => replication.count() == 1,
            None => self.available.as_ref().is_some_and(AvailableVolumes::has_local),
        }
    }

    /// Whether it would be a network disk, which is often held to the zone of its first pod.
    pub fn may_be_zonal(&self, index: &Index) -> bool {
        let is_disk = |ClassEntry { class, .. }: &ClassEntry| {
            let attaches = index.csi_driver(&class.provisioner).is_none_or(|driver| driver.attaches);
            class.waits_for_pod && class.replication.needs_pods_node() && attaches
        };
        self.is_remote(index) && self.provisioner().is_some_and(is_disk) && !self.spec.modes.has_mode("ReadWriteMany")
    }

    /// Whether it makes no difference to other pods where it is made.
    pub fn is_anywhere(&self, index: &Index) -> bool {
        self.is_remote(index) && self.available.is_none() && self.metered().is_none() && !self.may_be_zonal(index)
    }

    /// Whether it could take an Available PV that several nodes can use.
    pub fn has_shared_volumes(&self) -> bool {
        self.available.as_ref().is_some_and(AvailableVolumes::has_shared)
    }
}

impl<'a> VolumeRequirements<'a> {
    /// Adds an unbound claim, and the tie to its source if it has one. `entry` is the claim in the cluster, if any.
    pub(super) fn add_unbound(
        &mut self,
        pod: &Pod,
        key: Key,
        requested: Shared<ClaimSpec>,
        entry: Option<&ClaimEntry>,
    ) -> Result<(), ClaimFault> {
        let view = self.view;
        let Facts { index, now, .. } = view.facts;
        let class = index.class_named(requested.class.as_ref());
        let class_name = class.map(|it| it.class.name.clone()).or(requested.class.clone()).unwrap_or_default();
        let spec = match view.what_if {
            Some(what_if) if class.is_some_and(ClassEntry::has_checked_space) => what_if.grown(&requested),
            _ => requested.clone(),
        };
        let mut claim = UnboundClaim {
            claim: key,
            uid: entry.map(|entry| entry.claim.uid),
            spec,
            requested,
            class,
            available: None,
            can_be_provisioned: true,
            needs_capacity_object: false,
        };
        if view.what_if.is_some() || (claim.is_local() && class.is_some_and(ClassEntry::is_metered)) {
            claim.available = AvailableVolumes::new(view, &class_name, &claim.spec);
        }
        let source = class.and_then(|class| source_of(view, &claim.spec, class));

        if view.what_if.is_some() {
            self.check_as_the_controllers_would(pod, &mut claim, source.as_ref(), entry)?;
        } else if class.is_none() && !class_name.is_empty() {
            self.leave_undecided(Undecided::UnseenClass(class_name));
        }
        if let Some(kind) = class.filter(|class| class.is_managed()).and_then(|class| index.stale_source(class, now)) {
            self.leave_undecided(Undecided::Stale(kind));
        }
        if view.what_if.is_none() && !claim.is_local() {
            return Ok(());
        }
        // The extender holds a local clone to its source even if an Available PV would do.
        let must_follow_source = claim.is_local() || claim.available.is_none();
        match source {
            Some(Source::At(place)) if must_follow_source => {
                self.ties.push(Tie { claim: claim.claim.name.clone(), place, cause: TieCause::Source });
            }
            Some(Source::Unseen) if claim.is_local() => {
                self.leave_undecided(Undecided::UnseenOrigin(claim.claim.name.clone()));
            }
            _ => {}
        }
        self.unbound.push(claim);
        Ok(())
    }

    /// What the PV controller, the scheduler and the provisioner would make of the claim, before the extender is asked.
    fn check_as_the_controllers_would(
        &mut self,
        pod: &Pod,
        claim: &mut UnboundClaim<'a>,
        source: Option<&Source>,
        entry: Option<&ClaimEntry>,
    ) -> Result<(), ClaimFault> {
        let Facts { index, now, .. } = self.view.facts;
        let name = &claim.claim.name;
        let mut provisioning = faults::of_provisioning(self.view, &claim.claim, &claim.requested);
        if let Some(Source::At(VolumeReach::Gone)) = source {
            provisioning = provisioning.and(Err(faults::of_lost_source(&claim.claim)));
        }
        claim.can_be_provisioned = provisioning.is_ok();
        if claim.available.is_none() {
            provisioning?;
        }

        let waits_for_pod = claim.class.is_some_and(|class| class.class.waits_for_pod);
        faults::of_binding_mode(pod, &claim.claim, waits_for_pod, entry, now)?;
        let has_node_affinity = match claim.available.as_ref().and_then(AvailableVolumes::any) {
            Some(entry) => entry.volume.node_selector.is_some(),
            None => claim.class.is_some_and(|class| index.locality_of(class) >= Locality::Tied),
        };
        if !waits_for_pod && has_node_affinity {
            let class = claim.class.map(|it| it.class.name.clone()).unwrap_or_default();
            let reason =
                format!("Claim {name} binds immediately, so its volume may get a node that does not suit its pod.");
            self.unknowns.push(Unknown::new("ImmediateBinding", class, reason));
        }
        if let Some(class) = claim.provisioner() {
            self.unknowns.extend(unknown_capacity(index, class));
            self.unknowns.extend(copies::unknown_of(index, name, &claim.spec, class, now));
        }
        let driver = claim.provisioner().and_then(|class| index.csi_driver(&class.class.provisioner));
        claim.needs_capacity_object = waits_for_pod
            && driver.is_some_and(|driver| driver.checks_capacity)
            && index.views().has_all_of(kinds::CAPACITIES, now);
        Ok(())
    }
}

/// Present if the class's volumes take space on nodes, and nothing says how much there is.
fn unknown_capacity(index: &Index, entry: &ClassEntry) -> Option<Unknown> {
    if entry.is_metered() || entry.policy.ignored || !index.may_use_node_disks(entry) {
        return None;
    }
    Some(Unknown::of_capacity(&entry.class.name))
}

/// Where the source of a clone or a restore is.
enum Source {
    At(VolumeReach),
    /// It does not exist, or is not ready.
    Unseen,
}

/// `None` if the claim has no source, or can be made on any node all the same.
fn source_of(view: ClusterView<'_>, spec: &ClaimSpec, class: &ClassEntry) -> Option<Source> {
    let origin = spec.origin.as_ref()?;
    if !view.facts.index.restores_in_place(class) {
        return None;
    }
    let assumed = if let Origin::Claim(source) = origin { view.assumed_claim(source) } else { None };
    let node = match assumed {
        Some(AssumedClaim::Bound(_, Some(VolumeReach::Node(node)))) => Some(SourceNode::On(*node)),
        Some(AssumedClaim::Bound(..)) => Some(SourceNode::Anywhere),
        _ => view.facts.index.source_node(origin),
    };
    match node {
        Some(SourceNode::On(node)) if !view.is_out(node) => Some(Source::At(VolumeReach::Node(node))),
        Some(SourceNode::On(_) | SourceNode::Gone) => Some(Source::At(VolumeReach::Gone)),
        Some(SourceNode::Anywhere) => None,
        None => Some(Source::Unseen),
    }
}
